import { BackupError } from '../errors.js';
import { ArchivedTimes } from '../recovery/archived-times.js';
import type { ListedBackup } from '../repository/repository.js';
import { retiredSources } from '../repository/retired-sources.js';
import { describeMoment } from '../wal/moments.js';
import type { JointBackups } from './joint-history.js';

/**
 * Fails if a source among `backups` that `successor` seems to have retired archived a commit after that, as when the
 * upgrade was only a rehearsal.
 */
export async function refuseFalseUpgrade(
  listed: JointBackups,
  backups: readonly ListedBackup[],
  successor: string,
): Promise<void> {
  for (const [source, retirement] of retiredSources(backups)) {
    const history = retirement.successor === successor && (await listed.historyOf(source, () => {}));
    if (!history) continue;
    const { timelines } = history;
    const times = new ArchivedTimes(history);
    for (const timeline of timelines.numbers([])) {
      const segments = times.segments(timelines.lineage(timeline), 0n).filter((one) => one.timeline === timeline);
      const commits = await times.firstCommitsIn(segments.reverse(), 0n);
      if (!commits || commits.lastUs <= retirement.sinceMs * 1000) continue;
      throw new BackupError(
        'SOURCE_AMBIGUOUS',
        `${source} and ${successor} share a name, and the older went on to ${describeMoment(commits.lastUs)}, after the first backup of the younger`,
        { hint: 'give one of them in full with --source, and delete a stray one with `direct-backup forget --source`' },
      );
    }
  }
}
