import pLimit from 'p-limit';
import { hasCode, messageOf } from '../common/errors.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { digestSegment, type SegmentDigest } from '../postgres/wal/digest.js';
import { laterLsn, parseLsn } from '../postgres/wal/lsn.js';
import { joins } from '../postgres/wal/seam.js';
import { isHistoryName, segmentName, segmentsBetween } from '../postgres/wal/segment.js';
import { historyName, parseHistory } from '../postgres/wal/timeline-history.js';
import { DamageError, OfflineError } from '../repository/format/damage.js';
import { isTimelineMark } from '../repository/format/layout.js';
import { FOLDER_BYTES, folderOf, HISTORY_FOLDER } from './folder.js';
import { describeGap, type Gap, type GapCause, type NamedSegment } from './gaps.js';
import { Lineage } from './lineage.js';
import type { ArchiveListing } from './listing.js';
import { SegmentFindings, type WalReader } from './segment-findings.js';
import { endsIfFull, placesIn, type Stretch, segmentOn, segmentsAt, walkSegments } from './segments.js';
import type { StreamedWal } from './stream/streamed-wal.js';

/** About what a parsed line of a history file takes. */
const ANCESTOR_BYTES = 64;
/** A backup may carry segments from beyond its own range. */
const MARGIN_SEGMENTS = 16n;
const HISTORIES_AT_ONCE = 8;
const PARTIAL_SUFFIX = '.partial';

/** An archived file on a route, or a streamed segment. */
export interface RouteSegment extends NamedSegment {
  /**
   * Set if it stands in for a segment that was never finished on this timeline: it is a `.partial` file, streamed, or
   * that of a timeline which shares the WAL up to `untilLsn`. Also for one that can be replayed only that far.
   */
  readonly standIn?: { readonly untilLsn: bigint | null };
  /** The archive lacks it, and it is made of pieces. Such a one is always a stand-in. */
  readonly isStreamed?: boolean;
}

/** How much of a route is wanted. */
interface RouteExtent {
  /** It ends with the first segment that begins after this. */
  readonly untilLsn?: bigint | undefined;
  /** Only its ends and its gap matter, so that it may leave out segments between. */
  readonly isBrief?: boolean;
}

/** How far replay can go from a backup along a timeline. */
export interface Route {
  /** The archived segments, in order, from the one in which the backup ended up to the end or the first gap. */
  readonly segments: readonly RouteSegment[];
  /** Where they end. */
  readonly endLsn: bigint;
  /** Null unless the archive shows that WAL went on. */
  readonly gap: Gap | null;
}

/**
 * One cluster's archive: which timelines lead where, and which segments are there, whole, and joined to each other.
 * It goes by the listing alone for segments that have not been examined. A route has to be listed before it is followed.
 * A streamed segment is on a route only once it has been examined, and is never in the listing.
 */
export class Timelines {
  readonly listing: ArchiveListing;
  readonly findings: SegmentFindings;
  /** Null if there are no pieces, or they were not asked for. */
  readonly streamed: StreamedWal | null;
  /** History files that could not be read. Their timelines seem to have no ancestors. */
  readonly damagedHistories: DamageError[] = [];
  /** The backups that keep only their own WAL, since prune has deleted what followed. */
  readonly trimmed = new Set<ClusterInfo>();
  /** The timelines that were given up with `forget`, and whose history files stay. */
  readonly forgotten = new Set<number>();
  /** The numbers of those that left nothing. A restore takes none of them, but a promoted standby may. */
  readonly spent = new Set<number>();
  readonly #lineages = new Map<number, Lineage>();

  static async load(
    archive: WalReader,
    listing: ArchiveListing,
    streamed: StreamedWal | null = null,
  ): Promise<Timelines> {
    const timelines = new Timelines(archive, listing, streamed);
    const names = (listing.folder(HISTORY_FOLDER)?.names() ?? []).filter(isHistoryName);
    await pLimit(HISTORIES_AT_ONCE).map(names, (name) => timelines.#readHistory(name));
    timelines.damagedHistories.sort((a, b) => (a.object < b.object ? -1 : 1));
    return timelines;
  }

  private constructor(archive: WalReader, listing: ArchiveListing, streamed: StreamedWal | null) {
    this.listing = listing;
    this.streamed = streamed;
    this.findings = new SegmentFindings(streamed ?? archive, listing);
  }

  /** Nothing is archived or streamed. */
  get isEmpty(): boolean {
    return this.listing.isEmpty && !this.streamed;
  }

  /** `forget` gives the `trimmed` mark to the history file of a timeline, or to its number. */
  noteForgotten(trimmed: Iterable<string>): void {
    for (const name of trimmed)
      if (isTimelineMark(name)) (isHistoryName(name) ? this.forgotten : this.spent).add(Number.parseInt(name, 16));
  }

  /** Whether it is archived. */
  has(name: string): boolean {
    return this.listing.has(name);
  }

  /** Every timeline that the archive or one of these backups knows of, lowest first. */
  numbers(backups: readonly ClusterInfo[]): number[] {
    const known = [...this.#lineages.keys(), ...this.listing.timelines, ...backups.map(({ timeline }) => timeline)];
    return [...new Set(known)].sort((a, b) => a - b);
  }

  lineage(timeline: number): Lineage {
    return this.#lineages.get(timeline) ?? new Lineage(timeline, []);
  }

  /** The history files without which there is no telling whether a timeline leads to the WAL of a later one. */
  historiesMissingAbove(timeline: number): string[] {
    return this.numbers([]).flatMap((other) =>
      other > timeline && !this.#lineages.has(other) ? historyName(other) : [],
    );
  }

  /** Lists what replay from a backup can meet on a timeline, up to `untilLsn` and a little around that. */
  async listRoute(backup: ClusterInfo, lineage: Lineage, untilLsn?: bigint): Promise<void> {
    const segmentBytes = backup.walSegmentSize;
    const margin = MARGIN_SEGMENTS * BigInt(segmentBytes);
    const fromLsn = parseLsn(backup.startLsn) - margin - FOLDER_BYTES;
    const endLsn = untilLsn === undefined ? undefined : laterLsn(untilLsn, parseLsn(backup.stopLsn)) + margin;
    await this.listing.list(({ startLsn }) => startLsn > fromLsn && startLsn <= (endLsn ?? startLsn));
    if (endLsn === undefined) return;
    // Where a route ends depends on the two segments after it, which may lie beyond a gap.
    const beyond = walkSegments(this.listing, { lineage, segmentBytes, fromLsn: endLsn });
    if (!(await beyond.next()).done) await beyond.next();
  }

  /** Reads the first frame of each segment that replay from a backup can meet on a timeline, up to `untilLsn`. */
  async examine(backup: ClusterInfo, lineage: Lineage, untilLsn?: bigint): Promise<void> {
    await this.listRoute(backup, lineage, untilLsn);
    const stretch = {
      lineage,
      segmentBytes: backup.walSegmentSize,
      fromLsn: parseLsn(backup.stopLsn) - 1n,
      untilLsn: untilLsn === undefined ? undefined : untilLsn + 1n,
    };
    const ahead = [...placesIn(this.listing, stretch)].flatMap((place) => segmentsAt(this.listing, place, stretch));
    await this.#examineListed([...this.neededBy(backup), ...ahead]);
    const { endLsn } = this.#listedRoute(backup, lineage, { untilLsn, isBrief: true });
    if (endLsn > (untilLsn ?? endLsn)) return;
    const streamed = (this.streamed?.segments ?? []).filter(
      (one) => one.startLsn === endLsn && this.#asStandIn(backup, lineage, one).length > 0,
    );
    await Promise.all([
      this.#examineListed(this.#standIns(backup, lineage, endLsn)),
      this.examineStreamed(streamed),
      this.examineStreamed(this.#streamedEnd(lineage).filter(({ startLsn }) => startLsn > endLsn)),
    ]);
  }

  /** Puts together those of `segments` that have WAL only in pieces, and returns them. */
  async examineStreamed(segments: readonly NamedSegment[]): Promise<NamedSegment[]> {
    const found = (await this.streamed?.find(segments)) ?? [];
    await this.findings.examine(found.map(({ name }) => name));
    return found;
  }

  /** The same for all that these backups lead to. */
  async examineFrom(backups: readonly ClusterInfo[]): Promise<void> {
    const lineages = this.numbers(backups).map((timeline) => this.lineage(timeline));
    for (const backup of backups)
      for (const lineage of lineages) if (lineage.includes(backup)) await this.examine(backup, lineage);
  }

  /** The same for only the WAL that these backups need. */
  async examineNeeded(backups: readonly ClusterInfo[]): Promise<void> {
    const needed = backups.flatMap((backup) => this.neededBy(backup));
    const folders = new Set(needed.map(({ name }) => folderOf(name)));
    await this.listing.list(({ name }) => folders.has(name));
    await this.#examineListed(needed);
  }

  /** The segments that a backup needs from the archive in order to be of any use. */
  neededBy({ timeline, startLsn, archivedUntilLsn, walSegmentSize }: ClusterInfo): NamedSegment[] {
    if (archivedUntilLsn === null) return [];
    const segments = segmentsBetween(timeline, parseLsn(startLsn), parseLsn(archivedUntilLsn), walSegmentSize);
    return segments.map((segment) => ({ ...segment, name: segmentName(segment, walSegmentSize) }));
  }

  /** Those of them that are absent or of no use. */
  missingFor(backup: ClusterInfo): Gap[] {
    return this.neededBy(backup).flatMap((segment, i, all): Gap[] => {
      const { seam, lastRecordLsn } = this.findings.of(segment.name);
      const isCutShort = seam && seam.end !== 'whole' && parseLsn(lastRecordLsn ?? '0/0') < parseLsn(backup.stopLsn);
      const cause = this.#obstacleAt(segment, all[i - 1], backup.walSegmentSize) ?? (isCutShort ? 'torn' : null);
      return cause ? [{ first: segment, last: segment, cause }] : [];
    });
  }

  route(backup: ClusterInfo, lineage: Lineage, extent: RouteExtent = {}): Route {
    const { segments, endLsn, gap } = this.#listedRoute(backup, lineage, extent);
    const last = segments.at(-1);
    if (endLsn > (extent.untilLsn ?? endLsn)) return { segments, endLsn, gap };
    const mayGoOn =
      (gap?.cause ?? 'missing') === 'missing' && (this.findings.of(last?.name ?? '').seam?.end ?? 'whole') === 'whole';
    const standIns = mayGoOn ? this.#standIns(backup, lineage, endLsn) : [];
    const standIn = standIns.find((one) => !this.#obstacleAt(one, last, backup.walSegmentSize));
    return {
      segments: standIn ? [...segments, standIn] : segments,
      endLsn,
      gap:
        gap ??
        this.#gapBeforeStreamed(backup, lineage, endLsn) ??
        this.#faultOfStreamed(backup, standIns, standIn, last),
    };
  }

  /** Every gap in a timeline's past, from the end of a backup on. */
  gapsAfter(backup: ClusterInfo, lineage: Lineage): Gap[] {
    return [...this.#follow(backup, lineage, true)].filter((step): step is Gap => 'cause' in step);
  }

  /** A gap, as a fault of the object at which it begins. */
  damageAt(gap: Gap): DamageError {
    const { name } = gap.first;
    const why = `${gap.cause === 'missing' ? 'it is missing: ' : ''}the archive lacks ${describeGap(gap)}`;
    return this.findings.of(name).damage ?? new DamageError(this.findings.archive.objectOf(name), why);
  }

  /** As much of the file as belongs to the route. */
  async contentOf(segment: RouteSegment): Promise<Buffer> {
    return cutToRoute(await this.findings.describedContent(segment.name), segment);
  }

  /** The stored digest if that describes `contentOf` in full, and else one that is made now. */
  async digestOf(segment: RouteSegment, { version }: ClusterInfo): Promise<SegmentDigest> {
    const { summary } = await this.findings.info(segment.name);
    if (summary && !summary.isTruncated && !segment.standIn?.untilLsn) return summary;
    return digestSegment(await this.contentOf(segment), { version, startLsn: segment.startLsn, listsAll: true });
  }

  #listedRoute(backup: ClusterInfo, lineage: Lineage, { untilLsn, isBrief = false }: RouteExtent): Route {
    const segments: RouteSegment[] = [];
    let gap: Gap | null = null;
    for (const step of this.#follow(backup, lineage, isBrief)) {
      if ('cause' in step) {
        gap = { ...step, isPruned: step.cause === 'missing' && this.trimmed.has(backup) };
        break;
      }
      segments.push(step);
      if (step.startLsn > (untilLsn ?? step.startLsn)) break;
    }
    const last = segments.at(-1);
    const endLsn = last ? last.startLsn + BigInt(backup.walSegmentSize) : this.#firstLsnAfter(backup, lineage);
    return { segments, endLsn, gap };
  }

  /** The segments that are lacking between the end of the archive and later pieces. */
  #gapBeforeStreamed(backup: ClusterInfo, lineage: Lineage, endLsn: bigint): Gap | null {
    const isPruned = this.trimmed.has(backup);
    // Prune leaves an empty piece for WAL that it deletes.
    const showsWal = (name: string): boolean | undefined =>
      this.streamed?.has(name) || (!isPruned && this.streamed?.hasBegun(name));
    const later = this.#streamedEnd(lineage).findLast(({ name, startLsn }) => startLsn > endLsn && showsWal(name));
    if (!later) return null;
    const first = segmentOn(lineage, endLsn, backup.walSegmentSize);
    const last = segmentOn(lineage, later.startLsn - BigInt(backup.walSegmentSize), backup.walSegmentSize);
    return { first, last, cause: 'missing', isPruned };
  }

  /** The last pieces of a timeline, unless its archived WAL was deleted on purpose and they were left behind. */
  #streamedEnd({ timeline }: Lineage): NamedSegment[] {
    const isKept = this.listing.timelines.has(timeline) || this.numbers([]).every((other) => other <= timeline);
    return isKept && !this.forgotten.has(timeline) ? (this.streamed?.lastOn(timeline) ?? []) : [];
  }

  /** Pieces that cannot all be used, and that may hold commits which the `chosen` stand-in lacks. */
  #faultOfStreamed(
    { walSegmentSize }: ClusterInfo,
    standIns: readonly RouteSegment[],
    chosen: RouteSegment | undefined,
    previous: NamedSegment | undefined,
  ): Gap | null {
    for (const one of standIns.filter(({ isStreamed }) => isStreamed)) {
      const untilLsn = one.standIn?.untilLsn;
      if (untilLsn && chosen && this.#reachOf(chosen) >= untilLsn) continue;
      const isTorn = this.findings.of(one.name).seam?.end === 'torn';
      const cause = this.#obstacleAt(one, previous, walSegmentSize) ?? (isTorn ? 'torn' : null);
      if (cause) return { first: one, last: one, cause, isStreamed: true };
    }
    return null;
  }

  /** The segments and the gaps of a timeline's past, in order, from the end of a backup on. */
  *#follow(backup: ClusterInfo, lineage: Lineage, isBrief: boolean): Generator<RouteSegment | Gap> {
    const segmentBytes = backup.walSegmentSize;
    const size = BigInt(segmentBytes);
    const at = (startLsn: bigint): NamedSegment => segmentOn(lineage, startLsn, segmentBytes);
    let nextLsn = this.#firstLsnAfter(backup, lineage);
    const ahead = this.#segmentsIn({ lineage, segmentBytes, fromLsn: nextLsn }, isBrief);
    const forkSegmentLsn = lineage.forkLsn - (lineage.forkLsn % size);
    let previous: NamedSegment | undefined;
    for (let step = ahead.next(); !step.done; ) {
      const { segment, skipsTo } = step.value;
      const isNext = skipsTo || segment.startLsn === nextLsn;
      const cause = this.#obstacleAt(segment, isNext ? previous : undefined, segmentBytes);
      if (cause === 'resized') return yield { first: at(nextLsn), last: segment, cause };
      if (!isNext) yield { first: at(nextLsn), last: at(segment.startLsn - size), cause: 'missing' };
      if (cause) yield { first: segment, last: segment, cause };
      const minimalLsn = parseLsn(this.findings.of(segment.name).minimalLsn ?? '0/0');
      if (minimalLsn >= parseLsn(backup.stopLsn)) {
        yield { ...segment, standIn: { untilLsn: minimalLsn } };
        yield { first: segment, last: segment, cause: 'minimal' };
      } else if (cause !== 'damaged' && cause !== 'offline') yield segment;
      nextLsn = segment.startLsn + size;
      // The last WAL of a server that has died can be archived as it is.
      const { end = 'whole' } = this.findings.of(segment.name).seam ?? {};
      [previous, step] = [segment, ahead.next()];
      const wentOn = !step.done || forkSegmentLsn >= nextLsn;
      if (end === 'torn' || (end === 'unfinished' && wentOn)) yield { first: segment, last: segment, cause: 'torn' };
    }
    if (forkSegmentLsn > nextLsn) yield { first: at(nextLsn), last: at(forkSegmentLsn - size), cause: 'missing' };
  }

  /** `skipsTo` is set for the last of a folder whose others were left out, since nothing is known against them. */
  *#segmentsIn(stretch: Stretch, isBrief: boolean): Generator<{ segment: NamedSegment; skipsTo?: true }, void> {
    for (const place of placesIn(this.listing, stretch)) {
      const ends = isBrief && !this.findings.hasAnyIn(place.name) && endsIfFull(this.listing, place, stretch);
      if (ends) yield* [{ segment: ends[0] }, { segment: ends[1], skipsTo: true as const }];
      else for (const segment of segmentsAt(this.listing, place, stretch)) yield { segment };
    }
  }

  /** Where the first segment begins that replay needs from the archive once it is past the backup. */
  #firstLsnAfter(backup: ClusterInfo, lineage: Lineage): bigint {
    const { role, timeline, walSegmentSize } = backup;
    const [stopLsn, size] = [parseLsn(backup.stopLsn), BigInt(walSegmentSize)];
    const startLsn = stopLsn - (stopLsn % size);
    // A primary closes its last segment when the backup stops, so the backup's own copy is as good as the archive's.
    const hasOwn = role === 'primary' && startLsn < stopLsn && lineage.timelineOfSegment(startLsn + size) === timeline;
    return hasOwn && !this.has(segmentName({ timeline, startLsn }, walSegmentSize)) ? startLsn + size : startLsn;
  }

  /** What keeps replay from entering a segment. */
  #obstacleAt(
    { name, isStreamed }: RouteSegment,
    previous: NamedSegment | undefined,
    segmentBytes: number,
  ): GapCause | null {
    const { damage, bytes = segmentBytes, seam } = this.findings.of(name);
    if (!isStreamed && !this.has(name)) return 'missing';
    if (damage) return damage instanceof OfflineError ? 'offline' : 'damaged';
    if (bytes !== segmentBytes) return 'resized';
    const before = previous && this.findings.of(previous.name).seam;
    return before?.end === 'whole' && seam && !joins(before, seam) ? 'diverged' : null;
  }

  /** The files that hold the beginning of the segment at `lsn`, the one that holds most first. */
  #standIns(backup: ClusterInfo, lineage: Lineage, lsn: bigint): RouteSegment[] {
    const archived = this.listing.places
      .filter(({ startLsn }) => startLsn === lsn - (lsn % FOLDER_BYTES))
      .flatMap(({ timeline }) => {
        const name = segmentName({ timeline, startLsn: lsn }, backup.walSegmentSize);
        return [name, name + PARTIAL_SUFFIX].flatMap((one) =>
          this.has(one) ? { timeline, startLsn: lsn, name: one } : [],
        );
      });
    const streamed = (this.streamed?.segments ?? [])
      .filter(({ name, startLsn }) => startLsn === lsn && this.streamed?.has(name))
      .map((segment) => ({ ...segment, isStreamed: true }));
    const isPartial = ({ name }: RouteSegment): number => Number(name.endsWith(PARTIAL_SUFFIX));
    return [...archived, ...streamed]
      .flatMap((file) => this.#asStandIn(backup, lineage, file))
      .sort((a, b) => Number(this.#reachOf(b) - this.#reachOf(a)) || isPartial(a) - isPartial(b));
  }

  /** None unless it has WAL of this lineage from after the backup. */
  #asStandIn(backup: ClusterInfo, lineage: Lineage, file: RouteSegment): RouteSegment[] {
    const untilLsn = lineage.sharedUntil(this.lineage(file.timeline));
    const isOfUse = untilLsn === null || (untilLsn > file.startLsn && untilLsn > parseLsn(backup.stopLsn));
    return isOfUse ? [{ ...file, standIn: { untilLsn } }] : [];
  }

  /** A stand-in has the records of the route that begin before this. */
  #reachOf({ name, startLsn, standIn }: RouteSegment): bigint {
    const { lastRecordLsn, seam } = this.findings.of(name);
    const lastLsn = lastRecordLsn ? parseLsn(lastRecordLsn) : startLsn;
    const ownLsn = seam && seam.end !== 'whole' ? lastLsn + 1n : startLsn + FOLDER_BYTES;
    return standIn?.untilLsn && standIn.untilLsn < ownLsn ? standIn.untilLsn : ownLsn;
  }

  #examineListed(segments: readonly NamedSegment[]): Promise<void> {
    return this.findings.examine(segments.map(({ name }) => name).filter((name) => this.has(name)));
  }

  async #readHistory(name: string): Promise<void> {
    const timeline = Number.parseInt(name, 16);
    const object = this.findings.archive.objectOf(name);
    try {
      const ancestors = parseHistory(name, String(await this.findings.content(name)));
      this.findings.memoryBudget.take(object, ANCESTOR_BYTES * ancestors.length);
      this.#lineages.set(timeline, new Lineage(timeline, ancestors));
    } catch (error) {
      if (!hasCode(error, 'OBJECT_DAMAGED', 'WAL_INVALID')) throw error;
      this.#lineages.set(timeline, new Lineage(timeline, []));
      this.damagedHistories.push(error instanceof DamageError ? error : new DamageError(object, messageOf(error)));
    }
  }
}

/** Clears what a file holds beyond the part that belongs to the route, and returns it. */
export function cutToRoute(content: Buffer, { startLsn, standIn }: RouteSegment): Buffer {
  return standIn?.untilLsn ? content.fill(0, Math.min(Number(standIn.untilLsn - startLsn), content.length)) : content;
}
