import { type Duration, parseDuration, readDuration } from '../../duration.js';
import { BackupError, toBackupError } from '../../errors.js';
import { type Job, runJob } from '../../pipeline/job.js';
import { openRepository } from '../../pipeline/open-repository.js';
import type { KeyOptions, RepositoryInput } from '../../pipeline/repository-input.js';
import type { Restraint } from '../../pipeline/restraint.js';
import type { JobOptions } from '../../progress.js';
import { DamageError } from '../../repository/damage.js';
import { BACKUPS_PREFIX, JOBS_PREFIX, MARK_KINDS, manifestName, PACK_KINDS } from '../../repository/layout.js';
import { markName } from '../../repository/marks.js';
import type { Repository } from '../../repository/repository.js';
import { pickSources } from '../../repository/select-backup.js';
import { SourcePrune } from './prune-source.js';
import type { KeepReason, Rules } from './retention.js';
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
    const { repository } = await openRepository(job, options.repo, options);
    await repository.mustExist();
    const hasRule = Object.values(rules).some((rule) => rule !== undefined);
    if (!hasRule)
      job.warn('no rule was given, so nothing is deleted; give one such as --keep-last 7 or --keep-within 14d');
    const sources = hasRule ? pickSources(await listSources(repository), options.source) : [];
    const prunes = sources.map((source) => new SourcePrune(job, repository, source, dryRun));
    await runAll(job, prunes, rules, dryRun);

    const verdicts = prunes.flatMap((done) => done.verdicts);
    const sum = (part: (done: SourcePrune) => number): number => prunes.reduce((total, done) => total + part(done), 0);
    const bytes = sum(({ bytesFreed }) => bytesFreed);
    const isRetained = bytes > 0 && (await repository.storage.keepsDeleted?.({ signal: job.signal }));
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
      bytesFreed: isRetained ? 0 : bytes,
      bytesRetained: isRetained ? bytes : 0,
      busySources: prunes.filter(({ isPutOff }) => isPutOff).map(({ source }) => source),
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
      failures.push(explain(one, toBackupError(error, job.signal)));
      if (!(error instanceof DamageError)) break;
    }
  }
  const [first, ...rest] = failures;
  if (!first) return;
  for (const { message } of rest) job.warn(message);
  const removed = dryRun ? 0 : prunes.reduce((total, { counts }) => total + counts.backups, 0);
  if (removed > 0)
    job.aftermath = `${removed} of the backups that no rule keeps had gone by then, and the next prune goes on from there`;
  throw first;
}

function explain({ source }: SourcePrune, error: BackupError): BackupError {
  const hint =
    error instanceof DamageError
      ? `nothing that it may need is deleted while it cannot be read; mend it from a copy, or give that backup up by deleting ${tracesOf(error.object, source)}`
      : error.hint;
  return new BackupError(error.code, `cannot prune ${source}: ${error.message}`, { hint, cause: error.cause });
}

/** A manifest that is deleted without its mark counts as lost. */
function tracesOf(object: string, source: string): string {
  const prefix = manifestName(source, '');
  if (!object.startsWith(prefix)) return object;
  return `${markName('committed', source, object.slice(prefix.length))} and, if it is there, ${object}`;
}

/** Those with a backup or with leftovers. One that has only WAL has nothing to prune. */
async function listSources({ storage, signal }: Repository): Promise<string[]> {
  const sources = new Set<string>();
  for (const prefix of [BACKUPS_PREFIX, JOBS_PREFIX, ...[...PACK_KINDS, ...MARK_KINDS].map((kind) => `${kind}/`)]) {
    for await (const { name } of storage.list(prefix, { signal })) {
      const source = /^[^/]+\/((?:\d+|dir-[0-9a-f]+)(?:\.[\w.-]+)?)\//.exec(name)?.[1];
      if (source) sources.add(source);
    }
  }
  return [...sources].sort();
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
