import { hasCode } from '../../common/errors.js';
import { confirmOwn } from '../exclusive-put.js';
import { deleteEach } from '../http/deletes.js';
import { type ByteRange, type Download, Downloads, rangeHeader, receiveText } from '../http/downloads.js';
import { contentMd5, suitsColdClass } from '../http/uploads.js';
import { checkName, OfflineReadError, objectNotFound, objectTooShort } from '../objects.js';
import type { PacedPutOptions } from '../rate-limit.js';
import type { ListPage, PagedStore } from '../retry.js';
import type { CallOptions, ListOptions } from '../storage.js';
import type { AzureConnection } from './connection.js';
import { AzureRefusal, isRefusal } from './errors.js';
import { AzureListing } from './listing.js';

/** Deletes cost nothing, and a batch of them needs a signature for each and fails in parts all the same. */
const DELETES_IN_FLIGHT = 32;
/** The last three come in place of the first two if the blob is immutable, or the SAS token may only create. */
const NAME_TAKEN = [
  'BlobAlreadyExists',
  'ConditionNotMet',
  'BlobImmutableDueToPolicy',
  'BlobImmutableDueToLegalHold',
  'UnauthorizedBlobOverwrite',
];

/** Block blobs below a prefix of a container. Each call is tried once; `withRetry` makes a `Storage` of it. */
export class AzureStore implements PagedStore {
  readonly url: string;
  readonly deleteBatchNames = 1000;
  readonly #connection: AzureConnection;
  readonly #tier: string | undefined;
  readonly #listing: AzureListing;
  readonly #downloads: Downloads;

  constructor(connection: AzureConnection, tier: string | undefined) {
    this.url = connection.url;
    this.#connection = connection;
    this.#tier = tier;
    this.#listing = new AzureListing(connection);
    this.#downloads = new Downloads({
      url: this.url,
      request: (name, range, signal) => this.#getBlob(name, range, signal),
      explain: (error, action) => connection.explain(error, action),
    });
  }

  readonly get: PagedStore['get'] = (...call) => this.#downloads.get(...call);
  readonly getStart: PagedStore['getStart'] = (...call) => this.#downloads.getStart(...call);
  readonly readInto: PagedStore['readInto'] = (...call) => this.#downloads.readInto(...call);

  async prepare(options?: CallOptions): Promise<void> {
    // Unlike Get Container Properties, a listing is open to a SAS token for the container.
    await this.#explained(`open ${this.url}`, this.#listing.request('', { maxresults: 1 }, options?.signal));
  }

  async put(name: string, data: Uint8Array, options: PacedPutOptions = {}): Promise<void> {
    await this.#explained(`write ${checkName(name)} to ${this.url}`, this.#put(name, data, options));
  }

  listPage(prefix: string, token: string | undefined, options: ListOptions = {}): Promise<ListPage> {
    return this.#explained(`list ${this.url}`, this.#listing.page(prefix, token, options));
  }

  folders(prefix: string, options?: CallOptions): Promise<string[]> {
    return this.#explained(`list ${this.url}`, this.#listing.folders(prefix, '', options?.signal));
  }

  deletePending(pending: Set<string>, options?: CallOptions): Promise<void> {
    for (const name of pending) checkName(name);
    return deleteEach(pending, options?.signal, {
      inFlight: DELETES_IN_FLIGHT,
      remove: (name, signal) => this.#deleteBlob(name, signal),
      explain: (error, name) => this.#connection.explain(error, `delete ${name} from ${this.url}`),
    });
  }

  async keepsDeleted({ signal }: CallOptions = {}): Promise<boolean> {
    const connection = this.#connection;
    if (connection.keepsDeleted) return true;
    type Properties = { DeleteRetentionPolicy?: { Enabled?: string } };
    // Rights to a container do not reach the account's settings.
    const properties = await connection
      .send({ method: 'GET', to: 'account', query: { restype: 'service', comp: 'properties' }, signal })
      .then((reply) => connection.readXml<Properties>(reply, 'StorageServiceProperties'))
      .catch(() => null);
    return properties?.DeleteRetentionPolicy?.Enabled === 'true';
  }

  async close(): Promise<void> {
    this.#connection.close();
  }

  async #put(name: string, data: Uint8Array, options: PacedPutOptions): Promise<void> {
    try {
      await this.#putBlob(name, data, options, { 'if-none-match': '*' });
    } catch (refusal) {
      if (!isRefusal(refusal, ...NAME_TAKEN)) throw refusal;
      await confirmOwn({ storage: this, name, data, signal: options.signal }).catch((error: unknown) => {
        if (options.exclusive || !hasCode(error, 'OBJECT_EXISTS')) throw error;
        return this.#putBlob(name, data, options, {});
      });
    }
  }

  /** One request, which Azure commits whole or not at all, and only if the MD5 is right. */
  async #putBlob(blob: string, body: Uint8Array, options: PacedPutOptions, condition: object): Promise<void> {
    const headers = {
      ...condition,
      'x-ms-blob-type': 'BlockBlob',
      'content-md5': contentMd5(body),
      ...(this.#tier && suitsColdClass(body, options) && { 'x-ms-access-tier': this.#tier }),
    };
    const { signal, pace } = options;
    await receiveText(await this.#connection.send({ method: 'PUT', to: { blob }, headers, body, signal, pace }));
  }

  async #getBlob(blob: string, range: ByteRange | undefined, signal: AbortSignal | undefined): Promise<Download> {
    try {
      const headers: Record<string, string> = range ? { 'x-ms-range': rangeHeader(range) } : {};
      const body = await this.#connection.send({ method: 'GET', to: { blob }, headers, signal });
      const { 'content-length': length, 'content-range': sent } = body.headers;
      return { body, bytes: length === undefined ? undefined : Number(length), range: sent };
    } catch (error) {
      // A missing container and a wrong endpoint are 404s too, and neither shows that the blob is absent.
      if (isRefusal(error, 'BlobNotFound')) throw objectNotFound(this.url, blob);
      if (isRefusal(error, 'BlobArchived', 'BlobBeingRehydrated'))
        throw new OfflineReadError(this.url, blob, 'Archive');
      const isPastEnd = range && error instanceof AzureRefusal && error.status === 416;
      throw isPastEnd ? objectTooShort(this.url, blob, range.end) : error;
    }
  }

  /** A blob that has snapshots stays: whoever made them wants them. */
  async #deleteBlob(blob: string, signal: AbortSignal | undefined): Promise<void> {
    try {
      await receiveText(await this.#connection.send({ method: 'DELETE', to: { blob }, signal }));
    } catch (error) {
      if (!isRefusal(error, 'BlobNotFound')) throw error;
    }
  }

  #explained<Result>(action: string, call: Promise<Result>): Promise<Result> {
    return call.catch((error: unknown) => {
      throw this.#connection.explain(error, action);
    });
  }
}
