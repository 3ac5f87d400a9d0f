import type { Readable } from 'node:stream';
import type { InvalidObjectState, ListObjectsV2Request } from '@aws-sdk/client-s3';
import { BackupError } from '../../common/errors.js';
import { type ByteRange, type Download, Downloads, rangeHeader } from '../http/downloads.js';
import { Hedge } from '../http/hedge.js';
import { checkName, checkPrefix, isListed, OfflineReadError, objectNotFound, objectTooShort } from '../objects.js';
import type { ListPage, PagedStore } from '../retry.js';
import type { CallOptions, ListOptions, PutOptions } from '../storage.js';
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
  readonly #downloads: Downloads;
  readonly #listings = new Hedge();
  /** A directory bucket does not. A full page, which a caller has seen before it lists in parts, shows that. */
  #listsInOrder = true;

  constructor(connection: S3Connection) {
    this.url = connection.url;
    this.#connection = connection;
    this.#archives = new S3Archives(connection);
    this.#deleter = new S3Deleter(connection);
    this.#downloads = new Downloads({
      url: this.url,
      request: (name, range, signal) => this.#getObject(name, range, signal),
      explain: (error, action) => explainS3Error(error, action, connection),
    });
    this.#writer = new S3Writer(connection, {
      url: this.url,
      get: (name, options) => this.get(name, options),
      list: async (namePrefix, signal) => (await this.#list(namePrefix, {}, signal)).objects,
      remove: (name, signal) => this.#deleter.deleteOne(name, signal),
    });
  }

  readonly get: PagedStore['get'] = (...call) => this.#downloads.get(...call);
  readonly getStart: PagedStore['getStart'] = (...call) => this.#downloads.getStart(...call);
  readonly readInto: PagedStore['readInto'] = (...call) => this.#downloads.readInto(...call);

  async prepare(options?: CallOptions): Promise<void> {
    // Unlike HeadBucket, a listing explains its refusals and is allowed by a policy for one prefix.
    await this.#explained(`open ${this.url}`, () => this.#list('', { MaxKeys: 1 }, options?.signal));
  }

  put(name: string, data: Uint8Array, options: PutOptions = {}): Promise<void> {
    return this.#explained(`write ${checkName(name)} to ${this.url}`, () => this.#writer.put(name, data, options));
  }

  listPage(prefix: string, token: string | undefined, { folders, signal }: ListOptions = {}): Promise<ListPage> {
    return this.#explained(`list ${this.url}`, async () => {
      const [first, last] = folders ?? [];
      const isOne = first !== undefined && first === last;
      const StartAfter = first && !isOne && !token ? `${this.#connection.prefix}${prefix}${first}/` : undefined;
      const below = checkPrefix(isOne ? `${prefix}${first}/` : prefix);
      const { objects, nextToken } = await this.#list(below, { ContinuationToken: token, StartAfter }, signal);
      return { objects: objects.filter(({ name }) => isListed(name)), nextToken };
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

  async #getObject(name: string, range: ByteRange | undefined, signal: AbortSignal | undefined): Promise<Download> {
    const { bucket, prefix } = this.#connection;
    const input = { Bucket: bucket, Key: prefix + name, Range: range && rangeHeader(range) };
    try {
      const reply = await this.#connection.send(signal, (client, options) => client.getObject(input, options));
      return { body: reply.Body as Readable, bytes: reply.ContentLength, range: reply.ContentRange };
    } catch (error) {
      const failure = s3FailureOf(error);
      // A missing bucket and a wrong endpoint are 404s too, and neither shows that the object is absent.
      if (failure.name === 'NoSuchKey') throw objectNotFound(this.url, name);
      if (failure.name === 'InvalidObjectState') {
        const { StorageClass, AccessTier } = error as InvalidObjectState;
        throw new OfflineReadError(this.url, name, AccessTier ?? StorageClass);
      }
      throw range && failure.status === 416 ? objectTooShort(this.url, name, range.end) : error;
    }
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
      throw new BackupError('STORAGE_FAILED', `cannot list ${this.url}: the reply is not a complete S3 listing`, {
        hint: 'check that the endpoint is an S3 API, and any proxy in front of it',
      });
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

  async #explained<Result>(action: string, call: () => Promise<Result>): Promise<Result> {
    try {
      return await call();
    } catch (error) {
      throw explainS3Error(error, action, this.#connection);
    }
  }
}
