import type { _Object, ListObjectsV2Request } from '@aws-sdk/client-s3';
import pLimit from 'p-limit';
import type { StoredObject } from '../storage.js';
import type { S3Connection } from './connection.js';
import { isUnsupported, s3FailureOf } from './errors.js';

/** GLACIER_IR is read at once, whatever its name suggests. */
const ARCHIVE_CLASSES = ['GLACIER', 'DEEP_ARCHIVE'];
/** Intelligent-Tiering archives nothing that is younger or smaller. */
const TIERED_AGE_MIN_MS = 90 * 24 * 3_600_000;
const TIERED_BYTES_MIN = 128 * 1024;
/** With the listener that each request adds to the caller's signal, this stays under Node's leak warning. */
const REQUESTS_IN_FLIGHT = 8;

type Archived = [key: string, state: Required<Pick<StoredObject, 'archiveClass' | 'isOffline'>>];

/** Finds which listed objects lie in an archive storage class. A listing without any costs no further request. */
export class S3Archives {
  readonly #connection: S3Connection;
  #mayHaveArchiveTiers: boolean | undefined;

  constructor(connection: S3Connection) {
    this.#connection = connection;
  }

  /** By key. `listed` is the reply to `request`. */
  async among(
    listed: readonly _Object[],
    request: ListObjectsV2Request,
    signal: AbortSignal | undefined,
  ): Promise<Map<Archived[0], Archived[1]>> {
    return new Map([...(await this.#byClass(listed, request, signal)), ...(await this.#byTier(listed, signal))]);
  }

  async #byClass(listed: readonly _Object[], request: ListObjectsV2Request, signal?: AbortSignal): Promise<Archived[]> {
    const archived = listed.filter(({ StorageClass = '' }) => ARCHIVE_CLASSES.includes(StorageClass));
    if (archived.length === 0) return [];
    // Not asked for in every listing, since some stores refuse a header that they do not know.
    const input: ListObjectsV2Request = { ...request, OptionalObjectAttributes: ['RestoreStatus'] };
    const reply = await this.#connection
      .send(signal, (client, options) => client.listObjectsV2(input, options))
      .catch((error: unknown) => (isUnsupported(error) ? null : Promise.reject(error)));
    const restored = new Set(
      reply?.Contents?.filter((one) => one.RestoreStatus?.RestoreExpiryDate).map(({ Key }) => Key),
    );
    const offline = await this.#unreadable(
      archived.flatMap(({ Key = '' }) => (restored.has(Key) ? [] : Key)),
      signal,
    );
    return archived.map(({ Key = '', StorageClass = '' }) => [
      Key,
      { archiveClass: StorageClass, isOffline: offline.has(Key) },
    ]);
  }

  /** Some stores list no RestoreStatus, or can read what they call GLACIER. If the first key shows that, all are tried. */
  async #unreadable(keys: readonly string[], signal?: AbortSignal): Promise<Set<string>> {
    const isRefused = async (Key: string): Promise<boolean> => {
      const input = { Bucket: this.#connection.bucket, Key, Range: 'bytes=0-0' };
      try {
        const reply = await this.#connection.send(signal, (client, options) => client.getObject(input, options));
        await reply.Body?.transformToByteArray();
        return false;
      } catch (error) {
        const { name, status } = s3FailureOf(error);
        if (name !== 'InvalidObjectState' && status !== 404 && status !== 416) throw error;
        return name === 'InvalidObjectState';
      }
    };
    if (keys[0] === undefined || (await isRefused(keys[0]))) return new Set(keys);
    const refused = await forAll(keys, isRefused);
    return new Set(keys.filter((_, i) => refused[i]));
  }

  // A listing does not give the tier. HeadObject does, and does not count as an access that would change it.
  async #byTier(listed: readonly _Object[], signal?: AbortSignal): Promise<Archived[]> {
    const old = listed.filter(
      ({ StorageClass, Size = 0, LastModified = new Date() }) =>
        StorageClass === 'INTELLIGENT_TIERING' &&
        Size >= TIERED_BYTES_MIN &&
        Date.now() - LastModified.getTime() >= TIERED_AGE_MIN_MS,
    );
    if (old.length === 0 || !(await this.#mayArchive(signal))) return [];
    const tierOf = async ({ Key = '' }: _Object): Promise<Archived[]> => {
      const reply = await this.#connection
        .send(signal, (client, options) => client.headObject({ Bucket: this.#connection.bucket, Key }, options))
        .catch((error: unknown) => (s3FailureOf(error).status === 404 ? null : Promise.reject(error)));
      return reply?.ArchiveStatus ? [[Key, { archiveClass: reply.ArchiveStatus, isOffline: true }]] : [];
    };
    return (await forAll(old, tierOf)).flat();
  }

  /** The archive tiers are off unless the bucket has a configuration for them, which not every policy lets us see. */
  async #mayArchive(signal?: AbortSignal): Promise<boolean> {
    const input = { Bucket: this.#connection.bucket };
    this.#mayHaveArchiveTiers ??= await this.#connection
      .send(signal, (client, options) => client.listBucketIntelligentTieringConfigurations(input, options))
      .then(
        (reply) => Boolean(reply.IntelligentTieringConfigurationList?.length),
        () => true,
      );
    return this.#mayHaveArchiveTiers;
  }
}

function forAll<Item, Result>(items: readonly Item[], ask: (item: Item) => Promise<Result>): Promise<Result[]> {
  const limit = pLimit(REQUESTS_IN_FLIGHT);
  return limit.map(items, ask).finally(() => limit.clearQueue());
}
