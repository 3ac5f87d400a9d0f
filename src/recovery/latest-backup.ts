// For jobs that take a backup as it is, from one repository.

import { describeBackups, loadHistories } from '../archive/cluster-history.js';
import type { Job } from '../job/job.js';
import { MirroredBackup } from '../mirrors/backup.js';
import { Repositories } from '../mirrors/first-answer.js';
import { isClusterSource } from '../repository/format/source-identity.js';
import type { OpenedRepository } from '../repository/open.js';
import type { ListedBackup } from '../repository/repository.js';
import { selectBackup } from '../repository/select-backup.js';
import { ClosingFiles } from './closing-files.js';
import { chooseHistory } from './histories/choose-history.js';
import type { CarriedBy } from './histories/evidence.js';
import { backupsOf } from './histories/histories.js';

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
  const [history] = await loadHistories(repository, await describeBackups(repository, ofSource, () => {}), 'in part');
  // The caller finds out what is wrong with it.
  if (!history?.backups.some(({ id }) => id === selected.id)) return selected;
  const target = { kind: 'backup-end', value: null } as const;
  const branch = await chooseHistory({ history, target, carriedBy: carriedIn(job, opened), warn: job.warn });
  const latest = backupsOf(branch).at(-1);
  return ofSource.find(({ id }) => id === latest?.id) ?? selected;
}

export function carriedIn(job: Job, opened: OpenedRepository): CarriedBy {
  return async (backup) => {
    const stored = await MirroredBackup.open(Repositories.answered(job, [opened]), backup, [0]);
    return (await ClosingFiles.of(stored)).carriedWal();
  };
}
