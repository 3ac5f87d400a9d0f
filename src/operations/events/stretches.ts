// Names come from a backup, so WAL can be read only from one. After a gap, reading begins anew at the next.
import type { ClusterBackup, ClusterHistory } from '../../archive/cluster-history.js';
import { describeGap } from '../../archive/gaps.js';
import { hasCode, messageOf, usageError } from '../../common/errors.js';
import { describeTimestamp, formatTimestamp, timestampOf } from '../../common/time.js';
import type { Job } from '../../job/job.js';
import { MirroredBackup } from '../../mirrors/backup.js';
import type { Repositories } from '../../mirrors/first-answer.js';
import { MirroredBackups } from '../../mirrors/history.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { boundOf, layPath, type PathSearch, WAL_FAULTS } from '../../recovery/choose-backup.js';
import { ClosingFiles } from '../../recovery/closing-files.js';
import { chooseHistory } from '../../recovery/histories/choose-history.js';
import { backupsOf } from '../../recovery/histories/histories.js';
import { readTarget } from '../../recovery/target.js';
import type { CarriedWal, WalPath } from '../../recovery/wal-path.js';
import { tryReaderLease } from '../../repository/leases/lease.js';
import type { ListedBackup } from '../../repository/repository.js';
import { ofSource, selectBackup } from '../../repository/select-backup.js';
import type { Period } from './filter.js';

/** A backup, and the WAL that follows it without a gap. */
export interface Stretch {
  readonly backup: ClusterBackup;
  readonly stored: MirroredBackup;
  readonly walPath: WalPath;
  /** How many of the path's segments can hold something of the time that was asked for. */
  readonly segments: number;
  /** Where the path ends, and the last time that it shows. */
  readonly endLsn: bigint;
  readonly endUs: number;
}

interface Wanted extends Period {
  readonly source: string | undefined;
  readonly timeline: number | undefined;
}

/** The stretches of the history that a restore would follow. */
export class Stretches {
  readonly #job: Job;
  readonly #search: PathSearch;
  readonly #backups: readonly ClusterBackup[];
  readonly #open: (backup: ListedBackup) => Promise<MirroredBackup>;
  readonly #wanted: Wanted;

  static async find(job: Job, repositories: Repositories, wanted: Wanted): Promise<Stretches> {
    const { timeline, untilUs } = wanted;
    const first = await MirroredBackups.list(repositories);
    const { source } = selectBackup(ofSource(first.all, wanted.source), undefined, untilUs / 1000);
    await repositories.each((repository) => tryReaderLease(job, repository, source, 'restore'));
    const listed = await MirroredBackups.list(repositories, first);
    const history = await listed.historyOf(source, ({ id }, error) => job.warn(unusable(id, error)));
    if (!history)
      throw usageError(
        `${source} has no usable backup of a cluster, and so no WAL to read`,
        'choose a cluster with --source',
      );
    repositories.hasListed = true;

    const open = (backup: ListedBackup): Promise<MirroredBackup> =>
      MirroredBackup.open(repositories, backup, listed.holdersOf(backup));
    const carriedBy = async (backup: ListedBackup): Promise<CarriedWal> =>
      (await ClosingFiles.of(await open(backup))).carriedWal();
    const branch = await chooseHistory({
      history,
      target: readTarget({ timeline }),
      timeline,
      carriedBy,
      warn: job.warn,
    });
    const lineage = history.timelines.lineage(branch.lineage.timeline);
    const target = readTarget({ toTime: Number.isFinite(untilUs) ? formatTimestamp(untilUs) : undefined });
    const isOfOtherCopy = !branch.hasArchive && history.timelines.numbers([]).includes(lineage.timeline);
    const backups = backupsOf(branch).filter(({ cluster }) => lineage.includes(cluster));
    return new Stretches(job, { history, lineage, target, isOfOtherCopy, carriedBy }, backups, open, wanted);
  }

  private constructor(
    job: Job,
    search: PathSearch,
    backups: readonly ClusterBackup[],
    open: (backup: ListedBackup) => Promise<MirroredBackup>,
    wanted: Wanted,
  ) {
    this.#job = job;
    this.#search = search;
    this.#backups = backups;
    this.#open = open;
    this.#wanted = wanted;
  }

  /** Those that cover the time that was asked for, oldest first. It warns of each part that none covers, but the last. */
  async *covering(): AsyncGenerator<Stretch> {
    const { sinceUs, untilUs } = this.#wanted;
    const endsBefore = ({ cluster }: ClusterBackup): boolean => timestampOf(cluster.stopTime) < sinceUs;
    let last = await this.#newestOf(this.#backups.filter(endsBefore));
    if (last) yield last;
    for (const backup of this.#backups.filter((one) => !endsBefore(one))) {
      if (last && (parseLsn(backup.cluster.stopLsn) <= last.endLsn || last.endUs > untilUs)) continue;
      const beginUs = timestampOf(backup.cluster.stopTime);
      const next = await this.#from(backup);
      if (!next) continue;
      const begin = `${describeTimestamp(beginUs)}, when backup ${backup.id} ended`;
      this.#job.warn(
        last
          ? `nothing is listed between ${describeTimestamp(last.endUs)} and ${begin}: ${whyItEnds(last)}`
          : `nothing is listed before ${begin}: there is no earlier one to read from`,
      );
      if (beginUs > untilUs) return;
      last = next;
      yield last;
    }
    if (!last) {
      throw usageError(
        `no usable backup leads to timeline ${this.#search.lineage.timeline}`,
        '`direct-backup list` shows the backups and their timelines',
      );
    }
    if (last.walPath.gap && last.endUs <= untilUs)
      this.#job.warn(`nothing is listed after ${describeTimestamp(last.endUs)}: ${whyItEnds(last)}`);
    for (const name of this.#history.timelines.historiesMissingAbove(this.#search.lineage.timeline))
      this.#job.warn(`nothing of a later timeline is listed: the archive lacks ${name}`);
  }

  /** One that begins at an earlier backup and goes at least as far; null if there is none. */
  async before(stretch: Stretch): Promise<Stretch | null> {
    const earlier = await this.#newestOf(this.#backups.slice(0, this.#backups.indexOf(stretch.backup)));
    return earlier && earlier.endLsn >= stretch.endLsn ? earlier : null;
  }

  get #history(): ClusterHistory {
    return this.#search.history;
  }

  async #newestOf(backups: readonly ClusterBackup[]): Promise<Stretch | null> {
    for (const backup of backups.toReversed()) {
      const stretch = await this.#from(backup);
      if (stretch) return stretch;
    }
    return null;
  }

  /** Null, with a warning, for a backup that lacks its own WAL. */
  async #from(backup: ClusterBackup): Promise<Stretch | null> {
    const { untilUs } = this.#wanted;
    try {
      const { walPath } = await layPath(this.#search, backup, boundOf(this.#search, backup));
      let [segments, endUs] = [0, timestampOf(backup.cluster.stopTime)];
      for (const index of walPath.segments.keys()) {
        const { firstCommitUs, lastCommitUs, lastActivityUs, restorePoints } = await walPath.digest(index);
        const commitUs = firstCommitUs ?? (lastCommitUs === null ? [] : 0);
        if ([commitUs, restorePoints.map(({ timeUs }) => timeUs)].flat().some((timeUs) => timeUs <= untilUs))
          segments = index + 1;
        endUs = Math.max(endUs, lastActivityUs ?? 0);
      }
      const endLsn = await endOf(walPath);
      walPath.forgetContents();
      // An idle server logs no times, but a backup that ended on the path shows that it goes that far.
      for (const { cluster } of this.#backups)
        if (parseLsn(cluster.stopLsn) <= endLsn) endUs = Math.max(endUs, timestampOf(cluster.stopTime));
      return { backup, stored: await this.#open(backup), walPath, segments, endLsn, endUs };
    } catch (error) {
      if (!hasCode(error, ...WAL_FAULTS)) throw error;
      this.#job.warn(unusable(backup.id, error));
      return null;
    }
  }
}

/** A segment that was archived under its own name is finished, and need not be read for this. */
async function endOf(walPath: WalPath): Promise<bigint> {
  const last = walPath.segments.at(-1);
  const isFinished = last && !last.isCarried && !last.standIn && !walPath.gap;
  return isFinished ? last.startLsn + BigInt(walPath.backup.walSegmentSize) : (await walPath.last()).record.endLsn;
}

function whyItEnds({ walPath: { gap } }: Stretch): string {
  return `the archive lacks ${gap ? describeGap(gap) : 'the WAL of that time'}`;
}

function unusable(id: string, error: unknown): string {
  return `the backup ${id} cannot be used: ${messageOf(error)}`;
}
