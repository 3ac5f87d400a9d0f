import type { NamedSegment } from '../../archive/gaps.js';
import { Lineage } from '../../archive/lineage.js';
import { firstToCome } from '../../common/iterate.js';
import { laterLsn } from '../../postgres/wal/lsn.js';
import type { ArchivedTimes, Commits } from '../archived-times.js';
import type { HistoryBranch } from './branches.js';
import { type BackupEvidence, commitSeenBy, forkedApart, isSameDirectory } from './evidence.js';

/** What one branch has that another lacks, and when that was written. */
export class Divergence {
  readonly branch: HistoryBranch;
  readonly evidence: readonly BackupEvidence[];
  readonly #shared: readonly BackupEvidence[];
  readonly #other: HistoryBranch;
  readonly #times: ArchivedTimes;
  readonly #partingLsn: bigint;
  /** The last commit that the other's push saw in this one's directory, if the two ran side by side by then; else 0. */
  readonly #seenCommitUs: number;

  constructor(times: ArchivedTimes, branch: HistoryBranch, other: HistoryBranch) {
    const { lineage } = branch;
    this.branch = branch;
    this.#other = other;
    this.#times = times;
    this.evidence = onlyOn(branch, other);
    const own = new Set(this.evidence);
    this.#shared = branch.evidence.filter((one) => !own.has(one));
    this.#partingLsn =
      lineage.sharedUntil(other.lineage) ?? laterLsn(lineage.forkLsn, this.#shared.at(-1)?.stopLsn ?? 0n);
    const observer = other.evidence.at(-1);
    const last = branch.evidence.findLast((one) => one.isWriter && one.lineage.timeline === lineage.timeline);
    const seenUs =
      observer && last && !times.history.timelines.forgotten.has(lineage.timeline) ? commitSeenBy(observer, last) : 0;
    const sinceUs = lineage.timeline < other.lineage.timeline ? observer?.forkedUs : observer?.startedUs;
    this.#seenCommitUs = seenUs > (sinceUs ?? Infinity) ? seenUs : 0;
  }

  async isEmpty(): Promise<boolean> {
    return this.evidence.length === 0 && this.#seenCommitUs === 0 && !(await firstToCome(this.#segments()));
  }

  /** Those of its timelines on which it has something of its own, in order. */
  async timelines(): Promise<number[]> {
    const own = this.evidence.map(({ lineage }) => lineage.timeline);
    for (const timeline of this.#times.history.timelines.listing.timelines)
      if (await firstToCome(this.#segments(timeline))) own.push(timeline);
    return [...new Set(own)].sort((a, b) => a - b);
  }

  /** A time by which it was on a timeline: 0 where it merely went on, and infinite where nothing shows it. */
  async bornUs(timeline = this.branch.lineage.timeline): Promise<number> {
    const { lineage, hasArchive } = this.branch;
    if (this.#other.lineage.endOf(timeline) === undefined) {
      const seen = this.evidence.filter((one) => one.lineage.timeline === timeline);
      const archivedUs = hasArchive || timeline !== lineage.timeline ? await this.#times.birthOf(timeline) : Infinity;
      // A standby's data can be older than its timeline.
      const times = seen.map(({ forkedUs, atUs, isWriter }) => forkedUs ?? (isWriter ? atUs : Infinity));
      return times.reduce((a, b) => Math.min(a, b), archivedUs);
    }
    if (timeline !== lineage.timeline) return 0;

    const [first] = this.evidence;
    const isLower = lineage.timeline < this.#other.lineage.timeline;
    if (hasArchive) return isLower || lineage.timeline === 1 ? 0 : this.#times.birthOf(lineage.timeline);
    if (!first) return 0;
    const [rival] = onlyOn(this.#other, this.branch);
    // One directory can have both, if it was put back to a snapshot.
    const isRolledBack = !isLower && rival !== undefined && isSameDirectory(first, rival);
    const hasStayed = this.#shared.some((one) => isSameDirectory(one, first));
    if (!isRolledBack && (hasStayed || (isLower && first.madeUs === null))) return 0;
    const forkedUs = rival && forkedApart(first, rival) ? first.forkedUs : null;
    const madeUs = isRolledBack ? null : first.madeUs;
    const runUs = first.startedUs ?? first.atUs;
    return Math.min(forkedUs ?? Infinity, madeUs ?? runUs);
  }

  /** On its last timeline; infinite if it has no commit there. That of a backup is taken to be at the backup's end. */
  async firstCommitUs(): Promise<number> {
    const { timeline } = this.branch.lineage;
    const commits =
      (await this.#times.firstCommitsIn(this.#segments(timeline), this.#partingLsn)) ?? (await this.#streamedCommits());
    const written = await this.#firstWritten(this.#evidenceOn(timeline));
    return Math.min(commits?.firstUs ?? Infinity, written?.atUs ?? Infinity);
  }

  /** Whether pieces that are not archived lie at the end of its timeline. This reads nothing. */
  get mayHaveStreamed(): boolean {
    const { lineage, hasArchive } = this.branch;
    return hasArchive && (this.#times.history.timelines.streamed?.lastOn(lineage.timeline).length ?? 0) > 0;
  }

  /** The last commit in those; 0 if there is none. */
  async lastStreamedUs(): Promise<number> {
    return (await this.#streamedCommits())?.lastUs ?? 0;
  }

  async hasCommit(): Promise<boolean> {
    return (await this.lastCommitUs()) > 0 || (await this.lastStreamedUs()) > 0;
  }

  /** On one of its timelines, or on any; 0 if it has no commit there. What is only streamed does not count. */
  async lastCommitUs(timeline?: number): Promise<number> {
    const commits = await this.#times.firstCommitsIn(this.#segments(timeline, 'backwards'), this.#partingLsn);
    const written = await this.#firstWritten(this.#evidenceOn(timeline).reverse());
    return Math.max(commits?.lastUs ?? 0, written?.atUs ?? 0, timeline === undefined ? this.#seenCommitUs : 0);
  }

  /** When its WAL last shows a commit or a checkpoint. */
  async lastArchivedUs(): Promise<number> {
    const last = await firstToCome(this.#segments(undefined, 'backwards'));
    return last ? this.#times.lastActivityIn(last) : 0;
  }

  /** When its primary was last backed up while it ran. */
  get lastSeenUs(): number {
    return this.evidence.findLast(({ backup }) => backup.cluster.role === 'primary')?.atUs ?? 0;
  }

  /** On one of its timelines, or on any. */
  #segments(only?: number, direction?: 'backwards'): AsyncIterable<NamedSegment> {
    const { lineage, hasArchive } = this.branch;
    const isOn = (timeline: number): boolean =>
      (hasArchive || timeline !== lineage.timeline) && (only ?? timeline) === timeline;
    return this.#times.segments({ lineage, fromLsn: this.#partingLsn, isOn }, direction);
  }

  async #streamedCommits(): Promise<Commits | null> {
    return this.mayHaveStreamed ? this.#times.streamedCommits(this.branch.lineage.timeline, this.#partingLsn) : null;
  }

  #evidenceOn(timeline: number | undefined): BackupEvidence[] {
    return this.evidence.filter(({ lineage }) => (timeline ?? lineage.timeline) === lineage.timeline);
  }

  /** The first of these that holds a commit which neither the backup before it nor the archive has. */
  async #firstWritten(evidence: readonly BackupEvidence[]): Promise<BackupEvidence | undefined> {
    for (const one of evidence) if (!(one.isWriter && one.isArchived) && (await this.#holdsNewCommit(one))) return one;
    return undefined;
  }

  async #holdsNewCommit(one: BackupEvidence): Promise<boolean> {
    const { lineage, evidence, hasArchive } = this.branch;
    const before = evidence.findLast(
      (other) => other !== one && other.stopLsn <= one.startLsn && other.atUs <= one.atUs,
    );
    if (before?.stopLsn === one.stopLsn) return false;
    // A standby's pg_control lags behind its data.
    if (!one.isWriter || one.nextXid === null) return true;
    if (one.nextXid <= (before?.nextXid ?? 0n)) return false;
    const ancestors = lineage.ancestorsOf(lineage.timeline);
    const parent = ancestors.pop();
    const archived = hasArchive ? lineage : parent && new Lineage(parent.timeline, ancestors);
    if (!archived) return true;
    const [fromLsn, untilLsn] = [before?.startLsn ?? 0n, hasArchive ? one.startLsn : lineage.forkLsn];
    const segments = this.#times.segments({ lineage: archived, fromLsn, untilLsn }, 'backwards');
    const lastXid = (await this.#times.firstCommitsIn(segments, 0n, untilLsn))?.lastXid;
    return !lastXid || BigInt.asIntN(32, one.nextXid - BigInt(lastXid)) > 1n;
  }
}

function onlyOn(branch: HistoryBranch, other: HistoryBranch): BackupEvidence[] {
  const shared = new Set(other.evidence);
  return branch.evidence.filter((one) => !shared.has(one));
}
