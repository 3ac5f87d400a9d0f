import { BackupError } from '../errors.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import type { ControlFile } from '../postgres/control-file.js';
import { formatLsn, parseLsn } from '../postgres/lsn.js';
import { type WalkedSegment, type WalRecord, WalRecordList, walkSegment } from '../postgres/wal-record-list.js';
import { joinSummaries, summarizeSegment, type WalSummary } from '../postgres/wal-scan.js';
import { joins } from '../postgres/wal-seam.js';
import { parseSegmentName } from '../postgres/wal-segment.js';
import type { Gap } from '../wal/gaps.js';
import type { Lineage } from '../wal/lineage.js';
import { cutToRoute, type Route, type RouteSegment, type Timelines } from '../wal/timelines.js';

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

/** One segment's worth of a way. */
export interface Leg extends RouteSegment {
  /** It comes from the backup. Otherwise it comes from the archive. */
  readonly isCarried: boolean;
}

/** A record, and the leg in which it ends. */
export interface Place {
  readonly record: WalRecord;
  readonly leg: number;
}

interface Parts {
  readonly timelines: Timelines;
  readonly backup: ClusterInfo;
  readonly carried: CarriedWal;
  readonly lineage: Lineage;
}

/** All the WAL that replay from one backup can go through, from the backup's start, wherever each segment is kept. */
export class Way {
  readonly backup: ClusterInfo;
  readonly carried: CarriedWal;
  readonly lineage: Lineage;
  readonly legs: Leg[] = [];
  /** What ends it, if WAL went on. */
  gap: Gap | null;
  readonly #timelines: Timelines;
  readonly #own = new Map<Leg, Promise<WalSummary>>();
  readonly #joined: WalSummary[] = [];
  readonly #walked = new Map<Leg, Promise<WalkedSegment>>();

  /** `route` is what the archive adds to the backup's own WAL. */
  static async of(parts: Parts, route: Pick<Route, 'segments' | 'gap'>): Promise<Way> {
    const way = new Way(parts, route.gap);
    await way.#lay(route.segments);
    return way;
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

  /** Of the records that end in a leg. */
  async summary(leg: number): Promise<WalSummary> {
    for (const next of this.legs.slice(this.#joined.length, leg + 1))
      this.#joined.push(joinSummaries(this.#joined.at(-1) ?? null, await this.#ownSummary(next)));
    return this.#joined[leg] as WalSummary;
  }

  /** A buffer of the caller's own. */
  async content(leg: Leg): Promise<Buffer> {
    return leg.isCarried ? cutToRoute(await this.carried.read(leg.name), leg) : this.#timelines.contentOf(leg);
  }

  walked(leg: number): Promise<WalkedSegment> {
    return this.#walk(this.legs[leg] as Leg);
  }

  /** Lets go of the segments that were read for planning. */
  forgetContents(): void {
    this.#walked.clear();
  }

  #walk(leg: Leg): Promise<WalkedSegment> {
    const walked = this.#walked.get(leg) ?? this.content(leg).then((content) => walkSegment(content, leg.startLsn));
    this.#walked.delete(leg);
    for (const oldest of this.#walked.keys())
      if ((this.#walked.size + 1) * this.backup.walSegmentSize > WALKED_BYTES_KEPT) this.#walked.delete(oldest);
    this.#walked.set(leg, walked);
    return walked;
  }

  /** Those that end in a leg. */
  async records(leg: number): Promise<WalRecordList> {
    return WalRecordList.of(await this.walked(leg), async (distance) =>
      distance > leg ? null : this.walked(leg - distance),
    );
  }

  /** The first record that begins at or after `lsn`. */
  recordFrom(lsn: bigint): Promise<Place | null> {
    return this.#first(lsn, (record) => record.lsn >= lsn);
  }

  /** The last record that replay must apply for the backup to be consistent. */
  async backupEnd(): Promise<Place> {
    const { role, stopLsn } = this.backup;
    // That of a stopped cluster can be where its last record begins.
    const lsn =
      parseLsn(stopLsn) + BigInt(role === 'stopped' && this.carried.control.checkpointLsn === parseLsn(stopLsn));
    const place = await this.#first(lsn - 1n, ({ endLsn }) => endLsn >= lsn);
    if (place) return place;
    throw new BackupError('WAL_INVALID', `the backup's own WAL breaks off before its end, ${formatLsn(lsn)}`, {
      hint: 'choose another backup with --backup',
    });
  }

  async last(): Promise<Place> {
    for (let leg = this.legs.length - 1; leg >= 0; leg--)
      for (const record of (await this.records(leg)).backwards()) return { record, leg };
    return this.backupEnd();
  }

  /** The records before a place, the nearest first, as far back as the backup's start. */
  async *before({ record: { lsn }, leg: from }: Place): AsyncGenerator<Place> {
    const startLsn = parseLsn(this.backup.startLsn);
    for (let leg = from; leg >= 0; leg--) {
      for (const record of (await this.records(leg)).backwards())
        if (record.lsn < lsn && record.lsn >= startLsn) yield { record, leg };
    }
  }

  /** `nearLsn` lies in the leg in which the record ends, or in an earlier one. */
  async #first(nearLsn: bigint, isAtOrPast: (record: WalRecord) => boolean): Promise<Place | null> {
    const from = Number((nearLsn - (this.legs[0]?.startLsn ?? 0n)) / BigInt(this.backup.walSegmentSize));
    for (let leg = Math.max(from, 0); leg < this.legs.length; leg++) {
      const record = (await this.records(leg)).first(isAtOrPast);
      if (record) return { record, leg };
    }
    return null;
  }

  async #lay(route: readonly RouteSegment[]): Promise<void> {
    const { backup } = this;
    const [startLsn, stopLsn, size] = [
      parseLsn(backup.startLsn),
      parseLsn(backup.stopLsn),
      BigInt(backup.walSegmentSize),
    ];
    const byPosition = (segments: readonly RouteSegment[], isCarried: boolean): Map<bigint, Leg> =>
      new Map(segments.map((segment) => [segment.startLsn, { ...segment, isCarried }]));
    const later = byPosition(route, false);
    const needed = byPosition(this.#withinLineage(this.#timelines.neededBy(backup)), false);
    const carried = byPosition(this.#withinLineage(this.#carriedSegments()), true);
    for (let lsn = startLsn - (startLsn % size); ; lsn += size) {
      const leg = await this.#longer(later.get(lsn), carried.get(lsn) ?? needed.get(lsn));
      const previous = this.legs.at(-1);
      if (!leg) return;
      // The archive has judged its own segments.
      if (previous && lsn >= stopLsn && (leg.isCarried || previous.isCarried) && !(await this.#joins(previous, leg))) {
        if (!leg.isCarried) this.gap = { first: leg, last: leg, cause: 'diverged' };
        return;
      }
      this.legs.push(leg);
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

  async #longer(archived: Leg | undefined, own: Leg | undefined): Promise<Leg | undefined> {
    if (!archived || !own?.isCarried) return archived ?? own;
    const { seam, lastRecordLsn } = await this.#ownSummary(archived);
    if (!archived.standIn && (seam?.end ?? 'whole') === 'whole') return archived;
    return parseLsn((await this.#ownSummary(own)).lastRecordLsn ?? '0/0') > parseLsn(lastRecordLsn ?? '0/0')
      ? own
      : archived;
  }

  async #joins(previous: Leg, next: Leg): Promise<boolean> {
    const [{ seam: before }, { seam: after }] = await Promise.all([this.#ownSummary(previous), this.#ownSummary(next)]);
    return !before || !after || (before.end === 'whole' && joins(before, after));
  }

  #ownSummary(leg: Leg): Promise<WalSummary> {
    const options = { version: this.backup.version, startLsn: leg.startLsn, listsAll: true };
    const summary =
      this.#own.get(leg) ??
      (leg.isCarried
        ? this.#walk(leg).then(({ content }) => summarizeSegment(content, options))
        : this.#timelines.summaryOf(leg, this.backup));
    this.#own.set(leg, summary);
    return summary;
  }
}
