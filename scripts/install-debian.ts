import { spawn } from 'node:child_process';
import { existsSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { successOf } from '../test/support/servers/processes.js';
import { toolsDirectory } from '../test/support/servers/tools.js';

const SUITE = 'bookworm';

/** The directory of a minimal Debian with PostgreSQL. It is made once, and kept with the other tools. */
export async function ensureDebianRoot(): Promise<string> {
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
  await successOf(spawn('unshare', ['--mount', '--pid', '--fork', 'sh', '-ec', steps.join('\n'), draft], { env }));
  renameSync(draft, dir);
  return dir;
}
