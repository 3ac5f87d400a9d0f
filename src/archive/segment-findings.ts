import pLimit from 'p-limit';
import { hash128 } from '../codec/hash.js';
import { growingBatchesOf } from '../common/iterate.js';
import type { Seam } from '../postgres/wal/seam.js';
import { DamageError, onlyDamage } from '../repository/format/damage.js';
import { MemoryBudget } from '../repository/memory-budget.js';
import type { WalArchive, WalInfo } from './archive.js';
import { folderOf } from './folder.js';
import type { ArchiveListing } from './listing.js';

const READS_AT_ONCE = 64;

export type WalReader = Pick<WalArchive, 'objectOf' | 'read' | 'readInfo'>;

/** What is known of an archived segment beyond its name. Nothing, until it is examined. */
export interface SegmentFinding {
  readonly damage?: DamageError;
  readonly bytes?: number;
  readonly seam?: Seam | undefined;
  readonly minimalLsn?: string | null | undefined;
  readonly lastRecordLsn?: string | null | undefined;
}

/** Reads the files of an archive, and remembers what their first frames say. */
export class SegmentFindings {
  readonly archive: WalReader;
  readonly memoryBudget = new MemoryBudget();
  readonly #listing: ArchiveListing;
  readonly #countByFolder = new Map<string, number>();
  readonly #infos = new Map<string, Promise<WalInfo>>();
  readonly #findings = new Map<string, SegmentFinding>();

  constructor(archive: WalReader, listing: ArchiveListing) {
    this.archive = archive;
    this.#listing = listing;
  }

  of(name: string): SegmentFinding {
    const found = this.#findings.get(name);
    if (found) return found;
    const damage = this.#listing.fileIfListed(name)?.fault;
    return damage ? { damage } : {};
  }

  /** Whether any segment in that folder has been examined, and is remembered. */
  hasAnyIn(folder: string): boolean {
    return (this.#countByFolder.get(folder) ?? 0) > 0;
  }

  /** All that the listing or a read has shown, by name. The whole archive must be listed. */
  damage(): Map<string, DamageError> {
    const listed = this.#listing.folders().flatMap((folder) => folder.faulty().map(({ name }) => name));
    const names = [...listed, ...this.#findings.keys()].sort();
    return new Map(names.flatMap((name) => [this.of(name).damage ?? []].flat().map((damage) => [name, damage])));
  }

  /** Frees the memory. It counts as not examined again. */
  forget(name: string): void {
    this.#infos.delete(name);
    if (this.#findings.delete(name)) this.#count(name, -1);
  }

  /** For a caller that has read the whole file. */
  note(name: string, finding: SegmentFinding): void {
    if (!this.#findings.has(name)) this.#count(name, 1);
    this.#findings.set(name, { ...this.of(name), ...finding });
  }

  async examine(names: readonly string[]): Promise<void> {
    const unknown = names.filter((name) => this.of(name).bytes === undefined && !this.of(name).damage);
    await pLimit(READS_AT_ONCE).map(unknown, (name) => this.infoIfSound(name));
  }

  /** Passes on `segments`, for a search, each once its `info` is at hand or has failed. */
  async *readingAhead<Segment extends { readonly name: string }>(
    segments: AsyncIterable<Segment>,
  ): AsyncGenerator<Segment> {
    for await (const batch of growingBatchesOf(segments, READS_AT_ONCE)) {
      await Promise.allSettled(batch.map(({ name }) => this.info(name)));
      yield* batch;
    }
  }

  /** What was noted about a listed file when it was archived. */
  info(name: string): Promise<WalInfo> {
    const info = this.#infos.get(name) ?? this.#readInfo(name);
    this.#infos.set(name, info);
    return info;
  }

  /** Like `info`, but null for a damaged file. */
  infoIfSound(name: string): Promise<WalInfo | null> {
    return this.info(name).catch((error: unknown) => {
      this.note(name, { damage: onlyDamage(error) });
      return null;
    });
  }

  async content(name: string): Promise<Buffer> {
    return (await this.archive.read(name)) ?? this.#vanished(name);
  }

  /** The very content that `info` describes. Another repository may have something else under that name. */
  async describedContent(name: string): Promise<Buffer> {
    const [content, { hash }] = await Promise.all([this.content(name), this.info(name)]);
    if (hash128(content).toString('hex') === hash) return content;
    throw new DamageError(this.archive.objectOf(name), 'its copies differ, or it has changed since it was first read');
  }

  async #readInfo(name: string): Promise<WalInfo> {
    const info = (await this.archive.readInfo(name, this.#listing.fileIfListed(name))) ?? this.#vanished(name);
    this.memoryBudget.take(this.archive.objectOf(name), JSON.stringify(info).length);
    const { bytes, summary } = info;
    const { seam, lastRecordLsn, minimalLsn } = summary ?? {};
    this.note(name, { bytes, seam, lastRecordLsn, minimalLsn, ...this.of(name) });
    return info;
  }

  #count(name: string, change: number): void {
    this.#countByFolder.set(folderOf(name), (this.#countByFolder.get(folderOf(name)) ?? 0) + change);
  }

  #vanished(name: string): never {
    throw new DamageError(this.archive.objectOf(name), 'it is missing');
  }
}
