import type { Gap } from '../archive/gaps.js';
import type { Lineage } from '../archive/lineage.js';
import { cutToRoute, type Route, type RouteSegment, type Timelines } from '../archive/timelines.js';
import { BackupError } from '../common/errors.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import type { ControlFile } from '../postgres/control-file.js';
import { digestSegment, joinDigests, type SegmentDigest } from '../postgres/wal/digest.js';
import { formatLsn, parseLsn } from '../postgres/wal/lsn.js';
import { type WalkedSegment, type WalRecord, WalRecordList, walkSegment } from '../postgres/wal/record-list.js';
import { joins } from '../postgres/wal/seam.js';
import { parseSegmentName } from '../postgres/wal/segment.js';

const WALKED_BYTES_KEPT = 32 * 2 ** 20;

/** What a backup holds of the cluster's WAL. */
export interface CarriedWal {
  readonly control: ControlFile;
  /** The files of its pg_wal. */
  readonly names: readonly string[];
  read(name: string): Promise<Buffer>;
  /** When the server wrote it. */
  modifiedUs(name: string): number;
}

/** One segment's worth of a path. */
export interface PathSegment extends RouteSegment {
  /** It comes from the backup. Otherwise it comes from the archive. */
  readonly isCarried: boolean;
}

/** An archived segment's object, with its size and the hash of its content. */
export interface StoredSegment {
  readonly object: string;
  readonly bytes: number;
  readonly hash: string;
}

/** A record, and the index of the path's segment in which it ends. */
export interface PathRecord {
  readonly record: WalRecord;
  readonly index: number;
}

interface Parts {
  readonly timelines: Timelines;
  readonly backup: ClusterInfo;
  readonly carried: CarriedWal;
  readonly lineage: Lineage;
}

/** All the WAL that replay from one backup can go through, from the backup's start, wherever each segment is kept. */
export class WalPath {
  readonly backup: ClusterInfo;
  readonly carried: CarriedWal;
  readonly lineage: Lineage;
  readonly segments: PathSegment[] = [];
  /** What ends it, if WAL went on. */
  gap: Gap | null;
  readonly #timelines: Timelines;
  readonly #own = new Map<PathSegment, Promise<SegmentDigest>>();
  readonly #joined: SegmentDigest[] = [];
  readonly #walked = new Map<PathSegment, Promise<WalkedSegment>>();

  /** `route` is what the archive adds to the backup's own WAL. */
  static async of(parts: Parts, route: Pick<Route, 'segments' | 'gap'>): Promise<WalPath> {
    const walPath = new WalPath(parts, route.gap);
    await walPath.#lay(route.segments);
    return walPath;
  }

  private constructor({ timelines, backup, carried, lineage }: Parts, gap: Gap | null) {
    this.backup = backup;
    this.carried = carried;
    this.lineage = lineage;
    this.gap = gap;
    this.#timelines = timelines;
  }

  /** Whether the backup is of a standby, running or stopped. */
  get isOfStandby(): boolean {
    return this.backup.role === 'standby' || this.carried.control.state === 'shut down in recovery';
  }

  /** Of the records that end in a segment. */
  async digest(index: number): Promise<SegmentDigest> {
    for (const next of this.segments.slice(this.#joined.length, index + 1))
      this.#joined.push(joinDigests(this.#joined.at(-1) ?? null, await this.#ownDigest(next)));
    return this.#joined[index] as SegmentDigest;
  }

  /** A buffer of the caller's own. */
  async content(segment: PathSegment): Promise<Buffer> {
    return segment.isCarried
      ? cutToRoute(await this.carried.read(segment.name), segment)
      : this.#timelines.contentOf(segment);
  }

  /** For a worker that is to read it. Null unless its `content` is that of an archived file as it is. */
  async storedAs({ name, isCarried, standIn }: PathSegment): Promise<StoredSegment | null> {
    const { findings, listing } = this.#timelines;
    const file = !isCarried && !standIn && listing.fileIfListed(name);
    return file
      ? { object: findings.archive.objectOf(name), bytes: file.bytes, hash: (await findings.info(name)).hash }
      : null;
  }

  walked(index: number): Promise<WalkedSegment> {
    return this.#walk(this.segments[index] as PathSegment);
  }

  /** Lets go of the segments that were read for planning. */
  forgetContents(): void {
    this.#walked.clear();
  }

  #walk(segment: PathSegment): Promise<WalkedSegment> {
    const walked =
      this.#walked.get(segment) ?? this.content(segment).then((content) => walkSegment(content, segment.startLsn));
    this.#walked.delete(segment);
    for (const oldest of this.#walked.keys())
      if ((this.#walked.size + 1) * this.backup.walSegmentSize > WALKED_BYTES_KEPT) this.#walked.delete(oldest);
    this.#walked.set(segment, walked);
    return walked;
  }

  /** Those that end in a segment. */
  async records(index: number): Promise<WalRecordList> {
    return WalRecordList.of(await this.walked(index), async (distance) =>
      distance > index ? null : this.walked(index - distance),
    );
  }

  /** The first record that begins at or after `lsn`. */
  recordFrom(lsn: bigint): Promise<PathRecord | null> {
    return this.#first(lsn, (record) => record.lsn >= lsn);
  }

  /** The last record that replay must apply for the backup to be consistent. */
  async backupEnd(): Promise<PathRecord> {
    const { role, stopLsn } = this.backup;
    // That of a stopped cluster can be where its last record begins.
    const lsn =
      parseLsn(stopLsn) + BigInt(role === 'stopped' && this.carried.control.checkpointLsn === parseLsn(stopLsn));
    const found = await this.#first(lsn - 1n, ({ endLsn }) => endLsn >= lsn);
    if (found) return found;
    throw new BackupError('WAL_INVALID', `the backup's own WAL breaks off before its end, ${formatLsn(lsn)}`, {
      hint: 'choose another backup with --backup',
    });
  }

  async last(): Promise<PathRecord> {
    for (let index = this.segments.length - 1; index >= 0; index--)
      for (const record of (await this.records(index)).backwards()) return { record, index };
    return this.backupEnd();
  }

  /** The records before one, the nearest first, as far back as the backup's start. */
  async *before({ record: { lsn }, index: from }: PathRecord): AsyncGenerator<PathRecord> {
    const startLsn = parseLsn(this.backup.startLsn);
    for (let index = from; index >= 0; index--) {
      for (const record of (await this.records(index)).backwards())
        if (record.lsn < lsn && record.lsn >= startLsn) yield { record, index };
    }
  }

  /** `nearLsn` lies in the segment in which the record ends, or in an earlier one. */
  async #first(nearLsn: bigint, isAtOrPast: (record: WalRecord) => boolean): Promise<PathRecord | null> {
    const from = Number((nearLsn - (this.segments[0]?.startLsn ?? 0n)) / BigInt(this.backup.walSegmentSize));
    for (let index = Math.max(from, 0); index < this.segments.length; index++) {
      const record = (await this.records(index)).first(isAtOrPast);
      if (record) return { record, index };
    }
    return null;
  }

  async #lay(route: readonly RouteSegment[]): Promise<void> {
    const { backup } = this;
    const [startLsn, stopLsn] = [parseLsn(backup.startLsn), parseLsn(backup.stopLsn)];
    const size = BigInt(backup.walSegmentSize);
    const byPosition = (segments: readonly RouteSegment[], isCarried: boolean): Map<bigint, PathSegment> =>
      new Map(segments.map((segment) => [segment.startLsn, { ...segment, isCarried }]));
    const later = byPosition(route, false);
    const needed = byPosition(this.#withinLineage(this.#timelines.neededBy(backup)), false);
    const carried = byPosition(this.#withinLineage(this.#carriedSegments()), true);
    for (let lsn = startLsn - (startLsn % size); ; lsn += size) {
      const segment = await this.#longer(later.get(lsn), carried.get(lsn) ?? needed.get(lsn));
      const previous = this.segments.at(-1);
      if (!segment) return;
      // The archive has judged its own segments.
      const needsCheck = previous && lsn >= stopLsn && (segment.isCarried || previous.isCarried);
      if (needsCheck && !(await this.#joins(previous, segment))) {
        if (!segment.isCarried) this.gap = { first: segment, last: segment, cause: 'diverged' };
        return;
      }
      this.segments.push(segment);
    }
  }

  /** Lower timelines first. */
  #carriedSegments(): RouteSegment[] {
    return this.carried.names.toSorted().flatMap((name) => {
      const segment = parseSegmentName(name, this.backup.walSegmentSize);
      return segment && segment.timeline <= this.backup.timeline ? [{ ...segment, name }] : [];
    });
  }

  /** The backup's own WAL may go on past the point at which its timeline was left. */
  #withinLineage(segments: readonly RouteSegment[]): RouteSegment[] {
    return segments.flatMap((segment) => {
      const untilLsn = this.lineage.endOf(segment.timeline);
      if (!untilLsn || untilLsn >= segment.startLsn + BigInt(this.backup.walSegmentSize)) return segment;
      return untilLsn > segment.startLsn ? { ...segment, standIn: { untilLsn } } : [];
    });
  }

  async #longer(archived: PathSegment | undefined, own: PathSegment | undefined): Promise<PathSegment | undefined> {
    if (!archived || !own?.isCarried) return archived ?? own;
    const { seam, lastRecordLsn } = await this.#ownDigest(archived);
    if (!archived.standIn && (seam?.end ?? 'whole') === 'whole') return archived;
    const lead = parseLsn((await this.#ownDigest(own)).lastRecordLsn ?? '0/0') - parseLsn(lastRecordLsn ?? '0/0');
    // Pieces can end within a record that runs on into the backup's next segment.
    return lead > 0n || (lead === 0n && archived.isStreamed) ? own : archived;
  }

  async #joins(previous: PathSegment, next: PathSegment): Promise<boolean> {
    const [{ seam: before }, { seam: after }] = await Promise.all([this.#ownDigest(previous), this.#ownDigest(next)]);
    return !before || !after || (before.end === 'whole' && joins(before, after));
  }

  #ownDigest(segment: PathSegment): Promise<SegmentDigest> {
    const options = { version: this.backup.version, startLsn: segment.startLsn, listsAll: true };
    const digest =
      this.#own.get(segment) ??
      (segment.isCarried
        ? this.#walk(segment).then(({ content }) => digestSegment(content, options))
        : this.#timelines.digestOf(segment, this.backup));
    this.#own.set(segment, digest);
    return digest;
  }
}
