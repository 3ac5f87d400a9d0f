import { join } from 'node:path';
import { hasCode, messageOf, redactSecrets } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { factsOf } from '../../postgres/versions.js';
import { ServerFailure } from '../../server/failure.js';
import { PORT } from '../../server/isolation.js';
import { runProgram } from '../../server/programs.js';
import { ask, type ScratchServer, SESSION_OPTIONS } from '../scratch/server.js';
import { blame, DrillFailure, unavailable } from './failure.js';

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
/** Installing the extension must not fire the original's event triggers. From PostgreSQL 17 the server has them off. */
const AMCHECK_OPTIONS = `${SESSION_OPTIONS} -c session_replication_role=replica`;
/** The driver speaks only UTF-8, so it cannot spell some databases' names, or be understood in them. */
const NOT_IN_UTF8 = ['3D000', '0A000'];

/** Checks every table and B-tree index of every database that takes connections. */
export async function runAmcheck(
  { signal, warn }: Job,
  server: ScratchServer,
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
async function disableEventTriggers(server: ScratchServer): Promise<void> {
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
  server: ScratchServer,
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
