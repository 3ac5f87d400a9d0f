import pLimit, { type LimitFunction } from 'p-limit';
import { toBackupError } from '../errors.js';
import { book, type Meter, takeTurn } from '../host/meter.js';
import type { PutOptions, Storage } from './storage.js';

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
export function cappedPut(storage: Storage, meter: Meter, pacesItself: boolean): Storage['put'] {
  const sliceBytes = Math.max(SLICE_BYTES_MIN, Math.floor(meter.perSecond * SLICE_SECONDS));
  const largeUploads = pLimit(1 + Math.ceil(meter.perSecond / BYTES_PER_SECOND_FOR_EACH));
  return async (name, data, options = {}) => {
    const { signal, isShortLived } = options;
    if (isShortLived && data.length <= RECORD_BYTES) {
      book(meter, data.length);
      return storage.put(name, data, options);
    }
    const pace: UploadPace = { sliceBytes, admit: (bytes) => takeTurn(meter, bytes, signal) };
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
