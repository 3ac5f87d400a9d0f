import { hostname } from 'node:os';
import { hasCode, messageOf, toBackupError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, type Restraint, runJob } from '../../job/job.js';
import { Pacer } from '../../job/pacer.js';
import { factsOf } from '../../postgres/versions.js';
import type { RecoveryOptions } from '../../recovery/target.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { openRepository } from '../../repository/open.js';
import { type DrillRecord, recordDrill } from '../../repository/records/results.js';
import type { Repository } from '../../repository/repository.js';
import { ofSource, selectBackup } from '../../repository/select-backup.js';
import { ServerFailure } from '../../server/failure.js';
import { isolate, type Original } from '../../server/isolation.js';
import type { Tuning } from '../../workers/memory-plan.js';
import type { Recovery } from '../restore/recovery/setup.js';
import { restore } from '../restore/restore.js';
import { prepareScratch, type ScratchContext } from '../scratch/prepare.js';
import { openScratch } from '../scratch/server.js';
import { LARGER_DISK_HINT, Workspace } from '../scratch/workspace.js';
import { type AmcheckOutcome, type QueryOutcome, runAmcheck, runQueries } from './checks.js';
import { blame, DRILL, DrillFailure, unavailable } from './failure.js';

/** Which backup `drill` restores, where, and what it asks of the server. */
export interface DrillOptions extends JobOptions, KeyOptions, Restraint, Tuning, Omit<RecoveryOptions, 'standby'> {
  readonly repo?: RepositoryInput | undefined;
  readonly source?: string | undefined;
  /** An id, a unique start of one, or `latest`. The default is the newest from which the target can be reached. */
  readonly backup?: string | undefined;
  /** Each fails the drill if it raises an error, or if its first column is a boolean that is not true. */
  readonly query?: string | readonly string[] | undefined;
  /** The database for the queries. The default is `postgres`, or `template1` without that. */
  readonly database?: string | undefined;
  /** The directory under which to restore. The default is $TMPDIR, or else /var/tmp. */
  readonly scratch?: string | undefined;
  /** The directory of PostgreSQL's programs, of the backup's major version. */
  readonly pgBin?: string | undefined;
}

/** How far a drill came, and how long it took. */
export interface DrillResult extends DrillRecord {
  readonly source: string;
  /** Null unless the backup was restored. */
  readonly recovery: Pick<Recovery, 'target' | 'timeline' | 'segments' | 'reachesTime'> | null;
  readonly bytesTotal: number;
  readonly amcheck: AmcheckOutcome;
  readonly queries: readonly QueryOutcome[];
  /** Whether the repository took the result. */
  readonly recorded: boolean;
  readonly warnings: readonly string[];
}

/** Filled in as the drill goes, so that one which fails still says how far it came. */
type PartialResult = { -readonly [Name in Exclude<keyof DrillResult, KnownAtEnd>]: DrillResult[Name] };
type KnownAtEnd = 'startedAt' | 'finishedAt' | 'ok' | 'host' | 'problem' | 'recorded' | 'warnings';

interface RestoredCopy {
  context: ScratchContext;
  original: Original;
}

const BACKUP_FAULTS = ['OBJECT_DAMAGED', 'CONTROL_FILE_DAMAGED', 'WAL_MISSING', 'WAL_INVALID', 'WAL_GAP'];
/** Without any of the guidance, these would stop the restore of someone in a hurry too. */
const PLAN_FAULTS = ['TIMELINE_AMBIGUOUS', 'BACKUP_AMBIGUOUS', 'TARGET_UNREACHABLE'];
const GUIDANCE = ['backup', 'timeline', 'toTime', 'toLsn', 'toName', 'toXid', 'beforeXid'] as const;

export function drill(options: DrillOptions = {}): Promise<DrillResult> {
  return runJob({ ...options, onProgress: undefined }, async (job) => {
    const startedAt = new Date().toISOString();
    const { repository } = await openRepository(job, options.repo, options);
    await repository.mustExist();
    const { id, source } = selectBackup(ofSource(await repository.listBackups(), options.source), options.backup);
    const partial: PartialResult = {
      backup: id,
      source,
      recovery: null,
      bytesTotal: 0,
      restoreSeconds: 0,
      recoverySeconds: 0,
      amcheck: 'not run',
      queries: [],
    };
    const problem = await restoreAndCheck(job, options, partial).then(
      () => null,
      (error: unknown) => problemOf(error, options),
    );
    // An interrupt stops the server, which says nothing about the backup.
    job.signal.throwIfAborted();
    const finishedAt = new Date().toISOString();
    const record = { ...partial, ok: problem === null, problem, startedAt, finishedAt, host: hostname() };
    return { ...record, recorded: await tryToRecord(job, repository, record.source, record), warnings: job.warnings };
  });
}

async function restoreAndCheck(job: Job, options: DrillOptions, partial: PartialResult): Promise<void> {
  const workspace = await Workspace.open(job, DRILL, options.scratch);
  const { context, original } = await restoreInto(job, workspace, options, partial);
  // It finds the server that makes the checks by itself.
  await new Pacer(job, { ...options, finishWithin: undefined }).watch([workspace.root]);
  const server = await openScratch(job, context, isolate(original, context.programs, true));

  const amcheck = await runAmcheck(job, server);
  partial.amcheck = amcheck.outcome;
  partial.queries = await runQueries(server, [options.query ?? []].flat(), options.database);
  const problems = [
    ...(amcheck.problem === null ? [] : [amcheck.problem]),
    ...partial.queries.filter(({ ok }) => !ok).map(({ sql, problem }) => `the query ${JSON.stringify(sql)} ${problem}`),
  ];
  if (problems.length > 0) throw new DrillFailure(problems.join('; '));
}

async function restoreInto(
  job: Job,
  workspace: Workspace,
  options: DrillOptions,
  partial: PartialResult,
): Promise<RestoredCopy> {
  const restored: Partial<RestoredCopy> = {};
  const startedAtMs = performance.now();
  const secondsSoFar = (): number => Math.round(performance.now() - startedAtMs) / 1000;
  const { recovery } = await restore(
    {
      ...options,
      dir: workspace.dataDir,
      signal: job.signal,
      onWarning: job.warn,
      timeout: undefined,
      // A caller may pass on the options of a real restore.
      standby: false,
      noRecover: false,
      keepArchiving: false,
      delta: false,
      dryRun: false,
      database: undefined,
    },
    {
      urgency: 'can wait',
      async place(summary, replay) {
        partial.backup = summary.id;
        partial.source = summary.source.id;
        partial.bytesTotal = summary.bytesTotal;
        restored.context = await prepareScratch(job, workspace, summary, replay, {
          pgBin: options.pgBin,
          programs: (version) => (factsOf(version).hasHeapCheck ? ['pg_amcheck'] : []),
          bytes: summary.bytesTotal,
        });
        return { tablespaceMap: restored.context.tablespaceMap, pgBin: restored.context.programs.dir };
      },
      onRestored({ target, timeline, segments, reachesTime }, original) {
        partial.restoreSeconds = secondsSoFar();
        partial.recovery = { target, timeline, segments, reachesTime };
        restored.original = original;
      },
    },
  );
  if (recovery?.leftToServer)
    throw unavailable(recovery.leftToServer, "let the server's user reach --scratch and PostgreSQL's programs");
  partial.recoverySeconds = Math.round((secondsSoFar() - partial.restoreSeconds) * 1000) / 1000;
  return restored as RestoredCopy;
}

function problemOf(thrown: unknown, options: DrillOptions): string {
  const judged = thrown instanceof ServerFailure ? blame(thrown) : thrown;
  if (judged instanceof DrillFailure) return judged.message;
  const error = toBackupError(judged);
  const isUnguided = GUIDANCE.every((name) => options[name] === undefined);
  if (hasCode(error, ...BACKUP_FAULTS, ...(isUnguided ? PLAN_FAULTS : [])))
    return `it does not restore: ${error.message}`;
  if (hasCode(error, 'DISK_FULL')) throw unavailable(error.message, LARGER_DISK_HINT);
  throw error;
}

async function tryToRecord(job: Job, repository: Repository, source: string, record: DrillRecord): Promise<boolean> {
  try {
    await recordDrill(repository, source, record);
    return true;
  } catch (error) {
    job.signal.throwIfAborted();
    job.warn(`the result was not recorded, so \`direct-backup status\` will not know of it: ${messageOf(error)}`);
    return false;
  }
}
