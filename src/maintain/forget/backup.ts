import type { Job } from '../../pipeline/job.js';
import type { OpenedRepository } from '../../pipeline/open-repository.js';
import { byOrderTaken } from '../../repository/backup-order.js';
import { lostBackups } from '../../repository/lost-backups.js';
import type { ListedBackup } from '../../repository/repository.js';
import { ofSource } from '../../repository/select-backup.js';
import { resolveBackup } from '../../restore/latest-backup.js';
import { listSources } from '../prune/sources.js';
import type { Subject } from './subject.js';

/** One backup, which may have a damaged manifest, or none any more. The WAL is left to `prune`. */
export async function backupToForget(
  job: Job,
  opened: OpenedRepository,
  wanted: string,
  ofName: string | undefined,
): Promise<Subject> {
  const { repository } = opened;
  const known: ListedBackup[] = await repository.listBackups();
  if (wanted !== 'latest') {
    for (const one of await listSources(repository, ['committed/'])) {
      for (const { source, id, damage } of await lostBackups(repository, one))
        known.push({ source, id, name: damage.object, bytes: 0, committedAt: new Date(0) });
    }
  }
  const { source, id } = await resolveBackup(job, opened, ofSource(known.sort(byOrderTaken), ofName), wanted);
  return {
    source,
    kind: 'backup',
    partOf: async (_, ids) => ({ ids: ids.filter((one) => one === id), wal: [], records: [] }),
  };
}
