import * as v from 'valibot';
import { FRAME_BYTES_MAX, FrameCodec } from '../../codec/frame-codec.js';
import { crc32c } from '../../common/crc32c.js';
import { BackupError } from '../../common/errors.js';
import { decodePath, encodePath } from '../../common/paths.js';
import { DamageError } from '../format/damage.js';
import { Count, Decimal, Extent, parseStored, Uint32 } from '../format/json.js';
import { spansIn } from '../format/layout.js';
import type { FrameFetcher } from '../packs/frame-fetcher.js';
import type { PackWriter } from '../packs/pack-writer.js';

const LAYERS_MAX = 64;
/** 64 TiB, beyond what ext4 allows. */
export const FILE_BYTES_MAX = 2 ** 46;
/** All the lines of one file, which are in memory together. */
const ENTRY_CHARACTERS_MAX = 256 * 1024 * 1024;
/** Twice what Linux takes. */
const PATH_CHARACTERS_MAX = 8192;
/** Planning the requests for some chunks takes time that grows with the square of their number. */
const CHUNKS_AT_ONCE = 1024;
/** On average one path in this many starts a chunk, so that a change to the list leaves the other chunks as they were. */
const ENTRIES_PER_CHUNK = 256;

const Layer = v.object({
  index: Extent,
  /** A number stands for that many bytes of frames that were given up, because later layers replace all their pages. */
  extents: v.array(v.union([Extent, Count])),
  /** How many pages the remaining extents hold. */
  pages: Count,
});
export type Layer = v.InferOutput<typeof Layer>;

export const Span = v.object({
  /** Oldest first. */
  layers: v.pipe(v.array(Layer), v.minLength(1), v.maxLength(LAYERS_MAX)),
  /** Pages that failed PostgreSQL's checksum when they were read: how many, and the first block numbers. */
  damaged: v.optional(v.object({ count: Count, blocks: v.array(Count) })),
});
export type Span = v.InferOutput<typeof Span>;

/** An extended attribute has at most 64 KiB. */
const AclValue = v.optional(v.pipe(v.string(), v.maxLength(2 * 65_536), v.regex(/^([0-9a-f]{2})+$/)));

const common = {
  path: v.pipe(v.string(), v.maxLength(PATH_CHARACTERS_MAX), v.check(staysInside), v.check(isOnlySpelling)),
  mode: v.pipe(Count, v.maxValue(0o7777)),
  uid: Uint32,
  gid: Uint32,
  mtimeNs: Decimal,
  acl: v.optional(v.object({ access: AclValue, default: AclValue })),
};
const EntryLine = v.variant('type', [
  v.object({
    ...common,
    type: v.literal('file'),
    size: v.pipe(Count, v.maxValue(FILE_BYTES_MAX)),
    ctimeNs: v.optional(Decimal),
    inode: v.optional(Decimal),
  }),
  v.object({ ...common, type: v.literal('directory') }),
  v.object({
    ...common,
    type: v.literal('symlink'),
    target: v.pipe(v.string(), v.maxLength(PATH_CHARACTERS_MAX), v.regex(/^[^\0]+$/)),
  }),
]);

export type EntryLine = v.InferOutput<typeof EntryLine>;

/** One thing in a backup. Only a file that is not empty has spans. */
export type Entry = EntryLine & { readonly spans: Span[] };
export type FileEntry = Extract<Entry, { type: 'file' }>;

/** Those of a layer's extents that were not given up. */
export function dataExtentsOf({ extents }: Layer): Extent[] {
  return extents.filter((extent) => typeof extent !== 'number');
}

/** All that a layer needs of any pack. */
export function extentsOf(layer: Layer): Extent[] {
  return [layer.index, ...dataExtentsOf(layer)];
}

function staysInside(path: string): boolean {
  return path === '' || !/(^|\/)\.{0,2}(\/|$)|\0/.test(path);
}

// Lone surrogates could spell the same bytes as another path does, and so pass for another file.
function isOnlySpelling(path: string): boolean {
  return !/[\ud800-\udfff]/.test(path) || decodePath(encodePath(path)) === path;
}

/** Writes entries as lines of JSON, each followed by a line for each of its spans, in chunks of one frame. */
export class FileListWriter {
  readonly #packs: PackWriter;
  readonly #findChunk: ((chunk: Buffer) => Extent | undefined) | undefined;
  readonly #codec = new FrameCodec();
  readonly #chunk = Buffer.allocUnsafe(FRAME_BYTES_MAX);
  #chunkBytes = 0;
  readonly #chunks: Extent[] = [];

  /** A chunk that `findChunk` knows is not stored again. */
  constructor(packs: PackWriter, findChunk?: (chunk: Buffer) => Extent | undefined) {
    this.#packs = packs;
    this.#findChunk = findChunk;
  }

  async add(line: EntryLine, spans: readonly Span[]): Promise<void> {
    if (crc32c(Buffer.from(line.path)) % ENTRIES_PER_CHUNK === 0) await this.#cut();
    let characters = 0;
    for (const value of [line, ...spans]) {
      const text = `${JSON.stringify(value)}\n`;
      const bytes = Buffer.byteLength(text);
      characters += text.length;
      if (bytes > this.#chunk.length || characters > ENTRY_CHARACTERS_MAX) {
        throw new BackupError('LIMIT_EXCEEDED', `cannot back up ${line.path}: it is stored in too many pieces`, {
          hint: 'take a full backup (--full), or split the file',
        });
      }
      if (this.#chunkBytes + bytes > this.#chunk.length) await this.#cut();
      this.#chunkBytes += this.#chunk.write(text, this.#chunkBytes);
    }
  }

  /** Ends this list and makes ready for another. */
  async finish(): Promise<Extent[]> {
    await this.#cut();
    return this.#chunks.splice(0);
  }

  async #cut(): Promise<void> {
    if (this.#chunkBytes === 0) return;
    const chunk = this.#chunk.subarray(0, this.#chunkBytes);
    this.#chunks.push(this.#findChunk?.(chunk) ?? (await this.#packs.append(chunk, this.#codec)));
    this.#chunkBytes = 0;
  }
}

/** The entries of a list, one chunk in memory at a time. No path leads outside the backup. */
export async function* readFileList(
  fetcher: FrameFetcher,
  chunks: readonly Extent[],
  onChunk?: (chunk: Buffer, extent: Extent) => void,
): AsyncGenerator<Entry> {
  const codec = new FrameCodec();
  const buffer = Buffer.allocUnsafe(FRAME_BYTES_MAX);
  let entry: Entry | undefined;
  let characters = 0;
  let object = '';
  for (let first = 0; first < chunks.length; first += CHUNKS_AT_ONCE) {
    const wanted = chunks.slice(first, first + CHUNKS_AT_ONCE).map((extent) => ({ extent }));
    for await (const [{ extent }, frame] of fetcher.fetch('meta', wanted)) {
      object = fetcher.objectOf('meta', extent);
      const chunk = frame.decodeInto(buffer, codec);
      onChunk?.(chunk, extent);
      const lines = chunk.toString().split('\n');
      if (lines.pop() !== '') throw new DamageError(object, 'a chunk of the file list ends within a line');
      for (const line of lines) {
        characters = (entry ? characters : 0) + line.length;
        if (characters > ENTRY_CHARACTERS_MAX) throw new DamageError(object, 'an entry of the file list is too long');
        if (entry) entry.spans.push(parseStored(object, Span, line));
        // Not a spread, which takes V8 as long as the parsing.
        else entry = Object.assign(parseStored(object, EntryLine, line), { spans: [] });
        if (entry.type === 'file' && entry.spans.length < spansIn(entry.size)) continue;
        yield entry;
        entry = undefined;
      }
    }
  }
  if (entry) throw new DamageError(object, `the file list ends before the last span of ${entry.path}`);
}
