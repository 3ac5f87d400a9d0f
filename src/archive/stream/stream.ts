import { FrameCodec } from '../../codec/frame-codec.js';
import { isSegmentName } from '../../postgres/wal/segment.js';
import { mustExist } from '../../repository/format/damage.js';
import { streamPrefix } from '../../repository/format/layout.js';
import type { Repository } from '../../repository/repository.js';
import { listUnlessLarge } from '../../storage/large-listings.js';
import type { StoredObject } from '../../storage/storage.js';
import { maxWalObjectBytes } from '../object.js';
import { decodePiece, encodePiece, type PieceContent, type PiecePlace, parsePieceName, pieceName } from './piece.js';

/** A larger one is soon replaced, since its segment fills quickly. */
const CACHED_BYTES_MAX = 256 * 1024;

export interface ListedPiece extends PiecePlace {
  readonly object: string;
  /** As stored. */
  readonly bytes: number;
  /** By the store's clock. */
  readonly modifiedAt: Date;
}

/** A server that always writes leaves 86,400 pieces a day, so they are listed a segment at a time. */
export interface StreamListing {
  /** In the order of their names. Some may turn out to have no piece. */
  readonly segments: readonly string[];
  piecesOf(segment: string): Promise<ListedPiece[]>;
}

/** A listing with the means to read it: that of one repository, or of several as one. */
export interface PieceStore extends StreamListing, Pick<WalStream, 'list' | 'read'> {}

/** What `wal-stream` has stored of one source and major version. That the repository exists is for the caller to check. */
export class WalStream {
  readonly prefix: string;
  readonly #repository: Repository;
  readonly #codec: FrameCodec;

  constructor(repository: Repository, source: string, version: number, codec: FrameCodec = new FrameCodec()) {
    this.prefix = streamPrefix(source, version);
    this.#repository = repository;
    this.#codec = codec;
  }

  /** One request, unless there are more than a thousand pieces. */
  async open(): Promise<StreamListing> {
    const found = new Map<string, ListedPiece[]>();
    const folders = await listUnlessLarge(this.#repository, this.prefix, /./, (object) => {
      const piece = this.#pieceAt(object);
      if (piece && !found.get(piece.segment)?.push(piece)) found.set(piece.segment, [piece]);
    });
    return folders
      ? { segments: folders.filter(isSegmentName), piecesOf: (segment) => this.list(segment) }
      : { segments: [...found.keys()].sort(), piecesOf: async (segment) => found.get(segment) ?? [] };
  }

  async list(segment: string): Promise<ListedPiece[]> {
    const { storage, signal } = this.#repository;
    const pieces: ListedPiece[] = [];
    for await (const object of storage.list(`${this.prefix}${segment}/`, { signal })) {
      const piece = this.#pieceAt(object);
      if (piece) pieces.push(piece);
    }
    return pieces;
  }

  /** Verified. One that is absent is damage that `isMissing`. */
  async read(piece: ListedPiece): Promise<PieceContent> {
    const { object, start, end } = piece;
    const { storage, signal, key, cache } = this.#repository;
    const get = (): Promise<Buffer> =>
      mustExist(object, storage.get(object, { signal, maxBytes: maxWalObjectBytes(end - start) }));
    const decode = (data: Buffer): PieceContent => decodePiece(piece, key, data, this.#codec);
    return cache && piece.bytes <= CACHED_BYTES_MAX
      ? cache.startOf({ ...piece, name: object }, get, decode)
      : decode(await get());
  }

  /** Returns the size as stored. `content` is free again as soon as this has been called. */
  async store(place: PiecePlace, content: PieceContent): Promise<number> {
    const { storage, signal, key } = this.#repository;
    const object = this.prefix + pieceName(place);
    const data = encodePiece(object, key, content, this.#codec);
    await storage.put(object, data, { isShortLived: true, signal });
    return data.length;
  }

  #pieceAt({ name, bytes, modifiedAt }: StoredObject): ListedPiece | null {
    const place = parsePieceName(name.slice(this.prefix.length));
    return place && { ...place, object: name, bytes, modifiedAt };
  }
}
