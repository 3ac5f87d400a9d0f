import { type Duration, parseDuration, readDuration } from '../../duration.js';
import { BackupError, toBackupError } from '../../errors.js';
import { type Job, runJob } from '../../pipeline/job.js';
import { openRepository } from '../../pipeline/open-repository.js';
import type { KeyOptions, RepositoryInput } from '../../pipeline/repository-input.js';
import type { Restraint } from '../../pipeline/restraint.js';
import type { JobOptions } from '../../progress.js';
import { DamageError, OfflineError } from '../../repository/damage.js';
import { manifestName } from '../../repository/layout.js';
import { pickSources } from '../../repository/select-backup.js';
import { type Deletion, freedOrRetained } from './deletion.js';
import { SourcePrune } from './prune-source.js';
import type { KeepReason, Rules } from './retention.js';
import { listSources, PRUNED_PREFIXES } from './sources.js';
import type { StockedBackup } from './stock.js';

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
export interface PruneResult {
  readonly dryRun: boolean;
  /** Both by source, then oldest first. A backup goes because no rule keeps it. */
  readonly kept: readonly KeptBackup[];
  readonly removed: readonly PrunedBackup[];
  readonly packs: number;
  readonly walFiles: number;
  /** Records, marks and unfinished files. */
  readonly leftovers: number;
  readonly bytesFreed: number;
  /** Deleted but not freed: a bucket with versioning keeps them until a lifecycle rule removes old versions. */
  readonly bytesRetained: number;
  /** Sources on which another job was at work, so that a later prune will free more. */
  readonly busySources: readonly string[];
  readonly seconds: number;
  readonly warnings: readonly string[];
}

/** Deletes the backups that no rule keeps, the WAL that only they needed, and what killed jobs left. */
export function prune(options: PruneOptions = {}): Promise<PruneResult> {
  return runJob(options, async (job) => {
    const rules = readRules(options);
    const { dryRun = false } = options;
    const opened = await openRepository(job, options.repo, options);
    const { repository } = opened;
    await repository.mustExist();
    const hasRule = Object.values(rules).some((rule) => rule !== undefined);
    if (!hasRule)
      job.warn('no rule was given, so nothing is deleted; give one such as --keep-last 7 or --keep-within 14d');
    const sources = hasRule ? pickSources(await listSources(repository, PRUNED_PREFIXES), options.source) : [];
    const prunes = sources.map((source) => new SourcePrune(job, opened, source, dryRun));
    await runAll(job, prunes, rules, dryRun);

    const verdicts = prunes.flatMap((done) => done.verdicts);
    const deletions = prunes.map(({ deletion }) => deletion);
    const sum = (part: (done: Deletion) => number): number => deletions.reduce((total, done) => total + part(done), 0);
    return {
      dryRun,
      kept: verdicts.flatMap(([backup, kept]): KeptBackup[] => {
        if (!kept) return [];
        return [
          { ...identify(backup), reasons: kept.reasons, wal: backup.end && (kept.keepsOwnWalOnly ? 'own' : 'all') },
        ];
      }),
      removed: verdicts.flatMap(([backup, kept]) => (kept ? [] : [identify(backup)])),
      packs: sum(({ counts }) => counts.packs),
      walFiles: sum(({ counts }) => counts.walFiles),
      leftovers: sum(({ counts }) => counts.leftovers),
      ...(await freedOrRetained(
        repository,
        sum(({ bytesFreed }) => bytesFreed),
      )),
      busySources: deletions.filter(({ isPutOff }) => isPutOff).map(({ source }) => source),
      seconds: job.seconds,
      warnings: job.warnings,
    };
  });
}

/** Damage in one source does not let the others grow for ever. */
async function runAll(job: Job, prunes: readonly SourcePrune[], rules: Rules, dryRun: boolean): Promise<void> {
  const failures: BackupError[] = [];
  for (const one of prunes) {
    try {
      await one.run(rules);
    } catch (error) {
      failures.push(explain(one.deletion.source, toBackupError(error, job.signal)));
      if (!(error instanceof DamageError)) break;
    }
  }
  const [first, ...rest] = failures;
  if (!first) return;
  for (const { message } of rest) job.warn(message);
  const removed = dryRun ? 0 : prunes.reduce((total, { deletion }) => total + deletion.counts.backups, 0);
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
    throw new BackupError('USAGE', `cannot use ${JSON.stringify(options[option])} for ${option}: ${why}`, { hint });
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

function identify({ id, source, summary }: StockedBackup): PrunedBackup {
  return { id, source, finishedAt: summary.finishedAt };
}
