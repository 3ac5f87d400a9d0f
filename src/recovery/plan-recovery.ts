import type { ClusterHistory } from '../archive/cluster-history.js';
import { BackupError, usageError } from '../common/errors.js';
import { describeTimestamp } from '../common/time.js';
import type { Job } from '../job/job.js';
import { MirroredBackup } from '../mirrors/backup.js';
import type { Repositories } from '../mirrors/first-answer.js';
import { MirroredBackups } from '../mirrors/history.js';
import { isMissing, onlyDamage } from '../repository/format/damage.js';
import { tryReaderLease } from '../repository/leases/lease.js';
import { listDamaged } from '../repository/records/marks.js';
import type { ListedBackup } from '../repository/repository.js';
import { retiredSources } from '../repository/retired-sources.js';
import { ofSource, selectBackup } from '../repository/select-backup.js';
import { listPacks, packFaultOf, type StoredPacks } from '../repository/stored-packs.js';
import { ArchivedTimes } from './archived-times.js';
import { ClosingFiles } from './closing-files.js';
import { planReplay, type Replay } from './plan.js';
import type { RecoveryOptions, Target } from './target.js';

/** Which backup to restore, and what to replay on it. */
export interface RecoveryPlan {
  readonly backup: ListedBackup;
  readonly stored: MirroredBackup;
  /** The repositories that list it. */
  readonly holders: readonly number[];
  /** Both null for a plain directory. */
  readonly history: ClusterHistory | null;
  readonly replay: Replay | null;
}

export type PlanOptions = RecoveryOptions & {
  readonly source?: string | undefined;
  readonly backup?: string | undefined;
  readonly dryRun?: boolean | undefined;
};

/** Plans from all the repositories of a restore together, and announces the job in them. */
export async function planRecovery(
  job: Job,
  repositories: Repositories,
  target: Target,
  options: PlanOptions,
): Promise<RecoveryPlan> {
  let listed = await MirroredBackups.list(repositories);
  if (asksForLatest(target, options)) repositories.requireAll('the latest backup');
  if (!options.dryRun) {
    // What is listed after the lease keeps its packs and its WAL until the job ends, even if it is pruned.
    const { source } = select(listed, target, options);
    listed.readAhead(source);
    await repositories.each((repository) => tryReaderLease(job, repository, source, 'restore'));
    listed = await MirroredBackups.list(repositories, listed);
  }
  const selected = select(listed, target, options);
  if ((options.backup ?? 'latest') === 'latest')
    await refuseFalseUpgrade(listed, ofSource(listed.all, options.source), selected.source);
  const history = await listed.historyOf(selected.source, (backup, error) => {
    if (backup.id === selected.id) throw orPruned(backup, error);
    if (!isMissing(error)) job.warn(`the backup ${backup.id} cannot be used: ${error.message}`);
  });
  if (asksForLatest(target, options)) repositories.requireAll('the latest backup');
  if (history && target.kind === 'end') repositories.requireAll('the end of the WAL');
  if (!history && (target.value !== null || options.timeline !== undefined || options.standby)) {
    throw usageError(
      `backup ${selected.id} is of a plain directory, which has no WAL to replay`,
      'leave out the recovery options, and choose a backup with --backup',
    );
  }

  repositories.hasListed = true;
  const opened = new Map<string, Promise<MirroredBackup>>();
  const open = (backup: ListedBackup): Promise<MirroredBackup> => {
    const opening =
      opened.get(backup.id) ??
      MirroredBackup.open(repositories, backup, listed.holdersOf(backup)).catch((error: unknown) =>
        Promise.reject(orPruned(backup, error)),
      );
    // Only the last one tried is of any further use.
    opened.clear();
    opened.set(backup.id, opening);
    return opening;
  };
  const replay =
    history &&
    (await planReplay({
      history,
      target,
      selected,
      options,
      warn: job.warn,
      carriedBy: async (backup) => (await ClosingFiles.of(await open(backup))).carriedWal(),
      faultOf: packFaults(repositories, listed),
    }));
  if (listed.hasMissedWal && target.kind === 'end') repositories.requireAll('the end of the WAL');
  const backup = replay?.backup ?? selected;
  return { backup, stored: await open(backup), holders: listed.holdersOf(backup), history, replay };
}

function select({ all }: MirroredBackups, target: Target, { source, backup }: PlanOptions): ListedBackup {
  return selectBackup(ofSource(all, source), backup, target.kind === 'time' ? target.timeUs / 1000 : undefined);
}

function asksForLatest(target: Target, { backup = 'latest' }: PlanOptions): boolean {
  return target.value === null && backup === 'latest';
}

/** A manifest that was listed a moment ago and is missing now has been pruned. */
export function orPruned({ id }: ListedBackup, error: unknown): unknown {
  if (!isMissing(error)) return error;
  return new BackupError('BACKUP_NOT_FOUND', `backup ${id} has just been pruned`, {
    hint: '`direct-backup list` shows the backups that are left',
  });
}

/** What the listings show to be wrong with a backup of one source. It counts only if each of its repositories has a fault. */
function packFaults(
  repositories: Repositories,
  listed: MirroredBackups,
): (backup: ListedBackup) => Promise<string | null> {
  const listings = new Map<number, Promise<[StoredPacks, Set<string>]>>();
  const faultIn = async (number: number, backup: ListedBackup): Promise<string | null> => {
    const repository = repositories.at(number);
    const listing =
      listings.get(number) ??
      Promise.all([listPacks(repository, backup.source), listDamaged(repository, backup.source)]);
    listings.set(number, listing);
    const [packs, damaged] = await listing;
    return repository.readManifest(backup).then(
      (manifest) => packFaultOf(manifest, packs, damaged),
      (error: unknown) => onlyDamage(error).message,
    );
  };
  return async (backup) => {
    const faults = [
      ...(await repositories.failover.each(listed.holdersOf(backup), (one) => faultIn(one, backup))).values(),
    ];
    return faults.every(Boolean) ? (faults[0] ?? null) : null;
  };
}

/**
 * Fails if a source among `backups` that `successor` seems to have retired archived a commit after that, as when the
 * upgrade was only a rehearsal.
 */
async function refuseFalseUpgrade(
  listed: MirroredBackups,
  backups: readonly ListedBackup[],
  successor: string,
): Promise<void> {
  for (const [source, retirement] of retiredSources(backups)) {
    const history = retirement.successor === successor && (await listed.historyOf(source, () => {}));
    if (!history) continue;
    const { timelines } = history;
    const times = new ArchivedTimes(history);
    for (const timeline of timelines.numbers([])) {
      const own = { lineage: timelines.lineage(timeline), fromLsn: 0n, isOn: (one: number) => one === timeline };
      const commits = await times.firstCommitsIn(times.segments(own, 'backwards'), 0n);
      if (!commits || commits.lastUs <= retirement.sinceMs * 1000) continue;
      throw new BackupError(
        'SOURCE_AMBIGUOUS',
        `${source} and ${successor} share a name, and the older went on to ${describeTimestamp(commits.lastUs)}, after the first backup of the younger`,
        { hint: 'give one of them in full with --source, and delete a stray one with `direct-backup forget --source`' },
      );
    }
  }
}
