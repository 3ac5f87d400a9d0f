import type { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import type { InvalidObjectState, ListObjectsV2Request } from '@aws-sdk/client-s3';
import { BackupError, hasCode } from '../../common/errors.js';
import { copyBytes, freeBytes } from '../../io/raw-bytes.js';
import { Hedge } from '../http/hedge.js';
import {
  checkName,
  checkPrefix,
  isInternal,
  OfflineReadError,
  objectNotFound,
  objectTooLarge,
  objectTooShort,
} from '../objects.js';
import type { ObjectStart } from '../rate-limit.js';
import type { ListPage, PagedStore } from '../retry.js';
import type { CallOptions, GetOptions, ListOptions, PutOptions } from '../storage.js';
import { S3Archives } from './archive-classes.js';
import type { S3Connection } from './connection.js';
import { S3Deleter } from './deleter.js';
import { explainS3Error, s3FailureOf } from './errors.js';
import { S3Writer } from './writer.js';

/** Objects below a prefix of an S3 bucket. Each call is tried once; `withRetry` makes a `Storage` of it. */
export class S3Store implements PagedStore {
  readonly url: string;
  readonly deleteBatchNames = 1000;
  readonly #connection: S3Connection;
  readonly #writer: S3Writer;
  readonly #archives: S3Archives;
  readonly #deleter: S3Deleter;
  readonly #downloads = new Hedge();
  readonly #listings = new Hedge();
  /** A directory bucket does not. A full page, which a caller has seen before it lists in parts, shows that. */
  #listsInOrder = true;

  constructor(connection: S3Connection) {
    this.url = connection.url;
    this.#connection = connection;
    this.#archives = new S3Archives(connection);
    this.#deleter = new S3Deleter(connection);
    this.#writer = new S3Writer(connection, {
      url: this.url,
      get: (name, options) => this.get(name, options),
      list: async (namePrefix, signal) => (await this.#list(namePrefix, {}, signal)).objects,
      remove: (name, signal) => this.#deleter.deleteOne(name, signal),
    });
  }

  async prepare(options?: CallOptions): Promise<void> {
    // Unlike HeadBucket, a listing explains its refusals and is allowed by a policy for one prefix.
    await this.#explained(`open ${this.url}`, () => this.#list('', { MaxKeys: 1 }, options?.signal));
  }

  put(name: string, data: Uint8Array, options: PutOptions = {}): Promise<void> {
    return this.#explained(`write ${checkName(name)} to ${this.url}`, () => this.#writer.put(name, data, options));
  }

  get(name: string, { maxBytes, signal }: GetOptions): Promise<Buffer> {
    return this.#download(name, undefined, signal, async ({ body, bytes }) => {
      if (bytes !== undefined && bytes > maxBytes) throw objectTooLarge(this.url, name, maxBytes);
      const chunks: Buffer[] = [];
      const received = await receive(body, maxBytes, (chunk) => chunks.push(chunk));
      if (received === null) throw objectTooLarge(this.url, name, maxBytes);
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
      if (size !== undefined && size < end) throw objectTooShort(this.url, name, end);
      if (first !== offset || last !== end - 1) throw this.#wrongRange(name);
      const received = await receive(body, target.length, (chunk, at) => {
        copyBytes(chunk, target, at);
        freeBytes(chunk);
      });
      if (received !== target.length) throw this.#wrongLength(name);
    });
  }

  listPage(prefix: string, token: string | undefined, { folders, signal }: ListOptions = {}): Promise<ListPage> {
    return this.#explained(`list ${this.url}`, async () => {
      const [first, last] = folders ?? [];
      const isOne = first !== undefined && first === last;
      const StartAfter = first && !isOne && !token ? `${this.#connection.prefix}${prefix}${first}/` : undefined;
      const below = checkPrefix(isOne ? `${prefix}${first}/` : prefix);
      const { objects, nextToken } = await this.#list(below, { ContinuationToken: token, StartAfter }, signal);
      // Consoles make an empty object to stand for a folder.
      return { objects: objects.filter(({ name }) => /[^/]$/.test(name) && !isInternal(name)), nextToken };
    });
  }

  folders(prefix: string, { signal }: CallOptions = {}): Promise<string[] | null> {
    return this.#explained(`list ${this.url}`, async () => {
      if (!this.#listsInOrder) return null;
      const all: string[] = [];
      let token: string | undefined;
      do {
        const page = await this.#list(checkPrefix(prefix), { ContinuationToken: token, Delimiter: '/' }, signal);
        if (page.objects.some(({ name }) => name.includes('/', prefix.length))) return null;
        all.push(...page.folders.map((folder) => folder.slice(prefix.length, -1)));
        token = page.nextToken;
      } while (token !== undefined);
      return all;
    });
  }

  deletePending(pending: Set<string>, { signal }: CallOptions = {}): Promise<void> {
    for (const name of pending) checkName(name);
    return this.#explained(`delete from ${this.url}`, () => this.#deleter.deletePending(pending, signal));
  }

  async keepsDeleted({ signal }: CallOptions = {}): Promise<boolean> {
    if (this.#deleter.hasLeftDeleteMarker) return true;
    const input = { Bucket: this.#connection.bucket };
    // Not every store has this request, and not every policy allows it.
    const reply = await this.#connection
      .send(signal, (client, options) => client.getBucketVersioning(input, options))
      .catch(() => null);
    return reply?.Status === 'Enabled';
  }

  async close(): Promise<void> {
    this.#connection.close();
  }

  #download<Result>(
    name: string,
    range: { readonly offset: number; readonly end: number } | undefined,
    signal: AbortSignal | undefined,
    consume: (reply: { body: Readable; bytes: number | undefined; range: string | undefined }) => Promise<Result>,
  ): Promise<Result> {
    const { bucket, prefix } = this.#connection;
    const input = {
      Bucket: bucket,
      Key: prefix + checkName(name),
      Range: range && `bytes=${range.offset}-${range.end - 1}`,
    };
    return this.#explained(`read ${name} from ${this.url}`, async () => {
      const reply = await this.#downloads
        .first(
          () => this.#connection.send(signal, (client, options) => client.getObject(input, options)),
          ({ Body }) => (Body as Readable).destroy(),
        )
        .catch((error: unknown) => {
          const failure = s3FailureOf(error);
          // A missing bucket and a wrong endpoint are 404s too, and neither shows that the object is absent.
          if (failure.name === 'NoSuchKey') throw objectNotFound(this.url, name);
          if (failure.name === 'InvalidObjectState') {
            const { StorageClass, AccessTier } = error as InvalidObjectState;
            throw new OfflineReadError(this.url, name, AccessTier ?? StorageClass);
          }
          throw range && failure.status === 416 ? objectTooShort(this.url, name, range.end) : error;
        });
      const body = reply.Body as Readable;
      try {
        return await consume({ body, bytes: reply.ContentLength, range: reply.ContentRange });
      } finally {
        if (!body.readableEnded) body.destroy();
      }
    });
  }

  async #list(
    namePrefix: string,
    paging: Pick<ListObjectsV2Request, 'MaxKeys' | 'ContinuationToken' | 'StartAfter' | 'Delimiter'>,
    signal: AbortSignal | undefined,
  ): Promise<ListPage & { readonly folders: readonly string[] }> {
    const { bucket, prefix } = this.#connection;
    const input = { Bucket: bucket, Prefix: prefix + namePrefix, ...paging };
    const reply = await this.#listings.first(() =>
      this.#connection.send(signal, (client, options) => client.listObjectsV2(input, options)),
    );
    const nextToken = (reply.IsTruncated && reply.NextContinuationToken) || undefined;
    // The SDK reads any web page as an empty listing.
    if (
      reply.IsTruncated === undefined ||
      (reply.IsTruncated && [undefined, paging.ContinuationToken].includes(nextToken))
    ) {
      throw this.#badReply('STORAGE_FAILED', 'list', 'the reply is not a complete S3 listing');
    }
    const archived = await this.#archives.among(reply.Contents ?? [], input, signal);
    const objects = (reply.Contents ?? []).map(({ Key = '', Size = 0, LastModified = new Date() }) => ({
      name: Key.slice(prefix.length),
      bytes: Size,
      modifiedAt: LastModified,
      ...archived.get(Key),
    }));
    this.#listsInOrder &&= objects.every(({ name }, i) => name >= (objects[i - 1]?.name ?? ''));
    const folders = (reply.CommonPrefixes ?? []).map(({ Prefix = '' }) => Prefix.slice(prefix.length));
    return { objects, folders, nextToken };
  }

  #wrongRange(name: string): BackupError {
    return this.#badReply('STORAGE_FAILED', `read ${name} from`, 'the store sent another range than was asked for');
  }

  #wrongLength(name: string): BackupError {
    return this.#badReply('STORAGE_UNAVAILABLE', `read ${name} from`, 'the reply has the wrong length');
  }

  #badReply(code: 'STORAGE_FAILED' | 'STORAGE_UNAVAILABLE', action: string, why: string): BackupError {
    return new BackupError(code, `cannot ${action} ${this.url}: ${why}`, {
      hint: 'check that the endpoint is an S3 API, and any proxy in front of it',
    });
  }

  async #explained<Result>(action: string, call: () => Promise<Result>): Promise<Result> {
    try {
      return await call();
    } catch (error) {
      throw explainS3Error(error, action, this.#connection);
    }
  }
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
