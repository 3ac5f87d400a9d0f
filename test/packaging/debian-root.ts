import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { cleanUpLater } from '../support/cleanup.js';
import { outcomeOf } from '../support/servers/processes.js';
import { toolsDirectory } from '../support/servers/tools.js';
import { tempDir } from '../support/temp.js';
import { PACKAGES, run } from './packages.js';

const SUITE = 'bookworm';
const BOOT = `set -e
mount -t proc proc "$1/proc"
mount --rbind /dev "$1/dev"
mount -t tmpfs tmpfs "$1/dev/shm"
mount --bind -o ro "$2" "$1/mnt"
echo ready
cat`;

/** Root's shell in a minimal Debian with PostgreSQL, and the packages in /mnt. All that runs in it ends with it. */
export async function newDebianRoot() {
  const root = join(await tempDir(), 'root');
  await run(['cp', '-a', await bootstrapped(), root]);
  const init = spawn('unshare', ['--mount', '--pid', '--fork', '--kill-child', 'sh', '-c', BOOT, 'sh', root, PACKAGES]);
  const ended = outcomeOf(init);
  cleanUpLater(async () => {
    init.stdin.end();
    await ended;
  });
  expect(await Promise.race([once(init.stdout, 'data').then(() => null), ended])).toBeNull();

  const enter = ['nsenter', `--mount=/proc/${init.pid}/ns/mnt`, `--pid=/proc/${init.pid}/ns/pid_for_children`];
  const env = { PATH: '/usr/sbin:/usr/bin:/sbin:/bin', DIRECT_BACKUP_PACE: 'off', LANG: 'C.UTF-8' };
  const shell = async (command: string, user = 'root') =>
    (await run([...enter, 'chroot', root, 'runuser', '-u', user, '--', 'sh', '-ec', command], { env })).trim();
  return { root, shell };
}

/** Made once, and kept with the other tools. */
async function bootstrapped(): Promise<string> {
  const dir = join(toolsDirectory(), `debian-${SUITE}`);
  if (existsSync(dir)) return dir;
  const draft = `${dir}.draft`;
  rmSync(draft, { recursive: true, force: true });
  // Its mounts end with the namespace.
  const inRoot = (command: string) => `chroot "$0" sh -ec '${command}'`;
  const steps = [
    `debootstrap --variant=minbase ${SUITE} "$0"`,
    `printf '#!/bin/sh\\nexit 101\\n' >"$0/usr/sbin/policy-rc.d" && chmod +x "$0/usr/sbin/policy-rc.d"`,
    inRoot('apt-get install -qq --no-install-recommends postgresql && apt-get clean'),
  ];
  const env = { PATH: process.env.PATH, DEBIAN_FRONTEND: 'noninteractive', http_proxy: process.env.http_proxy };
  await run(['unshare', '--mount', '--pid', '--fork', 'sh', '-ec', steps.join('\n'), draft], { env });
  renameSync(draft, dir);
  return dir;
}
