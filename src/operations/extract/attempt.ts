// One try: restore the files that seem to be needed, replay, and ask the server whether they were all.
import { BackupError } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { databaseFileOf } from '../../postgres/file-classes.js';
import type { Replay } from '../../recovery/plan.js';
import { ServerFailure } from '../../server/failure.js';
import { borrowForQueries, isolate, type Original, PORT } from '../../server/isolation.js';
import { environmentFor, type Programs } from '../../server/programs.js';
import { noSuchDatabase } from '../restore/partial/databases.js';
import type { Holes } from '../restore/partial/holes.js';
import { type RestoreResult, restore } from '../restore/restore.js';
import { prepareScratch, requireRoom, type ScratchContext } from '../scratch/prepare.js';
import { openScratch, SESSION_OPTIONS } from '../scratch/server.js';
import { Workspace } from '../scratch/workspace.js';
import { Client, ClientFailure } from './client.js';
import type { Needs } from './needs.js';
import { EXTRACT, type ExtractOptions, type Request } from './options.js';
import { checkSelection, nameOf, type Relation, selectRelations, withDescendants } from './selection.js';
import { readCatalog, readFilenodes, type ServerCatalog } from './survey.js';

const MISSING_FILE = /could not open file "([^"]+)"/;

/** A server at the target that has every file of `relations`. It runs until the job ends. */
export interface Recovered {
  readonly client: Client;
  readonly catalog: ServerCatalog;
  readonly relations: readonly Relation[];
  readonly reachesTime: string;
}

interface Parts {
  readonly options: ExtractOptions;
  readonly request: Request;
  readonly needs: Needs;
  /** Is called before the tables are fetched. */
  onPlanned(programs: Programs): Promise<void>;
}

interface Restored {
  context: ScratchContext;
  holes: Holes;
  original: Original;
}

/** `recovered` is null if files were lacking, of which `needs` now knows. */
export async function attempt(job: Job, parts: Parts): Promise<{ result: RestoreResult; recovered: Recovered | null }> {
  const { request, needs } = parts;
  const { result, context, holes, original } = await restoreNeeded(job, parts);
  const { programs, workspace } = context;
  const reachesTime = result.recovery?.reachesTime as string;
  const origins = holes.originsIn(workspace.dataDir);
  holes.removeFrom(workspace.dataDir);
  const lacks = (database: number, filenode: number): boolean => {
    const origin = origins.get(database);
    if (origin === undefined || !holes.has(origin, filenode)) return false;
    needs.add(origin, filenode);
    return true;
  };

  try {
    const isolation = isolate(original, programs, true);
    borrowForQueries(isolation, original.settings);
    const { role } = await openScratch(job, context, isolation, needs.database);
    const conninfo = { host: workspace.socketDir, port: String(PORT), user: role, dbname: needs.database };
    const env = { ...environmentFor(null), PGOPTIONS: `${SESSION_OPTIONS} -c role=none` };
    const client = new Client(programs, conninfo, env, job.signal);
    const catalog = await readCatalog(client);
    checkSelection(catalog, request, `in the database ${needs.database} at the target`, job.warn);
    const selected = selectRelations(catalog, request);
    // A dump of a schema ends at the schema, but a table for comparing needs all its rows.
    const relations = parts.options.into === undefined ? selected : [...withDescendants(catalog, selected)];
    const filenodes = new Set(await readFilenodes(client, relations, request));
    if ([...filenodes].filter((filenode) => lacks(catalog.oid, filenode)).length > 0)
      return { result, recovered: null };
    holes.requireReplayed((database, filenode) => database === catalog.oid && filenodes.has(filenode));
    const unlogged = new Set(catalog.unlogged);
    const emptied =
      result.postgres?.role === 'stopped' && result.recovery?.segments === 0
        ? []
        : relations.filter(({ oid }) => unlogged.has(oid));
    for (const relation of emptied) job.warn(`${nameOf(relation)} is UNLOGGED, so ITS ROWS ARE IN NO BACKUP`);
    return { result, recovered: { client, catalog, relations, reachesTime } };
  } catch (error) {
    const said = error instanceof ServerFailure ? error.said : error instanceof ClientFailure ? error.message : '';
    const file = databaseFileOf(MISSING_FILE.exec(said)?.[1] ?? '');
    if (file?.filenode && lacks(file.database, file.filenode)) return { result, recovered: null };
    if (/FATAL: +(database ".*" does not exist|cannot connect to invalid database)/s.test(said))
      throw noSuchDatabase(needs.database, needs.databases);
    throw explain(error);
  }
}

/** For what a client of the recovered server has thrown. */
export function explain(error: unknown): unknown {
  if (!(error instanceof ClientFailure)) return error;
  const hint = MISSING_FILE.test(error.message)
    ? 'it reads a table that was not asked for; add that with --table, or extract the whole database'
    : "check the arguments after --, and that this host has the original's extensions";
  return new BackupError('EXTRACT_FAILED', error.message, { hint, cause: error });
}

async function restoreNeeded(
  job: Job,
  { options, needs, onPlanned }: Parts,
): Promise<Restored & { result: RestoreResult }> {
  const workspace = await Workspace.open(job, EXTRACT, options.scratch);
  const restored: Partial<Restored> = {};
  const result = await restore(
    { ...options, dir: workspace.dataDir, signal: job.signal, onWarning: job.warn, timeout: undefined },
    {
      urgency: 'emergency',
      async place(summary, replay) {
        const wanted = {
          pgBin: options.pgBin,
          programs: () => (options.into === undefined ? ['psql', 'pg_dump'] : ['psql']),
          bytes: 0,
        };
        restored.context = await prepareScratch(job, workspace, summary, replay, wanted);
        return { tablespaceMap: restored.context.tablespaceMap, pgBin: restored.context.programs.dir };
      },
      async choose(plan) {
        const why = plan.recovery?.report.leftToServer;
        if (why) throw EXTRACT.unavailable(why, "let the server's user reach --scratch and PostgreSQL's programs");
        restored.holes = await needs.holesIn(plan, plan.recovery?.replay as Replay);
        await onPlanned((restored.context as ScratchContext).programs);
        await requireRoom(EXTRACT, workspace.root, restored.holes.rest.summary.bytesTotal);
        return restored.holes;
      },
      onRestored(_, original) {
        restored.original = original;
      },
    },
  );
  return { ...(restored as Restored), result };
}
