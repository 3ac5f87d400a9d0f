// For jobs that take a backup as it is, from one repository.
import type { Job } from '../pipeline/job.js';
import type { OpenedRepository } from '../pipeline/open-repository.js';
import { chooseHistory } from '../recovery/choose-history.js';
import { backupsOf } from '../recovery/histories.js';
import type { CarriedBy } from '../recovery/sighting.js';
import type { ListedBackup } from '../repository/repository.js';
import { selectBackup } from '../repository/select-backup.js';
import { isClusterSource } from '../repository/source-identity.js';
import { describeBackups, loadHistories } from '../wal/cluster-history.js';
import { ClosingFiles } from './closing-files.js';
import { JointBackup } from './joint-backup.js';
import { Repositories } from './repositories.js';

/** Like `selectBackup`, but `latest` is that of the live history, and is refused if there are two. */
export async function resolveBackup(
  job: Job,
  opened: OpenedRepository,
  backups: readonly ListedBackup[],
  wanted = 'latest',
): Promise<ListedBackup> {
  const { repository } = opened;
  const selected = selectBackup(backups, wanted);
  const ofSource = backups.filter(({ source }) => source === selected.source);
  if (wanted !== 'latest' || ofSource.length === 1 || !isClusterSource(selected.source)) return selected;
  const [history] = await loadHistories(repository, await describeBackups(repository, ofSource, () => {}));
  // The caller finds out what is wrong with it.
  if (!history?.backups.some(({ id }) => id === selected.id)) return selected;
  const line = await chooseHistory({
    history,
    target: { kind: 'backup-end', value: null },
    timeline: undefined,
    named: null,
    carriedBy: carriedIn(job, opened),
    warn: job.warn,
  });
  const latest = backupsOf(line).at(-1);
  return ofSource.find(({ id }) => id === latest?.id) ?? selected;
}

export function carriedIn(job: Job, opened: OpenedRepository): CarriedBy {
  return async (backup) => {
    const stored = await JointBackup.open(Repositories.answered(job, [opened]), backup, [0]);
    return (await ClosingFiles.of(stored)).carriedWal();
  };
}
