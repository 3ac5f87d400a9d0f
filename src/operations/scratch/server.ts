import { randomBytes } from 'node:crypto';
import { readdir, readlink, rm } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import type { QueryArrayResult } from 'pg';
import { messageOf } from '../../common/errors.js';
import { decodePath, encodePath, isWithin } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { loadDriver } from '../../postgres/client/session.js';
import { AUTO_FILE } from '../../postgres/config/seal.js';
import { likelySuperusers } from '../../postgres/role-catalog.js';
import { ServerFailure } from '../../server/failure.js';
import { type Isolation, PORT } from '../../server/isolation.js';
import { SupervisedServer } from '../../server/supervised-server.js';
import type { ScratchContext } from './prepare.js';
import type { Workspace } from './workspace.js';

/** Against what ALTER DATABASE … SET may have stored. */
export const SESSION_OPTIONS =
  '-c statement_timeout=0 -c default_transaction_read_only=off -c session_preload_libraries= -c local_preload_libraries=';
const NO_ACCOUNT = /could not look up effective user ID/;

/** A recovered cluster in a workspace, running on a private socket. */
export interface ScratchServer {
  readonly context: ScratchContext;
  /** A superuser of our own, since the cluster's may have any name, or no right to log in. */
  readonly role: string;
}

/** It runs until the job ends. No file of any database but `database` is read. */
export async function openScratch(
  job: Job,
  context: ScratchContext,
  isolation: Isolation,
  database = 'template1',
): Promise<ScratchServer> {
  const { programs, workspace, tablespaceMap } = context;
  const { dataDir, root, socketDir, owner } = workspace;
  await rm(join(dataDir, AUTO_FILE), { force: true });
  for (const dir of [dataDir, ...Object.values(tablespaceMap)]) await cutLinks(job, dir, workspace);
  const serverContext = { programs, dataDir, workDir: root, owner, socketDir, admits: true };
  const server = new SupervisedServer(job, serverContext, isolation);
  // A cluster that needed no recovery has yet to show which of its libraries this host can load.
  await server.start('the recovered cluster does not start');
  await server.stop();
  const role = `direct_backup_${workspace.purpose.command}_${randomBytes(4).toString('hex')}`;
  const sql = `CREATE ROLE ${role} SUPERUSER LOGIN;
    UPDATE pg_catalog.pg_database SET datallowconn = true WHERE datname IN ('template1', pg_catalog.current_database());\n`;
  const isDone = await server.runAlone('the recovered cluster cannot be opened', sql, { database }).then(
    () => true,
    (error: unknown) => (error instanceof ServerFailure && NO_ACCOUNT.test(error.said) ? false : Promise.reject(error)),
  );
  await server.start('the recovered cluster does not start');
  if (!isDone) await runAsSuperuser(context, sql, database);
  return { context, role };
}

/** Single-user mode refuses a user id that has no account, as is usual in a container. */
async function runAsSuperuser(context: ScratchContext, sql: string, first: string): Promise<void> {
  let why = 'it has none that may log in';
  for (const role of await likelySuperusers(context.workspace.dataDir).catch(() => [])) {
    for (const database of [first, 'postgres']) {
      try {
        return void (await ask({ context, role }, database, sql));
      } catch (error) {
        why = messageOf(error);
      }
    }
  }
  throw context.workspace.purpose.unavailable(
    `this user has no account, which single-user mode needs, and no superuser of the cluster could be used (${why})`,
    'run it as a user that /etc/passwd lists',
  );
}

/** Removes the symbolic links through which the server could write outside the workspace. */
async function cutLinks(job: Job, dir: string, workspace: Workspace): Promise<void> {
  const { root, purpose } = workspace;
  job.signal.throwIfAborted();
  for (const entry of await readdir(encodePath(dir), { withFileTypes: true, encoding: 'latin1' })) {
    const path = join(dir, decodePath(Buffer.from(entry.name, 'latin1')));
    if (entry.isDirectory()) await cutLinks(job, path, workspace);
    if (!entry.isSymbolicLink()) continue;
    const target = resolve(dir, decodePath(await readlink(encodePath(path), 'buffer')));
    if (isWithin(target, root)) continue;
    await rm(encodePath(path));
    if (purpose.command === 'drill') job.warn(`the drill does without ${relative(root, path)}, a link to ${target}`);
  }
}

/**
 * The result of the last statement, as text.
 * @internal Our declarations must not name the driver's types.
 */
export async function ask({ context, role }: ScratchServer, database: string, text: string): Promise<QueryArrayResult> {
  const client = new (loadDriver().Client)({
    host: context.workspace.socketDir,
    port: PORT,
    user: role,
    database,
    ssl: false,
    options: SESSION_OPTIONS,
    types: { getTypeParser: () => String },
  });
  client.on('error', () => {}); // The query rejects too.
  try {
    await client.connect();
    return [await client.query({ text, rowMode: 'array' })].flat().at(-1) as QueryArrayResult;
  } finally {
    await client.end();
  }
}
