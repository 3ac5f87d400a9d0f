import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { cleanUpLater } from '../cleanup.js';
import type { PostgresServer } from './postgres-server.js';
import { startServer, stopProcess } from './processes.js';
import { findOnPath } from './tools.js';

const program = findOnPath('pgbouncer') ?? '/usr/sbin/pgbouncer';
const PORT = 6432;

export const HAS_PGBOUNCER = existsSync(program);

/** Starts PgBouncer on a private socket in front of `server`, and returns the connection string that leads to it. */
export async function startPgBouncer(server: PostgresServer, settings: readonly string[]): Promise<string> {
  if (!HAS_PGBOUNCER) throw new Error('PgBouncer is not installed: apt-get install pgbouncer');
  const dir = await server.ownedDir();
  const lines = [
    '[databases]',
    `* = host=${server.socketDir} port=${server.port}`,
    `alias = host=${server.socketDir} port=${server.port} dbname=postgres`,
    '[pgbouncer]',
    `listen_port = ${PORT}`,
    `unix_socket_dir = ${dir}`,
    'auth_type = trust',
    `auth_file = ${dir}/users`,
    ...settings,
  ];
  await writeFile(join(dir, 'users'), `"${server.user}" ""\n`);
  await writeFile(join(dir, 'pgbouncer.ini'), `${lines.join('\n')}\n`);
  const pooler = await startServer([program, join(dir, 'pgbouncer.ini')], {
    uid: server.owner.uid,
    gid: server.owner.gid,
    cwd: '/',
    logFile: join(dir, 'log'),
    isReady: async () => existsSync(join(dir, `.s.PGSQL.${PORT}`)),
  });
  cleanUpLater(() => stopProcess(pooler, 'SIGKILL'));
  return `host=${dir} port=${PORT} user=${server.user}`;
}
