import pLimit from 'p-limit';
import type { MasterKey } from '../../codec/cipher.js';
import type { BufferPool } from '../../io/buffer-pool.js';
import type { Storage } from '../../storage/storage.js';
import { DamageError, mustExist, onlyDamage } from '../format/damage.js';
import { Envelope, type Frame, STORED_FRAME_BYTES_MAX } from '../format/envelope.js';
import type { Extent } from '../format/json.js';
import { type PackKind, packName } from '../format/layout.js';

const LOADS_AHEAD = 2;
/** Enough to ask for every layer of a span at once. */
const REQUESTS_AT_ONCE = 12;
/** Reading over a gap this small is cheaper than another request. */
const GAP_BYTES_MAX = 64 * 1024;
/** A request that began in a buffer fuller than this would soon be cut in two. */
const FULL_SHARE = 0.75;

export type PackStorage = Pick<Storage, 'readInto'> & { readonly key: MasterKey | null };

/** A buffer that is being filled. Each request gives its bytes. */
interface Loading {
  readonly reads: ReadonlyMap<RangeRequest, Promise<Buffer>>;
  release(): void;
}

/** Reads frames from one source's packs, joining neighbours into one ranged request and keeping some requests ahead. */
export class FrameFetcher {
  readonly #storage: PackStorage;
  readonly #source: string;
  readonly #buffers: BufferPool;
  readonly #limit = pLimit(REQUESTS_AT_ONCE);

  /** Each of `buffers` holds at least one frame of the largest size. Several `fetch` calls may share them. */
  constructor(storage: PackStorage, source: string, buffers: BufferPool) {
    this.#storage = storage;
    this.#source = source;
    this.#buffers = buffers;
  }

  /** A fetcher of the same packs that never waits for this one's buffers. */
  through(buffers: BufferPool): FrameFetcher {
    return new FrameFetcher(this.#storage, this.#source, buffers);
  }

  objectOf(kind: PackKind, [pack]: Extent): string {
    return packName(kind, this.#source, pack);
  }

  /** The frames in the order given. Each is valid until the next is asked for. */
  async *fetch<T extends Wanted>(kind: PackKind, wanted: readonly T[]): AsyncGenerator<[T, Frame]> {
    for await (const [item, frame] of this.attempt(kind, wanted)) {
      if (frame instanceof DamageError) throw frame;
      yield [item, frame];
    }
  }

  /** Like `fetch`, but gives the damage in place of a frame that cannot be had, and goes on. */
  async *attempt<T extends Wanted>(kind: PackKind, wanted: readonly T[]): AsyncGenerator<[T, Frame | DamageError]> {
    const loads = planLoads(wanted, this.#buffers.bufferBytes);
    const started: Loading[] = [];
    let next = 0;
    try {
      for (const { frames } of loads) {
        for (; next < loads.length && started.length <= LOADS_AHEAD; next++)
          started.push(this.#start(kind, loads[next] as BufferLoad<T>));
        const { reads, release } = started[0] as Loading;
        for (const [item, request] of frames)
          yield [item, await this.#open(kind, item.extent, request, reads).catch(onlyDamage)];
        started.shift();
        release();
      }
    } finally {
      for (const { release } of started) release();
    }
  }

  async #open(kind: PackKind, extent: Extent, request: RangeRequest | null, reads: Loading['reads']): Promise<Frame> {
    const [, offset, bytes] = extent;
    const object = this.objectOf(kind, extent);
    if (!request) throw new DamageError(object, `a frame of ${bytes} bytes is asked of it`);
    const stored = (await reads.get(request)) as Buffer;
    const at = offset - request.start;
    return Envelope.ofPack(object, this.#storage.key).openFrame(stored.subarray(at, at + bytes), offset);
  }

  #start(kind: PackKind, { requests }: BufferLoad<unknown>): Loading {
    const acquiring = this.#buffers.acquire();
    let isWanted = true;
    const read = async ({ pack, start, end }: RangeRequest, target: Buffer): Promise<Buffer> => {
      const name = packName(kind, this.#source, pack);
      const stored = target.subarray(0, end - start);
      if (isWanted) await mustExist(name, this.#storage.readInto(name, start, stored));
      return stored;
    };
    const reads = new Map<RangeRequest, Promise<Buffer>>();
    let used = 0;
    for (const request of requests) {
      const at = used;
      used += request.end - request.start;
      const reading = acquiring.then((buffer) => this.#limit(read, request, buffer.subarray(at)));
      reads.set(request, reading);
    }
    // A buffer may be reused only when the store has stopped writing to it.
    const idle = Promise.allSettled(reads.values()).then(() => acquiring);
    const release = (): void => {
      isWanted = false;
      idle.then((buffer) => this.#buffers.release(buffer));
    };
    return { reads, release };
  }
}

interface Wanted {
  /** Exactly one frame. */
  readonly extent: Extent;
}

interface RangeRequest {
  readonly pack: string;
  start: number;
  end: number;
}

/** The requests that fill one buffer, and the frames that they bring. A frame of an impossible size has no request. */
interface BufferLoad<T> {
  readonly requests: RangeRequest[];
  readonly frames: [T, RangeRequest | null][];
}

/** Cuts `wanted`, in order, into bufferfuls. Within each, neighbours in a pack share a request even if others come between. */
function planLoads<T extends Wanted>(wanted: readonly T[], bufferBytes: number): BufferLoad<T>[] {
  const loads: BufferLoad<T>[] = [];
  let load: BufferLoad<T> | undefined;
  let used = 0;
  for (const item of wanted) {
    const [pack, start, bytes] = item.extent;
    const end = start + bytes;
    let request = load?.requests.findLast(
      (near) => near.pack === pack && start - near.end <= GAP_BYTES_MAX && near.start - end <= GAP_BYTES_MAX,
    );
    const growth = request ? Math.max(0, end - request.end) + Math.max(0, request.start - start) : bytes;
    if (!load || used + growth > bufferBytes || (!request && used > FULL_SHARE * bufferBytes)) {
      load = { requests: [], frames: [] };
      loads.push(load);
      [request, used] = [undefined, 0];
    }
    if (bytes === 0 || bytes > STORED_FRAME_BYTES_MAX) {
      load.frames.push([item, null]);
      continue;
    }
    used += request ? growth : bytes;
    if (request) [request.start, request.end] = [Math.min(request.start, start), Math.max(request.end, end)];
    else load.requests.push({ pack, start, end });
    load.frames.push([item, request ?? (load.requests.at(-1) as RangeRequest)]);
  }
  return loads;
}
