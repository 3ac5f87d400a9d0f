import { randomBytes } from 'node:crypto';
import { readdir, readlink, rm } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import type { QueryArrayResult } from 'pg';
import { hasCode, messageOf, redactSecrets } from '../../common/errors.js';
import { decodePath, encodePath, isWithin } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { loadDriver } from '../../postgres/client/session.js';
import { AUTO_FILE } from '../../postgres/config/seal.js';
import { likelySuperusers } from '../../postgres/role-catalog.js';
import { factsOf } from '../../postgres/versions.js';
import { ServerFailure } from '../../server/failure.js';
import { type Isolation, PORT } from '../../server/isolation.js';
import { runProgram } from '../../server/programs.js';
import { SupervisedServer } from '../../server/supervised-server.js';
import { blame, DrillFailure, unavailable } from './failure.js';
import type { DrillContext } from './prepare.js';

/** `unsupported` is for PostgreSQL 13, and `not run` for a drill that failed earlier. */
export type AmcheckOutcome = 'passed' | 'failed' | 'unsupported' | 'not run';

/** How one query of a drill went. */
export interface QueryOutcome {
  /** Without any password that it held. */
  readonly sql: string;
  readonly ok: boolean;
  /** The first column of the first row, as text. */
  readonly value: string | null;
  readonly problem: string | null;
}

const BOOLEAN_OID = 16;
/** Against what ALTER DATABASE … SET may have stored. */
const SESSION_OPTIONS =
  '-c statement_timeout=0 -c default_transaction_read_only=off -c session_preload_libraries= -c local_preload_libraries=';
/** Installing the extension must not fire the original's event triggers. From PostgreSQL 17 the server has them off. */
const AMCHECK_OPTIONS = `${SESSION_OPTIONS} -c session_replication_role=replica`;
/** The driver speaks only UTF-8, so it cannot spell some databases' names, or be understood in them. */
const NOT_IN_UTF8 = ['3D000', '0A000'];
const NO_ACCOUNT = /could not look up effective user ID/;

/** The recovered cluster of a drill, running on a private socket. */
export interface DrillServer {
  readonly context: DrillContext;
  /** A superuser of the drill's own, since the cluster's may have any name, or no right to log in. */
  readonly role: string;
}

/** It runs until the job ends. */
export async function openForChecks(job: Job, context: DrillContext, isolation: Isolation): Promise<DrillServer> {
  const { programs, workspace, tablespaceMap } = context;
  const { dataDir, root, socketDir, owner } = workspace;
  await rm(join(dataDir, AUTO_FILE), { force: true });
  for (const dir of [dataDir, ...Object.values(tablespaceMap)]) await cutLinks(job, dir, root);
  const serverContext = { programs, dataDir, workDir: root, owner, socketDir, admits: true };
  const server = new SupervisedServer(job, serverContext, isolation);
  // A cluster that needed no recovery has yet to show which of its libraries this host can load.
  await server.start('the recovered cluster does not start');
  await server.stop();
  const role = `direct_backup_drill_${randomBytes(4).toString('hex')}`;
  const sql = `CREATE ROLE ${role} SUPERUSER LOGIN;\nALTER DATABASE template1 ALLOW_CONNECTIONS true;\n`;
  const isDone = await server.runAlone('the recovered cluster cannot be opened', sql).then(
    () => true,
    (error: unknown) => (error instanceof ServerFailure && NO_ACCOUNT.test(error.said) ? false : Promise.reject(error)),
  );
  await server.start('the recovered cluster does not start');
  if (!isDone) await runAsSuperuser(context, sql);
  return { context, role };
}

/** Single-user mode refuses a user id that has no account, as is usual in a container. */
async function runAsSuperuser(context: DrillContext, sql: string): Promise<void> {
  let why = 'it has none that may log in';
  for (const role of await likelySuperusers(context.workspace.dataDir).catch(() => [])) {
    for (const database of ['template1', 'postgres']) {
      try {
        return void (await ask({ context, role }, database, sql));
      } catch (error) {
        why = messageOf(error);
      }
    }
  }
  throw unavailable(
    `this user has no account, which single-user mode needs, and no superuser of the cluster could be used (${why})`,
    'run the drill as a user that /etc/passwd lists',
  );
}

/** Removes the symbolic links through which the server could write outside `root`. */
async function cutLinks(job: Job, dir: string, root: string): Promise<void> {
  job.signal.throwIfAborted();
  for (const entry of await readdir(encodePath(dir), { withFileTypes: true, encoding: 'latin1' })) {
    const path = join(dir, decodePath(Buffer.from(entry.name, 'latin1')));
    if (entry.isDirectory()) await cutLinks(job, path, root);
    if (!entry.isSymbolicLink()) continue;
    const target = resolve(dir, decodePath(await readlink(encodePath(path), 'buffer')));
    if (isWithin(target, root)) continue;
    await rm(encodePath(path));
    job.warn(`the drill does without ${relative(root, path)}, a link to ${target}`);
  }
}

/** Checks every table and B-tree index of every database that takes connections. */
export async function runAmcheck(
  { signal, warn }: Job,
  server: DrillServer,
): Promise<{ outcome: AmcheckOutcome; problem: string | null }> {
  const { programs, workspace } = server.context;
  const { socketDir, owner } = workspace;
  const { version } = programs;
  if (!factsOf(version).hasHeapCheck) {
    warn(`PostgreSQL ${version} has no pg_amcheck, so tables and indexes were not checked`);
    return { outcome: 'unsupported', problem: null };
  }
  const { rows } = await ask(server, 'template1', "SELECT 1 FROM pg_available_extensions WHERE name = 'amcheck'");
  if (rows.length === 0)
    throw unavailable('the amcheck extension is not installed', `install the contrib package of PostgreSQL ${version}`);
  if (!factsOf(version).hasEventTriggersSetting) await disableEventTriggers(server);
  const args = ['--all', '--maintenance-db=template1', '--install-missing', '--heapallindexed'];
  const env = { PGHOST: socketDir, PGPORT: String(PORT), PGUSER: server.role, PGOPTIONS: AMCHECK_OPTIONS };
  const { ok, output } = await runProgram(join(programs.dir, 'pg_amcheck'), args, { owner, signal, env });
  if (ok) return { outcome: 'passed', problem: null };
  const failure = blame(new ServerFailure('pg_amcheck failed', output));
  if (failure instanceof DrillFailure) return { outcome: 'failed', problem: failure.message };
  throw failure;
}

/** Those that are enabled ALWAYS or REPLICA fire whatever the session's role, and may reach out to other servers. */
async function disableEventTriggers(server: DrillServer): Promise<void> {
  const names = `SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2
    AND (current_setting('server_encoding') = 'UTF8' OR datname ~ '^[ -~]+$')`;
  for (const [name] of (await ask(server, 'template1', names)).rows)
    await ask(server, name, "UPDATE pg_catalog.pg_event_trigger SET evtenabled = 'D'").catch((error: unknown) => {
      if (hasCode(error, ...NOT_IN_UTF8)) return;
      throw blame(new ServerFailure(`the database ${name} cannot be opened`, messageOf(error)));
    });
}

/** Runs each in a session of its own. */
export async function runQueries(
  server: DrillServer,
  queries: readonly string[],
  database: string | undefined,
): Promise<QueryOutcome[]> {
  if (queries.length === 0) return [];
  const usual = "SELECT 1 FROM pg_database WHERE datname = 'postgres' AND datallowconn";
  const name = database ?? ((await ask(server, 'template1', usual)).rows.length > 0 ? 'postgres' : 'template1');
  const outcomes: QueryOutcome[] = [];
  for (const text of queries) {
    const sql = redactSecrets(text);
    try {
      const { rows, fields } = await ask(server, name, text);
      const untrue = fields[0]?.dataTypeID === BOOLEAN_OID && (rows.length === 0 || rows.some(([is]) => is !== 't'));
      outcomes.push({ sql, ok: !untrue, value: rows[0]?.[0] ?? null, problem: untrue ? 'did not give true' : null });
    } catch (error) {
      outcomes.push({ sql, ok: false, value: null, problem: `failed: ${redactSecrets(messageOf(error))}` });
    }
  }
  return outcomes;
}

/** The result of the last statement, as text. */
async function ask({ context, role }: DrillServer, database: string, text: string): Promise<QueryArrayResult> {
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
