import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { shellWord } from '../../../../src/common/text.js';
import { cleanUpLater } from '../../../support/cleanup.js';
import { LAUNCHER_PATH } from '../../../support/cli.js';
import { type Outcome, outcomeOf, successOf } from '../../../support/servers/processes.js';
import { tempDir } from '../../../support/temp.js';

/** It takes root and Debian's PostgreSQL, which CI has. */
export const CAN_INSTALL = Boolean(process.env.CI) || (process.getuid?.() === 0 && debianVersions().length > 0);
export const VERSION = Math.max(...debianVersions());
export const DIR = `/var/lib/postgresql/${VERSION}/shop`;
export const CONFIG = `/etc/postgresql/${VERSION}/shop`;
export const PREFIX = `direct-backup-${VERSION}-shop`;
export const UNITS = `/etc/systemd/system/${PREFIX}`;
export const STAND_IN = '/run/systemd/stand-in';
const PG_CTL = `pg_ctlcluster --skip-systemctl-redirect ${VERSION} shop`;

// It stops the server when its input ends, as that does if the tests are killed.
const HOST_SCRIPT = `set -e
  cp -a /etc "$1/etc"
  rm -rf "$1"/etc/postgresql/* "$1/etc/direct-backup" "$1"/etc/systemd/system/*
  mount --bind "$1/etc" /etc
  for path in /var/lib/postgresql /var/log/postgresql /srv /run; do
    mkdir -p "$1$path"
    mount --bind "$1$path" $path
  done
  install -d -o postgres /var/lib/postgresql /run/postgresql
  pg_createcluster -o fsync=off -o ssl=off ${VERSION} shop -- --no-sync --wal-segsize=1 >&2
  find ${DIR} -name '*_fsm' -delete -o -name '*_vm' -delete
  echo "listen_addresses = ''" >>${CONFIG}/postgresql.conf
  mkdir -p /run/systemd/system ${STAND_IN}
  touch ${STAND_IN}/loaded ${STAND_IN}/calls
  echo ready
  cat
  ${PG_CTL} stop -m immediate`;

type Variables = Record<string, string>;

/** A mount namespace with its own /etc, /run and /srv, and a stopped cluster from pg_createcluster. */
export async function debianHost() {
  const holder = spawn('unshare', ['--mount', 'sh', '-c', HOST_SCRIPT, 'sh', await tempDir()]);
  const ended = outcomeOf(holder);
  cleanUpLater(async () => {
    holder.stdin.end();
    await ended;
  });
  await Promise.race([once(holder.stdout, 'data'), ended.then(({ stderr }) => Promise.reject(new Error(stderr)))]);

  const enter = (script: string, variables: Variables = {}) => {
    const PATH = `${fileURLToPath(new URL('bin', import.meta.url))}:/usr/sbin:/usr/bin:/sbin:/bin`;
    const env = { PATH, HOME: '/srv', COLUMNS: '100000', DIRECT_BACKUP_NODE: process.execPath, ...variables };
    return spawn('nsenter', [`--mount=/proc/${holder.pid}/ns/mnt`, 'sh', '-ec', script], { env });
  };
  const sh = async (script: string, variables?: Variables): Promise<string> =>
    (await successOf(enter(script, variables))).stdout.trim();
  const attempt = (script: string, variables?: Variables): Promise<Outcome> => {
    const child = enter(script, variables);
    child.stdin.end();
    return outcomeOf(child);
  };
  return {
    sh,
    attempt,
    pgCtl: (action: string) => sh(`${PG_CTL} ${action} >/dev/null`),
    sql: (command: string) => sh(`runuser -u postgres -- psql -XAtqc ${shellWord(command)}`),
    /** Under a umask that would close whatever is left to it. */
    install: (flags: string, variables?: Variables) => attempt(`umask 077; ${installLine(flags)}`, variables),
    /** Every file that an installation could change, and what systemd was told. */
    snapshot: () =>
      sh(
        `find /etc /srv -maxdepth 4 ! -type d ! -path '/srv/*/*' -printf '%p %m %u %T@\\n'; ls /srv; cat ${STAND_IN}/calls`,
      ),
  };
}

export function installLine(flags: string): string {
  return `${shellWord(LAUNCHER_PATH)} setup ${DIR} --install --pace off --checkpoint fast ${flags}`;
}

function debianVersions(): number[] {
  try {
    return readdirSync('/usr/lib/postgresql').map(Number);
  } catch {
    return [];
  }
}
