import { admitRead, type Caps, readBytesMax } from '../host/caps.js';
import { takeTurn } from '../host/meter.js';
import { objectTooLarge } from './objects.js';
import type { CallOptions, Storage } from './storage.js';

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
export function cappedReads(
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
