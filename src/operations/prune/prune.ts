import { type Duration, parseDuration, parseWait, readDuration } from '../../common/duration.js';
import { BackupError, toBackupError, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, type Restraint, runJob } from '../../job/job.js';
import { DamageError, OfflineError } from '../../repository/format/damage.js';
import { manifestName } from '../../repository/format/layout.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { type OpenedRepository, openRepository } from '../../repository/open.js';
import { pickSources } from '../../repository/select-backup.js';
import { Deletion, type DeletionTotals, totalsOf } from './deletion.js';
import { type InventoryBackup, listSources, PRUNED_PREFIXES } from './inventory.js';
import { type PruneRules, pruneSource, type Verdict } from './prune-source.js';
import type { KeepReason, Kept, Rules } from './retention.js';

/** A backup stays if any rule keeps it. Each source is pruned by itself. */
export interface PruneOptions extends JobOptions, KeyOptions, Pick<Restraint, 'timeout'> {
  readonly repo?: RepositoryInput | undefined;
  /** Only this source, by name or identifier. */
  readonly source?: string | undefined;
  readonly keepLast?: number | undefined;
  /** The newest backup of each of this many days, in UTC, that have one. */
  readonly keepDaily?: number | undefined;
  readonly keepWeekly?: number | undefined;
  readonly keepMonthly?: number | undefined;
  /** Every backup of this long ago or less, and the newest before them. */
  readonly keepWithin?: Duration | undefined;
  /** Recovery to any moment this far back. Older backups keep only their own WAL. */
  readonly keepWal?: Duration | undefined;
  /** Packs and WAL stay for this long once nothing needs them, for a restore that has only the right to read. */
  readonly keepUnused?: Duration | undefined;
  /** Say what would go, and write nothing. */
  readonly dryRun?: boolean | undefined;
}

/** A backup that `prune` has judged. */
export interface PrunedBackup {
  readonly id: string;
  readonly source: string;
  readonly finishedAt: string;
}

/** A backup that `prune` keeps, and why. */
export interface KeptBackup extends PrunedBackup {
  readonly reasons: readonly KeepReason[];
  /** `own`: only what makes it consistent. Null for a plain directory. */
  readonly wal: 'all' | 'own' | null;
}

/** What `prune` kept and deleted, or would in a dry run. */
export interface PruneResult extends DeletionTotals {
  readonly dryRun: boolean;
  /** Both by source, then oldest first. A backup goes because no rule keeps it. */
  readonly kept: readonly KeptBackup[];
  readonly removed: readonly PrunedBackup[];
  /** Sources on which another job was at work, so that a later prune will free more. */
  readonly busySources: readonly string[];
  readonly seconds: number;
  readonly warnings: readonly string[];
}

export function prune(options: PruneOptions = {}): Promise<PruneResult> {
  return runJob(options, async (job) => {
    const rules = readRules(options);
    const { dryRun = false } = options;
    const opened = await openRepository(job, options.repo, options);
    const { repository } = opened;
    await repository.mustExist();
    const { keepUnused } = options;
    const keepUnusedMs = keepUnused === undefined ? undefined : readDuration('keepUnused', keepUnused, parseWait);
    const hasRule = Object.values(rules).some((rule) => rule !== undefined);
    if (!hasRule)
      job.warn('no rule was given, so nothing is deleted; give one such as --keep-last 7 or --keep-within 14d');
    const sources = hasRule ? pickSources(await listSources(repository, PRUNED_PREFIXES), options.source) : [];
    const deletions = sources.map((source) => new Deletion(job, repository, source, dryRun));
    const verdicts = await pruneAll(job, opened, deletions, { ...rules, keepUnusedMs });
    return {
      dryRun,
      kept: verdicts.flatMap(([backup, kept]) => (kept ? [describeKept(backup, kept)] : [])),
      removed: verdicts.flatMap(([backup, kept]) => (kept ? [] : [identify(backup)])),
      ...(await totalsOf(repository, deletions)),
      busySources: deletions.filter(({ isPutOff }) => isPutOff).map(({ source }) => source),
      seconds: job.seconds,
      warnings: job.warnings,
    };
  });
}

/** Damage in one source does not let the others grow for ever. */
async function pruneAll(
  job: Job,
  opened: OpenedRepository,
  deletions: Deletion[],
  rules: PruneRules,
): Promise<Verdict[]> {
  const verdicts: Verdict[][] = [];
  const failures: BackupError[] = [];
  for (const deletion of deletions) {
    try {
      verdicts.push(await pruneSource(job, opened, deletion, rules));
    } catch (error) {
      failures.push(explain(deletion.source, toBackupError(error, job.signal)));
      if (!(error instanceof DamageError)) break;
    }
  }
  const [first, ...rest] = failures;
  if (!first) return verdicts.flat();
  for (const { message } of rest) job.warn(message);
  const removed = deletions.reduce((total, { dryRun, counts }) => total + (dryRun ? 0 : counts.backups), 0);
  if (removed > 0)
    job.aftermath = `${removed} of the backups that no rule keeps had gone by then, and the next prune goes on from there`;
  throw first;
}

function explain(source: string, error: BackupError): BackupError {
  const prefix = manifestName(source, '');
  let { hint } = error;
  if (error instanceof DamageError) {
    const givingUp = error.object.startsWith(prefix)
      ? `, or give that backup up with \`direct-backup forget ${error.object.slice(prefix.length)}\``
      : '';
    const mending = error instanceof OfflineError ? "bring it back with the store's own tools" : 'mend it from a copy';
    hint = `nothing that it may need is deleted while it cannot be read; ${mending}${givingUp}`;
  }
  return new BackupError(error.code, `cannot prune ${source}: ${error.message}`, { hint, cause: error.cause });
}

function readRules(options: PruneOptions): Rules {
  const refuse = (option: keyof PruneOptions, why: string, hint: string): never => {
    throw usageError(`cannot use ${JSON.stringify(options[option])} for ${option}: ${why}`, hint);
  };
  const count = (option: 'keepLast' | 'keepDaily' | 'keepWeekly' | 'keepMonthly'): number | undefined => {
    const value = options[option];
    if (value === undefined || (Number.isSafeInteger(value) && value >= 1)) return value;
    return refuse(option, 'it is not a whole number of 1 or more', 'give one, or leave the option out');
  };
  const milliseconds = (option: 'keepWithin' | 'keepWal'): number | undefined => {
    const value = options[option];
    return value === undefined ? value : readDuration(option, value, parseDuration);
  };
  return {
    last: count('keepLast'),
    daily: count('keepDaily'),
    weekly: count('keepWeekly'),
    monthly: count('keepMonthly'),
    withinMs: milliseconds('keepWithin'),
    walMs: milliseconds('keepWal'),
  };
}

function identify({ id, source, summary }: InventoryBackup): PrunedBackup {
  return { id, source, finishedAt: summary.finishedAt };
}

function describeKept(backup: InventoryBackup, { reasons, keepsOwnWalOnly }: Kept): KeptBackup {
  return { ...identify(backup), reasons, wal: backup.end && (keepsOwnWalOnly ? 'own' : 'all') };
}
