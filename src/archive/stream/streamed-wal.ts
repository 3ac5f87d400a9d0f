// The segments of which only pieces are stored, read like archived files.
import { hash128 } from '../../codec/hash.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { digestSegment } from '../../postgres/wal/digest.js';
import { parseSegmentName, segmentName } from '../../postgres/wal/segment.js';
import { DamageError, onlyDamage } from '../../repository/format/damage.js';
import { folderOf } from '../folder.js';
import type { NamedSegment } from '../gaps.js';
import type { ArchiveListing } from '../listing.js';
import type { WalInfo } from '../object.js';
import type { WalReader } from '../segment-findings.js';
import { type AssembledSegment, assembleSegment } from './assemble.js';
import type { ListedPiece, PieceStore } from './stream.js';

/** The last may hold no WAL yet. */
const LAST_SEGMENTS = 2;

type Cluster = Pick<ClusterInfo, 'version' | 'walSegmentSize'>;

interface Beginning {
  readonly info: WalInfo;
  readonly wal: Buffer;
}

/** It reads a segment that `find` has found from its pieces, and any other file from the archive. */
export class StreamedWal implements WalReader {
  /** All that have pieces, archived or not, in the order of their names. */
  readonly segments: readonly NamedSegment[];
  readonly #store: PieceStore;
  readonly #archive: WalReader;
  readonly #listing: ArchiveListing;
  readonly #version: number;
  readonly #pieces = new Map<string, Promise<ListedPiece[]>>();
  readonly #found = new Set<string>();
  readonly #begun = new Set<string>();
  /** Kept, so that a plan holds even if prune removes its pieces. Null for one that has been archived since the listing. */
  readonly #beginnings = new Map<string, Promise<Beginning | null>>();

  constructor(store: PieceStore, archive: WalReader, listing: ArchiveListing, { version, walSegmentSize }: Cluster) {
    this.segments = namedSegments(store, walSegmentSize);
    this.#store = store;
    this.#archive = archive;
    this.#listing = listing;
    this.#version = version;
  }

  /** Whether `find` has found it. */
  has(name: string): boolean {
    return this.#found.has(name);
  }

  /** Whether `find` has seen a piece of it. Even an empty one is stored only after the segments before are archived. */
  hasBegun(name: string): boolean {
    return this.#begun.has(name);
  }

  /** Those of `segments` that have WAL in pieces, and are not archived. */
  async find(segments: readonly NamedSegment[]): Promise<NamedSegment[]> {
    const unarchived = segments.filter(({ name }) => lacks(this.#listing, name));
    await Promise.all(
      unarchived.map(async ({ name }) => {
        const pieces = await this.piecesOf(name);
        if (pieces.length > 0) this.#begun.add(name);
        // Prune may have emptied the folder, once the segment was archived.
        const hasWal = pieces.length > 0 ? pieces.some(({ start, end }) => start < end) : await this.#isArchived(name);
        if (hasWal) this.#found.add(name);
      }),
    );
    return unarchived.filter(({ name }) => this.has(name));
  }

  /** Where a timeline's pieces end, unless that is archived. */
  lastOn(timeline: number): NamedSegment[] {
    const own = this.segments.filter((segment) => segment.timeline === timeline);
    return own.slice(-LAST_SEGMENTS).filter(({ name }) => lacks(this.#listing, name));
  }

  piecesOf(name: string): Promise<ListedPiece[]> {
    const pieces = this.#pieces.get(name) ?? this.#store.piecesOf(name);
    this.#pieces.set(name, pieces);
    return pieces;
  }

  objectOf(name: string): string {
    return this.#archive.objectOf(name);
  }

  async read(name: string, target?: Buffer): Promise<Buffer | null> {
    const beginning = this.has(name) && (await this.#beginningOf(name));
    if (!beginning) return this.#archive.read(name, target);
    const content = Buffer.alloc(beginning.info.bytes);
    beginning.wal.copy(content);
    return content;
  }

  async readInfo(...[name, listed]: Parameters<WalReader['readInfo']>): Promise<WalInfo | null> {
    const beginning = this.has(name) && (await this.#beginningOf(name));
    return beginning ? beginning.info : this.#archive.readInfo(name, listed);
  }

  #beginningOf(name: string): Promise<Beginning | null> {
    const beginning = this.#beginnings.get(name) ?? this.#assemble(name);
    this.#beginnings.set(name, beginning);
    return beginning;
  }

  async #assemble(name: string): Promise<Beginning | null> {
    const assemble = (pieces: readonly ListedPiece[]): Promise<AssembledSegment<ListedPiece> | null> =>
      assembleSegment(pieces, (piece) => this.#store.read(piece));
    const listed = await this.piecesOf(name);
    const first = await assemble(listed).catch((error: unknown) => void onlyDamage(error));
    if (first && !first.tear) return this.#describe(name, first);

    // A listing is no snapshot, so it can show a new piece and miss the one before. That is in the next listing.
    const end = listed.reduce((furthest, piece) => Math.max(furthest, piece.end), 0);
    const again = (await this.#store.list(name)).filter((piece) => piece.end <= end);
    const pooled = new Map([...listed, ...again].map((piece) => [piece.object, piece]));
    const second = await assemble([...pooled.values()]).catch(onlyDamage);
    const isSound = second && !(second instanceof DamageError) && !second.tear;
    if (!second || (!isSound && (await this.#isArchived(name)))) return null;
    if (second instanceof DamageError) throw second;
    return this.#describe(name, second);
  }

  async #isArchived(name: string): Promise<boolean> {
    return (await this.#archive.readInfo(name)) !== null;
  }

  #describe(name: string, { content, end, info, tear }: AssembledSegment<ListedPiece>): Beginning {
    const startLsn = parseSegmentName(name, content.length)?.startLsn ?? 0n;
    const summary = digestSegment(content, { version: this.#version, startLsn, listsAll: true });
    const { seam } = summary;
    if (seam) {
      seam.previousMark = info.previousMark;
      // One that stops in its last page, within a record that runs on, would pass for whole.
      seam.end = tear || seam.end === 'torn' ? 'torn' : 'unfinished';
      seam.mark = null;
    }
    const hash = hash128(content).toString('hex');
    return { info: { bytes: content.length, hash, archivedAt: info.storedAt, summary }, wal: content.subarray(0, end) };
  }
}

/**
 * Whether the pieces go on from a segment that the listing lacks. The service archives that first, so a listing that
 * begins now has it, unless it is lost.
 */
export function isAheadOf(store: PieceStore, listing: ArchiveListing, segmentBytes: number): boolean {
  const segments = namedSegments(store, segmentBytes);
  return segments.some(({ name, timeline, startLsn }, index) => {
    const next = segments[index + 1];
    if (next && (next.timeline === timeline || !listing.timelines.has(timeline))) return false;
    const previous =
      startLsn > 0n && segmentName({ timeline, startLsn: startLsn - BigInt(segmentBytes) }, segmentBytes);
    return previous && lacks(listing, name) && lacks(listing, previous);
  });
}

function namedSegments({ segments }: PieceStore, segmentBytes: number): NamedSegment[] {
  return segments.flatMap((name) => {
    const segment = parseSegmentName(name, segmentBytes);
    return segment ? { ...segment, name } : [];
  });
}

/** The end of each timeline is always listed, and so is a route that has been examined. */
function lacks(listing: ArchiveListing, name: string): boolean {
  return listing.isListed(folderOf(name)) && !listing.has(name);
}
