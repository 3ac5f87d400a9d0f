import { laterLsn } from '../postgres/lsn.js';
import type { NamedSegment } from '../wal/gaps.js';
import { Lineage } from '../wal/lineage.js';
import type { ArchivedTimes } from './archived-times.js';
import type { Line } from './lines.js';
import { commitSeenBy, forkedApart, isSameDirectory, type Sighting } from './sighting.js';

/** What one line has that another lacks, and when that was written. */
export class Side {
  readonly line: Line;
  readonly sightings: readonly Sighting[];
  readonly #segments: readonly NamedSegment[];
  readonly #shared: readonly Sighting[];
  readonly #other: Line;
  readonly #times: ArchivedTimes;
  readonly #partingLsn: bigint;
  /** The last commit that the other's push saw in this one's directory, if the two ran side by side by then; else 0. */
  readonly #seenCommitUs: number;

  constructor(times: ArchivedTimes, line: Line, other: Line) {
    const { lineage, hasArchive } = line;
    this.line = line;
    this.#other = other;
    this.#times = times;
    this.sightings = onlyOn(line, other);
    const own = new Set(this.sightings);
    this.#shared = line.sightings.filter((one) => !own.has(one));
    this.#partingLsn =
      lineage.sharedUntil(other.lineage) ?? laterLsn(lineage.forkLsn, this.#shared.at(-1)?.stopLsn ?? 0n);
    const witness = other.sightings.at(-1);
    const last = line.sightings.findLast((one) => one.isWriter && one.lineage.timeline === lineage.timeline);
    const seenUs =
      witness && last && !times.history.timelines.forgotten.has(lineage.timeline) ? commitSeenBy(witness, last) : 0;
    const sinceUs = lineage.timeline < other.lineage.timeline ? witness?.forkedUs : witness?.startedUs;
    this.#seenCommitUs = seenUs > (sinceUs ?? Infinity) ? seenUs : 0;
    this.#segments = times
      .segments(lineage, this.#partingLsn)
      .filter(({ timeline }) => hasArchive || timeline !== lineage.timeline);
  }

  get isEmpty(): boolean {
    return this.sightings.length === 0 && this.#segments.length === 0 && this.#seenCommitUs === 0;
  }

  /** Those of its timelines on which it has something of its own, in order. */
  get timelines(): number[] {
    const own = [...this.#segments, ...this.sightings.map(({ lineage }) => lineage)].map(({ timeline }) => timeline);
    return [...new Set(own)].sort((a, b) => a - b);
  }

  /** A moment by which it was on a timeline: 0 where it merely went on, and infinite where nothing shows it. */
  async bornUs(timeline = this.line.lineage.timeline): Promise<number> {
    const { lineage, hasArchive } = this.line;
    if (this.#other.lineage.endOf(timeline) === undefined) {
      const seen = this.sightings.filter((one) => one.lineage.timeline === timeline);
      const archivedUs = hasArchive || timeline !== lineage.timeline ? await this.#times.birthOf(timeline) : Infinity;
      // A standby's data can be older than its timeline.
      const times = seen.map(({ forkedUs, atUs, isWriter }) => forkedUs ?? (isWriter ? atUs : Infinity));
      return times.reduce((a, b) => Math.min(a, b), archivedUs);
    }
    if (timeline !== lineage.timeline) return 0;

    const [first] = this.sightings;
    const isLower = lineage.timeline < this.#other.lineage.timeline;
    if (hasArchive) return isLower || lineage.timeline === 1 ? 0 : this.#times.birthOf(lineage.timeline);
    if (!first) return 0;
    const [rival] = onlyOn(this.#other, this.line);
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
    const { segments, sightings } = this.#on(this.line.lineage.timeline);
    const commits = await this.#times.firstCommitsIn(segments, this.#partingLsn);
    return Math.min(commits?.firstUs ?? Infinity, (await this.#firstWritten(sightings))?.atUs ?? Infinity);
  }

  /** On one of its timelines, or on any; 0 if it has no commit there. */
  async lastCommitUs(timeline?: number): Promise<number> {
    const { segments, sightings } = this.#on(timeline);
    const commits = await this.#times.firstCommitsIn(segments.reverse(), this.#partingLsn);
    const written = await this.#firstWritten(sightings.reverse());
    return Math.max(commits?.lastUs ?? 0, written?.atUs ?? 0, timeline === undefined ? this.#seenCommitUs : 0);
  }

  /** When its WAL last shows a commit or a checkpoint. */
  async lastArchivedUs(): Promise<number> {
    const last = this.#segments.at(-1);
    return last ? this.#times.lastActivityIn(last) : 0;
  }

  /** When its primary was last backed up while it ran. */
  get lastSeenUs(): number {
    return this.sightings.findLast(({ backup }) => backup.cluster.role === 'primary')?.atUs ?? 0;
  }

  #on(timeline: number | undefined): { segments: NamedSegment[]; sightings: Sighting[] } {
    return {
      segments: this.#segments.filter((one) => (timeline ?? one.timeline) === one.timeline),
      sightings: this.sightings.filter(({ lineage }) => (timeline ?? lineage.timeline) === lineage.timeline),
    };
  }

  /** The first of these that holds a commit which neither the backup before it nor the archive has. */
  async #firstWritten(sightings: readonly Sighting[]): Promise<Sighting | undefined> {
    for (const one of sightings) if (!(one.isWriter && one.isArchived) && (await this.#holdsNews(one))) return one;
    return undefined;
  }

  async #holdsNews(one: Sighting): Promise<boolean> {
    const { lineage, sightings, hasArchive } = this.line;
    const before = sightings.findLast(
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
    const segments = this.#times.segments(archived, fromLsn, untilLsn).reverse();
    const lastXid = (await this.#times.firstCommitsIn(segments, 0n, untilLsn))?.lastXid;
    return !lastXid || BigInt.asIntN(32, one.nextXid - BigInt(lastXid)) > 1n;
  }
}

function onlyOn(line: Line, other: Line): Sighting[] {
  const shared = new Set(other.sightings);
  return line.sightings.filter((one) => !shared.has(one));
}
