import { isSegmentName } from '../postgres/wal/segment.js';
import type { DamageError } from '../repository/format/damage.js';

export const HISTORY_FOLDER = 'history';
/** How much of a timeline's WAL one folder holds. */
export const FOLDER_BYTES = 2n ** 32n;
const NAME_LENGTH = 16;
/** Of the smallest size. */
const SEGMENTS_MAX = 4096;

export interface ArchivedFile {
  readonly name: string;
  readonly object: string;
  /** As stored. */
  readonly bytes: number;
  readonly modifiedAt: Date;
  /** Why the listing already shows that it cannot be read. */
  readonly fault?: DamageError | undefined;
}

/** Where a folder of segments lies. */
export interface FolderPlace {
  readonly name: string;
  readonly timeline: number;
  readonly startLsn: bigint;
}

export function placeOfFolder(name: string): FolderPlace {
  return {
    name,
    timeline: Number.parseInt(name.slice(0, 8), 16),
    startLsn: BigInt(`0x${name.slice(8)}`) * FOLDER_BYTES,
  };
}

/** The name of the folder of a file that is named after a segment. */
export function folderOf(segmentName: string): string {
  return segmentName.slice(0, NAME_LENGTH);
}

/** The files in one folder of an archive. There can be millions of segments, so a sound one is only three numbers. */
export class WalFolder {
  readonly name: string;
  /** Of all its files. */
  bytes = 0;
  newestMs = 0;
  readonly #prefix: string;
  /** Indexed by a segment's number. */
  readonly #sizes: number[] = [];
  readonly #timesMs: number[] = [];
  #soundCount = 0;
  /** Files that are no segments, and segments with a fault. */
  readonly #others = new Map<string, ArchivedFile>();

  /** `archivePrefix` is what the names of its objects begin with, before the folder. */
  constructor(archivePrefix: string, name: string) {
    this.name = name;
    this.#prefix = `${archivePrefix}${name}/`;
  }

  /** A copy that is there already stays, unless it has a fault. */
  add(file: ArchivedFile): void {
    const { name, bytes, modifiedAt, fault } = file;
    const known = this.file(name);
    if (known && !known.fault) return;
    this.#others.delete(name);
    this.bytes += bytes - (known?.bytes ?? 0);
    this.newestMs = Math.max(this.newestMs, modifiedAt.getTime());
    const number = numberOf(name);
    if (fault || number < 0) return void this.#others.set(name, file);
    [this.#sizes[number], this.#timesMs[number]] = [bytes, modifiedAt.getTime()];
    this.#soundCount++;
  }

  /** Makes it a folder that `isFull`, of which only the totals are known. */
  fill(segments: number, bytes: number, newestMs: number): this {
    [this.#sizes.length, this.#timesMs.length] = [segments, segments];
    this.#sizes.fill(bytes / segments);
    this.#timesMs.fill(newestMs);
    [this.#soundCount, this.bytes, this.newestMs] = [segments, bytes, newestMs];
    return this;
  }

  /** Whether it has a sound file for each of that many segments, and nothing else that replay could use. */
  isFull(segments: number): boolean {
    const hasAll = this.#soundCount === segments && this.#sizes.length === segments;
    return hasAll && [...this.#others.keys()].every((name) => name.endsWith('.backup'));
  }

  file(name: string): ArchivedFile | undefined {
    const number = numberOf(name);
    const bytes = this.#sizes[number];
    if (bytes === undefined) return this.#others.get(name);
    return { name, object: this.#prefix + name, bytes, modifiedAt: new Date(this.#timesMs[number] as number) };
  }

  /** In order. */
  names(): string[] {
    const names = [...this.#others.keys()];
    this.#sizes.forEach((_, number) => {
      names.push(this.name + number.toString(16).toUpperCase().padStart(8, '0'));
    });
    return this.#others.size > 0 ? names.sort() : names;
  }

  files(): ArchivedFile[] {
    return this.names().map((name) => this.file(name) as ArchivedFile);
  }

  /** Those with a fault. */
  faulty(): ArchivedFile[] {
    return [...this.#others.values()].filter(({ fault }) => fault);
  }
}

/** A set of names that takes a few bytes for each segment. */
export class WalNames {
  readonly #byFolder = new Map<string, Uint8Array>();
  readonly #others = new Set<string>();

  add(name: string): void {
    const number = numberOf(name);
    if (number < 0) return void this.#others.add(name);
    const flags = this.#byFolder.get(folderOf(name)) ?? new Uint8Array(SEGMENTS_MAX / 8);
    flags[number >> 3] = (flags[number >> 3] as number) | (1 << (number & 7));
    this.#byFolder.set(folderOf(name), flags);
  }

  has(name: string): boolean {
    const number = numberOf(name);
    if (number < 0) return this.#others.has(name);
    return ((this.#byFolder.get(folderOf(name))?.[number >> 3] ?? 0) & (1 << (number & 7))) !== 0;
  }
}

/** Negative for a name that no segment of any size has. */
function numberOf(name: string): number {
  const number = isSegmentName(name) ? Number.parseInt(name.slice(NAME_LENGTH), 16) : -1;
  return number < SEGMENTS_MAX ? number : -1;
}
