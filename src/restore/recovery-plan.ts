import { BackupError } from '../errors.js';
import { announceReader } from '../pipeline/announce.js';
import type { Job } from '../pipeline/job.js';
import { planReplay, type Replay } from '../recovery/plan.js';
import type { RecoveryOptions, Target } from '../recovery/target.js';
import { isMissing } from '../repository/damage.js';
import type { ListedBackup } from '../repository/repository.js';
import { ofSource, selectBackup } from '../repository/select-backup.js';
import type { ClusterHistory } from '../wal/cluster-history.js';
import { packFlaws } from './backup-flaws.js';
import { ClosingFiles } from './closing-files.js';
import { refuseFalseUpgrade } from './false-upgrade.js';
import { JointBackup } from './joint-backup.js';
import { JointBackups } from './joint-history.js';
import type { Repositories } from './repositories.js';

/** Which backup to restore, and what to replay on it. */
export interface RecoveryPlan {
  readonly backup: ListedBackup;
  readonly stored: JointBackup;
  /** The repositories that list it. */
  readonly holders: readonly number[];
  /** Both null for a plain directory. */
  readonly history: ClusterHistory | null;
  readonly replay: Replay | null;
}

type PlanOptions = RecoveryOptions & {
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
  let listed = await JointBackups.list(repositories);
  if (asksForLatest(target, options)) repositories.requireAll('the latest backup');
  if (!options.dryRun) {
    // What is listed after the announcement keeps its packs and its WAL until the job ends, even if it is pruned.
    const { source } = select(listed, target, options);
    await repositories.each((repository) => announceReader(job, repository, source, 'restore'));
    listed = await JointBackups.list(repositories);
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
    throw new BackupError('USAGE', `backup ${selected.id} is of a plain directory, which has no WAL to replay`, {
      hint: 'leave out the recovery options, and choose a backup with --backup',
    });
  }

  repositories.hasListed = true;
  const opened = new Map<string, Promise<JointBackup>>();
  const open = (backup: ListedBackup): Promise<JointBackup> => {
    const opening =
      opened.get(backup.id) ??
      JointBackup.open(repositories, backup, listed.holdersOf(backup)).catch((error: unknown) =>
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
      flawOf: packFlaws(repositories, listed),
    }));
  const backup = replay?.backup ?? selected;
  return { backup, stored: await open(backup), holders: listed.holdersOf(backup), history, replay };
}

function select({ all }: JointBackups, target: Target, { source, backup }: PlanOptions): ListedBackup {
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
