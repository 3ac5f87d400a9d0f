import type { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { BackupError, hasCode } from '../../common/errors.js';
import { copyBytes, freeBytes } from '../../io/raw-bytes.js';
import { checkName, objectTooLarge, objectTooShort } from '../objects.js';
import type { ObjectStart } from '../rate-limit.js';
import type { CallOptions, GetOptions } from '../storage.js';
import { Hedge } from './hedge.js';

const TEXT_BYTES_MAX = 32 * 1024 * 1024;

export interface ByteRange {
  readonly offset: number;
  readonly end: number;
}

/** A reply whose body has not been read. */
export interface Download {
  readonly body: Readable;
  /** Its Content-Length and its Content-Range. */
  readonly bytes: number | undefined;
  readonly range: string | undefined;
}

/** What differs from one store to another. */
interface Origin {
  readonly url: string;
  request(name: string, range: ByteRange | undefined, signal: AbortSignal | undefined): Promise<Download>;
  explain(error: unknown, action: string): BackupError;
}

/** Reads objects over HTTP, and checks that each reply is the range that was asked for, whole. */
export class Downloads {
  readonly #origin: Origin;
  readonly #hedge = new Hedge();

  constructor(origin: Origin) {
    this.#origin = origin;
  }

  get(name: string, { maxBytes, signal }: GetOptions): Promise<Buffer> {
    return this.#download(name, undefined, signal, async ({ body, bytes }) => {
      if (bytes !== undefined && bytes > maxBytes) throw objectTooLarge(this.#origin.url, name, maxBytes);
      const chunks: Buffer[] = [];
      const received = await receive(body, maxBytes, (chunk) => chunks.push(chunk));
      if (received === null) throw objectTooLarge(this.#origin.url, name, maxBytes);
      const whole = Buffer.concat(chunks);
      chunks.forEach(freeBytes);
      return whole;
    });
  }

  async getStart(name: string, bytes: number, { signal }: CallOptions = {}): Promise<ObjectStart> {
    try {
      return await this.#download(name, { offset: 0, end: bytes }, signal, async (reply) => {
        // Without a range, the reply is the whole object.
        const sizeBytes = Number(reply.range ? /^bytes 0-\d+\/(\d+)$/.exec(reply.range)?.[1] : reply.bytes);
        if (Number.isNaN(sizeBytes) || (!reply.range && sizeBytes > bytes)) throw this.#wrongRange(name);
        const chunks: Buffer[] = [];
        if ((await receive(reply.body, bytes, (chunk) => chunks.push(chunk))) !== Math.min(bytes, sizeBytes))
          throw this.#wrongLength(name);
        return { data: Buffer.concat(chunks), sizeBytes };
      });
    } catch (error) {
      if (!hasCode(error, 'OBJECT_DAMAGED')) throw error;
      // An empty object has no range at all.
      return { data: await this.get(name, { maxBytes: 0, signal }), sizeBytes: 0 };
    }
  }

  async readInto(name: string, offset: number, target: Uint8Array, options?: CallOptions): Promise<void> {
    if (target.length === 0) return;
    const end = offset + target.length;
    await this.#download(name, { offset, end }, options?.signal, async ({ body, bytes, range }) => {
      // A store may answer a range that covers the whole object as if none had been asked for.
      const [, first = 0, last = (bytes ?? Number.NaN) - 1, size = bytes] =
        /^bytes (\d+)-(\d+)\/(\d+|\*)$/.exec(range ?? '')?.map(Number) ?? [];
      if (size !== undefined && size < end) throw objectTooShort(this.#origin.url, name, end);
      if (first !== offset || last !== end - 1) throw this.#wrongRange(name);
      const received = await receive(body, target.length, (chunk, at) => {
        copyBytes(chunk, target, at);
        freeBytes(chunk);
      });
      if (received !== target.length) throw this.#wrongLength(name);
    });
  }

  async #download<Result>(
    name: string,
    range: ByteRange | undefined,
    signal: AbortSignal | undefined,
    consume: (reply: Download) => Promise<Result>,
  ): Promise<Result> {
    checkName(name);
    let reply: Download | undefined;
    try {
      reply = await this.#hedge.first(
        () => this.#origin.request(name, range, signal),
        ({ body }) => body.destroy(),
      );
      return await consume(reply);
    } catch (error) {
      throw this.#origin.explain(error, `read ${name} from ${this.#origin.url}`);
    } finally {
      if (!reply?.body.readableEnded) reply?.body.destroy();
    }
  }

  #wrongRange(name: string): BackupError {
    return this.#badReply('STORAGE_FAILED', name, 'the store sent another range than was asked for');
  }

  #wrongLength(name: string): BackupError {
    return this.#badReply('STORAGE_UNAVAILABLE', name, 'the reply has the wrong length');
  }

  #badReply(code: 'STORAGE_FAILED' | 'STORAGE_UNAVAILABLE', name: string, why: string): BackupError {
    return new BackupError(code, `cannot read ${name} from ${this.#origin.url}: ${why}`, {
      hint: 'check the endpoint, and any proxy in front of it',
    });
  }
}

/** The value of a Range header. */
export function rangeHeader({ offset, end }: ByteRange): string {
  return `bytes=${offset}-${end - 1}`;
}

/** Hands over a body's chunks with their offsets. Returns its length, or null as soon as that passes `maxBytes`. */
async function receive(
  body: Readable,
  maxBytes: number,
  take: (chunk: Buffer, at: number) => void,
): Promise<number | null> {
  let bytes = 0;
  body.on('data', (chunk: Buffer) => {
    const at = bytes;
    bytes += chunk.length;
    if (bytes > maxBytes) body.destroy();
    else if (!body.destroyed) take(chunk, at);
  });
  await finished(body).catch((error: unknown) => {
    if (bytes <= maxBytes) throw error;
  });
  return bytes > maxBytes ? null : bytes;
}

/** A reply that is text, such as XML. No store's comes near the limit. */
export async function receiveText(body: Readable): Promise<string> {
  const chunks: Buffer[] = [];
  if ((await receive(body, TEXT_BYTES_MAX, (chunk) => chunks.push(chunk))) === null)
    throw new Error(`the reply is longer than ${TEXT_BYTES_MAX} bytes`);
  return new TextDecoder().decode(Buffer.concat(chunks));
}
