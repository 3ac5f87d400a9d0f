import pLimit, { type LimitFunction } from 'p-limit';
import { toBackupError } from '../common/errors.js';
import { admitRead, type Caps, readBytesMax } from '../throttle/caps.js';
import { book, type RateLimiter, takeTurn } from '../throttle/rate-limiter.js';
import { objectTooLarge } from './objects.js';
import type { CallOptions, PutOptions, Storage } from './storage.js';
import { wrapStorage } from './wrap.js';

/** The caps that one job's use of a store counts against. */
export type StorageCaps = Partial<Pick<Caps, 'readBytes' | 'reads' | 'uploadBytes'>>;

/**
 * Keeps `storage` to the caps, and is `storage` itself where there are none. `own` is given for our own stores, which
 * can read and write a part of an object at a time.
 */
export function cappedStorage(storage: Storage, caps: StorageCaps = {}, own?: ReadsInParts): Storage {
  const { readBytes, reads, uploadBytes } = caps;
  if (!readBytes && !reads && !uploadBytes) return storage;
  return {
    ...wrapStorage(storage),
    ...(uploadBytes && { put: cappedPut(storage, uploadBytes, own !== undefined) }),
    ...((readBytes || reads) && cappedReads(storage, { readBytes, reads }, own)),
  };
}

/** Enough to hide a distant store's latency from one caller. */
const PARTS_IN_FLIGHT = 4;
/** What is asked for of an object of unknown size, and paid for only afterwards. */
const START_BYTES = 64 * 1024;

/** What our own stores add to `Storage`, so that a whole object need not come in one burst. */
export interface ReadsInParts {
  /** The store splits a longer read, and each piece counts. */
  readonly readBytesMax: number;
  /** Up to `bytes` from the start of an object, and the size of all of it. */
  getStart(name: string, bytes: number, options?: CallOptions): Promise<ObjectStart>;
}

export interface ObjectStart {
  readonly data: Buffer;
  readonly sizeBytes: number;
}

/**
 * Reads in ranges that each wait for their turn before they are asked for. Taking one long reply slowly would not do:
 * the kernel accepts megabytes of it at once, and then the connection looks dead to both ends.
 */
function cappedReads(
  storage: Storage,
  caps: Pick<Caps, 'readBytes' | 'reads'>,
  own: ReadsInParts | undefined,
): Pick<Storage, 'get' | 'readInto'> {
  const partBytes = Math.min(readBytesMax(caps), own?.readBytesMax ?? Number.POSITIVE_INFINITY);

  const readInto: Storage['readInto'] = async (name, offset, target, options) => {
    const reading: Promise<void>[] = [];
    let hasFailed = false;
    try {
      for (let at = 0; at < target.length && !hasFailed; at += partBytes) {
        const part = target.subarray(at, at + partBytes);
        await reading.at(-PARTS_IN_FLIGHT);
        await admitRead(caps, part.length, options?.signal);
        const read = storage.readInto(name, offset + at, part, options);
        read.catch(() => {
          hasFailed = true;
        });
        reading.push(read);
      }
    } finally {
      // The caller reuses `target` as soon as this settles.
      await Promise.allSettled(reading);
    }
    await Promise.all(reading);
  };

  const payFor = async ({ length }: Buffer, signal: AbortSignal | undefined): Promise<void> => {
    for (let at = 0; caps.readBytes && at < length; at += partBytes)
      await takeTurn(caps.readBytes, Math.min(partBytes, length - at), signal);
  };

  const get: Storage['get'] = async (name, options) => {
    const { maxBytes, signal } = options;
    await admitRead(caps, 0, signal);
    if (!own || !Number.isFinite(partBytes)) {
      const whole = await storage.get(name, options);
      await payFor(whole, signal);
      return whole;
    }
    const { data, sizeBytes } = await own.getStart(name, caps.readBytes ? START_BYTES : partBytes, options);
    await payFor(data, signal);
    if (sizeBytes > maxBytes) throw objectTooLarge(storage.url, name, maxBytes);
    if (data.length === sizeBytes) return data;
    const whole = Buffer.allocUnsafeSlow(sizeBytes);
    await readInto(name, data.length, whole.subarray(data.copy(whole)), options);
    return whole;
  };

  return { get, readInto };
}

/** Uploads take turns of about this length, so none is silent for long enough to count as stalled. */
const SLICE_SECONDS = 0.02;
const SLICE_BYTES_MIN = 512;
/** Few uploads share the rate, so that they finish one after another and an interruption cuts few of them short. */
const BYTES_PER_SECOND_FOR_EACH = 2e6;
/** Up to this size, such as most indexes, an object does not queue behind packs. */
const SMALL_BYTES = 128 * 1024;
/** A job's own record counts, but never waits: others judge by it whether the job is alive. */
const RECORD_BYTES = 4096;

/** How one of our own stores is to spread an object out as it writes it. */
export interface UploadPace {
  readonly sliceBytes: number;
  /** Resolves when that many more bytes may go. */
  admit(bytes: number): Promise<void>;
}

export interface PacedPutOptions extends PutOptions {
  readonly pace?: UploadPace | undefined;
}

/** `put` within a rate. A store that cannot pace itself gets each object once all of it is paid for. */
function cappedPut(storage: Storage, limiter: RateLimiter, pacesItself: boolean): Storage['put'] {
  const sliceBytes = Math.max(SLICE_BYTES_MIN, Math.floor(limiter.perSecond * SLICE_SECONDS));
  const largeUploads = pLimit(1 + Math.ceil(limiter.perSecond / BYTES_PER_SECOND_FOR_EACH));
  return async (name, data, options = {}) => {
    const { signal, isShortLived } = options;
    if (isShortLived && data.length <= RECORD_BYTES) {
      book(limiter, data.length);
      return storage.put(name, data, options);
    }
    const pace: UploadPace = { sliceBytes, admit: (bytes) => takeTurn(limiter, bytes, signal) };
    const paced: PacedPutOptions = { ...options, pace };
    const send = async (): Promise<void> => {
      if (pacesItself) return storage.put(name, data, paced);
      for (let at = 0; at < data.length; at += sliceBytes) await pace.admit(Math.min(sliceBytes, data.length - at));
      return storage.put(name, data, options);
    };
    return isShortLived || data.length <= SMALL_BYTES ? send() : inTurn(largeUploads, signal, send);
  };
}

/** An abort ends the wait for a turn. A call that has begun is left to settle, as it still holds the caller's buffer. */
function inTurn(limit: LimitFunction, signal: AbortSignal | undefined, call: () => Promise<void>): Promise<void> {
  return new Promise((resolve, reject) => {
    const leave = (): void => reject(toBackupError(signal?.reason, signal));
    if (signal?.aborted) return leave();
    signal?.addEventListener('abort', leave);
    limit(async () => {
      signal?.removeEventListener('abort', leave);
      if (!signal?.aborted) await call().then(resolve, reject);
    });
  });
}
