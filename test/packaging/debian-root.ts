import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { expect } from 'vitest';
import { ensureDebianRoot } from '../../scripts/install-debian.js';
import { cleanUpLater } from '../support/cleanup.js';
import { outcomeOf } from '../support/servers/processes.js';
import { tempDir } from '../support/temp.js';
import { PACKAGES, run } from './packages.js';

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
  await run(['cp', '-a', await ensureDebianRoot(), root]);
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
