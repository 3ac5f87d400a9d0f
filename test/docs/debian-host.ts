import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect } from 'vitest';
import { cleanUpLater } from '../support/cleanup.js';
import { LAUNCHER_PATH } from '../support/cli.js';
import { outcomeOf } from '../support/servers/processes.js';
import { tempDir } from '../support/temp.js';

export type DebianHost = Awaited<ReturnType<typeof newDebianHost>>;

/** Undefined where these hosts cannot be had. */
export const DEBIAN_VERSION =
  process.getuid() === 0 && existsSync('/usr/bin/pg_createcluster')
    ? readdirSync('/usr/lib/postgresql').findLast((major) => existsSync(`/usr/lib/postgresql/${major}/bin/initdb`))
    : undefined;

const BOOT = `set -e
cd "$1"
mkdir memory lib log
mount -t tmpfs tmpfs memory
mkdir memory/upper memory/work
mount -t overlay overlay -o lowerdir=/etc,upperdir=memory/upper,workdir=memory/work /etc
mount -t tmpfs -o mode=755 tmpfs /etc/postgresql
mount -t tmpfs -o mode=755 tmpfs /run
rm -rf /etc/direct-backup
mount --bind lib /var/lib/postgresql
mount --bind log /var/log/postgresql
install -d -o postgres -g postgres /run/postgresql /etc/postgresql /var/lib/postgresql /var/log/postgresql
printf '%s\\n' "listen_addresses = ''" 'fsync = off' "initdb_options = '--no-sync --wal-segsize=1'" \\
  >>/etc/postgresql-common/createcluster.conf
echo ready
cat`;

/**
 * Root's shell on a host that has postgresql-common and no cluster. It is a pair of namespaces with an /etc, a /run and
 * directories for PostgreSQL of their own, and all that runs in it ends with it.
 */
export async function newDebianHost(variables: Record<string, string>) {
  const namespaces = ['--mount', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const init = spawn('unshare', [...namespaces, 'sh', '-c', BOOT, 'sh', await tempDir()]);
  const ended = outcomeOf(init);
  async function lose() {
    init.stdin.end();
    await ended;
  }
  cleanUpLater(lose);
  const failure = await Promise.race([once(init.stdout, 'data').then(() => null), ended]);
  expect(failure).toBeNull();

  const enter = [`--mount=/proc/${init.pid}/ns/mnt`, `--pid=/proc/${init.pid}/ns/pid_for_children`];
  const PATH = [dirname(LAUNCHER_PATH), dirname(process.execPath), '/usr/sbin:/usr/bin:/sbin:/bin'].join(':');
  async function shell(command: string, status = 0) {
    const env = {
      PATH,
      HOME: '/run/root',
      LANG: 'C.UTF-8',
      COLUMNS: '100000',
      DIRECT_BACKUP_PACE: 'off',
      ...variables,
    };
    const child = spawn('nsenter', [...enter, 'sh', '-ec', command], { env });
    child.stdin.end();
    const { stdout, stderr, ...outcome } = await outcomeOf(child);
    expect(outcome.status, `${command}\n${stdout}${stderr}`).toBe(status);
    return (stdout + stderr).trim();
  }
  const asPostgres = (command: string, status = 0) => shell(`runuser -u postgres -- ${command}`, status);
  return { shell, asPostgres, lose, sql: (text: string, flags = '') => asPostgres(`psql ${flags} -qAtc "${text}"`) };
}
