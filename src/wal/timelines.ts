import { hasCode, messageOf } from '../errors.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { parseLsn } from '../postgres/lsn.js';
import { parseHistory } from '../postgres/timeline-history.js';
import {
  isHistoryName,
  parseSegmentName,
  segmentName,
  segmentsBetween,
  type WalSegment,
} from '../postgres/wal-segment.js';
import { Allowance } from '../repository/allowance.js';
import { DamageError } from '../repository/damage.js';
import { Lineage } from './lineage.js';
import type { ArchivedFile, WalArchive, WalInfo } from './wal-archive.js';

/** About what a parsed line of a history file takes. */
const ANCESTOR_BYTES = 64;

export interface NamedSegment extends WalSegment {
  readonly name: string;
}

/** Segments that the archive lacks, although WAL went on after them. */
export interface Gap {
  readonly first: NamedSegment;
  readonly last: NamedSegment;
  /** Prune deleted them on purpose. */
  readonly isPruned?: boolean;
}

/** How far replay can go from a backup along a timeline. */
export interface Route {
  /** The archived segments, in order, from the one in which the backup ended up to the end or the first gap. */
  readonly segments: readonly NamedSegment[];
  /** Where they end. */
  readonly endLsn: bigint;
  /** Null unless later segments or the timeline's history show that whole segments are missing. */
  readonly gap: Gap | null;
}

export type WalReader = Pick<WalArchive, 'objectOf' | 'read' | 'readInfo'>;

/** The shape of one cluster's archive: which timelines lead where, and which segments are there. */
export class Timelines {
  readonly archive: WalReader;
  readonly files: readonly ArchivedFile[];
  /** History files that could not be read. Their timelines seem to have no ancestors. */
  readonly damagedHistories: DamageError[] = [];
  /** The backups that keep only their own WAL, since prune has deleted what followed. */
  readonly trimmed = new Set<ClusterInfo>();
  readonly #segmentBytes: number;
  readonly #lineages = new Map<number, Lineage>();
  readonly #infos = new Map<string, Promise<WalInfo>>();
  readonly #allowance = new Allowance();
  /** By position. */
  #segments: NamedSegment[];

  static async load(archive: WalReader, files: readonly ArchivedFile[], segmentBytes: number): Promise<Timelines> {
    const timelines = new Timelines(archive, files, segmentBytes);
    for (const { name } of files) if (isHistoryName(name)) await timelines.#readHistory(name);
    return timelines;
  }

  private constructor(archive: WalReader, files: readonly ArchivedFile[], segmentBytes: number) {
    this.archive = archive;
    this.files = files;
    this.#segmentBytes = segmentBytes;
    this.#segments = files
      .flatMap(({ name }) => {
        const segment = parseSegmentName(name, segmentBytes);
        return segment ? [{ ...segment, name }] : [];
      })
      .sort((a, b) => Number(a.startLsn - b.startLsn));
  }

  /** Every timeline that the archive or one of these backups knows of, lowest first. */
  numbers(backups: readonly ClusterInfo[]): number[] {
    const known = [...this.#lineages.keys(), ...[...this.#segments, ...backups].map(({ timeline }) => timeline)];
    return [...new Set(known)].sort((a, b) => a - b);
  }

  lineage(timeline: number): Lineage {
    return this.#lineages.get(timeline) ?? new Lineage(timeline, []);
  }

  /** The archived segments that belong to a timeline's past, in order; or, with `belong` false, all the others. */
  segmentsOf(lineage: Lineage, belong = true): NamedSegment[] {
    return this.#segments.filter(
      (segment) => (lineage.timelineOfSegment(this.#endOf(segment)) === segment.timeline) === belong,
    );
  }

  /** From now on, acts as if these files were not there. */
  forget(names: ReadonlySet<string>): void {
    this.#segments = this.#segments.filter(({ name }) => !names.has(name));
  }

  /** The segments that a backup needs from the archive in order to be of any use. */
  neededBy({ timeline, startLsn, archivedUntilLsn }: ClusterInfo): NamedSegment[] {
    if (archivedUntilLsn === null) return [];
    const segments = segmentsBetween(timeline, parseLsn(startLsn), parseLsn(archivedUntilLsn), this.#segmentBytes);
    return segments.map((segment) => this.#named(segment));
  }

  missingFor(backup: ClusterInfo): NamedSegment[] {
    const needed = this.neededBy(backup);
    const present = new Set(needed.length > 0 ? this.#segments.map(({ name }) => name) : []);
    return needed.filter(({ name }) => !present.has(name));
  }

  route(backup: ClusterInfo, lineage: Lineage): Route {
    const size = BigInt(this.#segmentBytes);
    const stopLsn = parseLsn(backup.stopLsn);
    let endLsn = stopLsn - (stopLsn % size);
    const ahead = this.segmentsOf(lineage).filter(({ startLsn }) => startLsn >= endLsn);
    // A primary closes its last segment when the backup stops, so the backup's own copy is as good as the archive's.
    const hasFirst =
      backup.role === 'primary' && endLsn < stopLsn && lineage.timelineOfSegment(endLsn + size) === backup.timeline;
    if (hasFirst && ahead[0]?.startLsn !== endLsn) endLsn += size;
    const breakAt = ahead.findIndex(({ startLsn }, i) => startLsn !== endLsn + BigInt(i) * size);
    const segments = breakAt < 0 ? ahead : ahead.slice(0, breakAt);
    endLsn += BigInt(segments.length) * size;
    const resumesLsn = ahead[breakAt]?.startLsn ?? this.#forkSegmentLsn(lineage);
    const gap = resumesLsn > endLsn ? this.#gap(lineage, endLsn, resumesLsn) : null;
    return { segments, endLsn, gap: gap && { ...gap, isPruned: this.trimmed.has(backup) } };
  }

  /** The holes between archived segments of a timeline's past, from `fromLsn` on. */
  holes(lineage: Lineage, fromLsn: bigint): Gap[] {
    return this.segmentsOf(lineage).flatMap((segment, i, all) => {
      const resumesLsn = all[i + 1]?.startLsn ?? this.#forkSegmentLsn(lineage);
      const isHole = resumesLsn > this.#endOf(segment) && resumesLsn > fromLsn;
      return isHole ? [this.#gap(lineage, this.#endOf(segment), resumesLsn)] : [];
    });
  }

  /** What was noted about a listed file when it was archived. */
  info(name: string): Promise<WalInfo> {
    const info = this.#infos.get(name) ?? this.#readInfo(name);
    this.#infos.set(name, info);
    return info;
  }

  /** Like `info`, but null for a damaged file. Finding damage is the job of `verify`. */
  infoIfSound(name: string): Promise<WalInfo | null> {
    return this.info(name).catch((error: unknown) => (error instanceof DamageError ? null : Promise.reject(error)));
  }

  async content(name: string): Promise<Buffer> {
    return (await this.archive.read(name)) ?? this.#vanished(name);
  }

  #vanished(name: string): never {
    throw new DamageError(this.archive.objectOf(name), 'it is missing');
  }

  async #readInfo(name: string): Promise<WalInfo> {
    const info = (await this.archive.readInfo(name)) ?? this.#vanished(name);
    this.#allowance.take(this.archive.objectOf(name), JSON.stringify(info).length);
    return info;
  }

  async #readHistory(name: string): Promise<void> {
    const timeline = Number.parseInt(name, 16);
    try {
      const ancestors = parseHistory(name, String(await this.content(name)));
      this.#allowance.take(this.archive.objectOf(name), ANCESTOR_BYTES * ancestors.length);
      this.#lineages.set(timeline, new Lineage(timeline, ancestors));
    } catch (error) {
      if (!hasCode(error, 'OBJECT_DAMAGED', 'WAL_INVALID')) throw error;
      this.#lineages.set(timeline, new Lineage(timeline, []));
      this.damagedHistories.push(
        error instanceof DamageError ? error : new DamageError(this.archive.objectOf(name), messageOf(error)),
      );
    }
  }

  #gap(lineage: Lineage, fromLsn: bigint, toLsn: bigint): Gap {
    const size = BigInt(this.#segmentBytes);
    const at = (startLsn: bigint): NamedSegment =>
      this.#named({ timeline: lineage.timelineOfSegment(startLsn + size), startLsn });
    return { first: at(fromLsn), last: at(toLsn - size) };
  }

  #named(segment: WalSegment): NamedSegment {
    return { ...segment, name: segmentName(segment, this.#segmentBytes) };
  }

  #forkSegmentLsn({ forkLsn }: Lineage): bigint {
    return forkLsn - (forkLsn % BigInt(this.#segmentBytes));
  }

  #endOf({ startLsn }: WalSegment): bigint {
    return startLsn + BigInt(this.#segmentBytes);
  }
}

export function describeGap({ first, last, isPruned }: Gap): string {
  const names = first.name === last.name ? `segment ${first.name}` : `segments ${first.name} to ${last.name}`;
  return isPruned ? `${names} (deleted by prune)` : names;
}
