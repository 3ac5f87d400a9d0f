// When the WAL in the archive was written.

import type { ClusterBackup, ClusterHistory } from '../archive/cluster-history.js';
import type { NamedSegment } from '../archive/gaps.js';
import { type Stretch, walkSegments } from '../archive/segments.js';
import { timestampOf } from '../common/time.js';
import { CONTROL_TIME_RESOLUTION_MS } from '../postgres/control-file.js';
import { type WalRecord, WalRecordList, walkSegment } from '../postgres/wal/record-list.js';
import { historyName } from '../postgres/wal/timeline-history.js';
import { onlyDamage } from '../repository/format/damage.js';

/** The commits and aborts in some WAL. */
export interface Commits {
  readonly firstUs: number;
  readonly lastUs: number;
  /** Null where that is not known. */
  readonly lastXid: number | null;
}

/** It reads the start of a segment, and the whole only of one in which a timeline forks. */
export class ArchivedTimes {
  readonly history: ClusterHistory;
  readonly #cluster: ClusterBackup['cluster'];
  readonly #births = new Map<number, Promise<number>>();

  constructor(history: ClusterHistory) {
    this.history = history;
    this.#cluster = (history.backups.at(-1) as ClusterBackup).cluster;
  }

  segments(stretch: Omit<Stretch, 'segmentBytes'>, direction?: 'backwards'): AsyncGenerator<NamedSegment> {
    const { listing } = this.history.timelines;
    return walkSegments(listing, { ...stretch, segmentBytes: this.#cluster.walSegmentSize }, direction);
  }

  /** Those at the end of a timeline that are not archived, and have WAL from `fromLsn` on; in order. */
  async streamed(timeline: number, fromLsn: bigint): Promise<NamedSegment[]> {
    const { timelines } = this.history;
    const size = BigInt(this.#cluster.walSegmentSize);
    const last = timelines.streamed?.lastOn(timeline).filter(({ startLsn }) => startLsn + size > fromLsn);
    return timelines.examineStreamed(last ?? []);
  }

  /** The commits in them. */
  async streamedCommits(timeline: number, fromLsn: bigint): Promise<Commits | null> {
    const found: Commits[] = [];
    for (const segment of await this.streamed(timeline, fromLsn)) {
      const commits = await this.#commitsIn(segment, fromLsn).catch((error: unknown) => void onlyDamage(error));
      if (commits) found.push(commits);
    }
    const [first, last] = [found[0], found.at(-1)];
    return first && last ? { ...last, firstUs: first.firstUs } : null;
  }

  /** A time by which an archived timeline existed. Infinite where the archive shows none. */
  birthOf(timeline: number): Promise<number> {
    const birth = this.#births.get(timeline) ?? this.#findBirth(timeline);
    this.#births.set(timeline, birth);
    return birth;
  }

  /** Those in the first of `segments` that has any between these positions. */
  async firstCommitsIn(
    segments: AsyncIterable<NamedSegment>,
    fromLsn: bigint,
    untilLsn?: bigint,
  ): Promise<Commits | null> {
    for await (const segment of this.history.timelines.findings.readingAhead(segments)) {
      const commits = await this.#commitsIn(segment, fromLsn, untilLsn).catch((error: unknown) => {
        onlyDamage(error);
        const storedUs = this.#storedUs(segment);
        return { firstUs: storedUs, lastUs: storedUs, lastXid: null };
      });
      if (commits) return commits;
    }
    return null;
  }

  /** The time of the last record in a segment that has one. */
  async lastActivityIn(segment: NamedSegment): Promise<number> {
    const info = await this.history.timelines.findings.infoIfSound(segment.name);
    return info?.summary ? (info.summary.lastActivityUs ?? 0) : this.#storedUs(segment);
  }

  async #commitsIn(segment: NamedSegment, fromLsn: bigint, untilLsn?: bigint): Promise<Commits | null> {
    const { version, walSegmentSize } = this.#cluster;
    const { firstCommitUs, lastCommitUs, xids } = await this.history.timelines.digestOf(segment, this.#cluster);
    if (lastCommitUs === null) return null;
    const endLsn = segment.startLsn + BigInt(walSegmentSize);
    if (fromLsn <= segment.startLsn && endLsn <= (untilLsn ?? endLsn))
      return { firstUs: firstCommitUs ?? lastCommitUs, lastUs: lastCommitUs, lastXid: xids?.max ?? null };
    let [firstUs, lastUs, lastXid] = [Infinity, 0, 0];
    for (const record of await this.#recordsOf(segment)) {
      const event = record.lsn >= fromLsn && record.lsn < (untilLsn ?? endLsn) ? record.event(version) : null;
      if (event?.kind !== 'transaction-end') continue;
      [firstUs, lastUs] = [Math.min(firstUs, event.timeUs), Math.max(lastUs, event.timeUs)];
      lastXid = Math.max(lastXid, event.xid || 0);
    }
    return lastUs > 0 ? { firstUs, lastUs, lastXid } : null;
  }

  async #findBirth(timeline: number): Promise<number> {
    const { timelines } = this.history;
    const name = historyName(timeline);
    const archivedAt = timelines.has(name) ? (await timelines.findings.infoIfSound(name))?.archivedAt : undefined;
    const bornUs = archivedAt ? timestampOf(archivedAt) : Infinity;
    const lineage = timelines.lineage(timeline);
    const later = this.segments({ lineage, fromLsn: lineage.forkLsn, isOn: (one) => one === timeline });
    const first: NamedSegment | undefined =
      (await later.next()).value ?? (await this.streamed(timeline, lineage.forkLsn))[0];
    const records = first && (await this.#recordsOf(first).catch((error: unknown) => void onlyDamage(error)));
    let earliestUs = bornUs;
    for (const record of records ?? []) {
      const event = record.lsn >= lineage.forkLsn && record.event(this.#cluster.version);
      if (!event || !('timeUs' in event)) continue;
      if (event.kind !== 'checkpoint') return Math.min(earliestUs, event.timeUs);
      earliestUs = Math.min(earliestUs, event.timeUs + CONTROL_TIME_RESOLUTION_MS * 1000);
    }
    return Math.min(earliestUs, (await this.firstCommitsIn(later, 0n))?.firstUs ?? Infinity);
  }

  async #recordsOf(segment: NamedSegment): Promise<Iterable<WalRecord>> {
    const content = await this.history.timelines.contentOf(segment);
    return (await WalRecordList.of(walkSegment(content, segment.startLsn), async () => null)).forwards();
  }

  #storedUs({ name }: NamedSegment): number {
    return (this.history.timelines.listing.file(name)?.modifiedAt.getTime() ?? 0) * 1000;
  }
}
