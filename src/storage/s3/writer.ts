import { setTimeout as sleep } from 'node:timers/promises';
import { crc32c } from '../../common/crc32c.js';
import { BackupError, hasCode } from '../../common/errors.js';
import { confirmOwn, isStored, type Put, type PutClaims, putUnderClaim } from '../exclusive-put.js';
import { contentMd5, suitsColdClass } from '../http/uploads.js';
import { INTERNAL_PREFIX } from '../objects.js';
import type { PacedPutOptions } from '../rate-limit.js';
import type { PutOptions, Storage, StoredObject } from '../storage.js';
import type { S3Connection } from './connection.js';
import { isDenial, isUnsupported, s3FailureOf } from './errors.js';

/** A claim is withdrawn even after an abort, or the next job would wait for it to expire. */
const CLAIM_REMOVAL_TIMEOUT_MS = 2_000;

// Both stay, so that later jobs need few requests and no right to delete.
const PROBE_NAME = `${INTERNAL_PREFIX}probe`;
const VERDICT_NAME = `${INTERNAL_PREFIX}probe-overwritten`;
/** R2 and GCS take one write a second to a name. */
const WRITE_INTERVAL_MS = 1_000;
const THROTTLED_TRIES_MAX = 5;

/** What keeps an upload from replacing an object: `If-None-Match`, a lack of the right to, or nothing. */
type OverwriteGuard = 'condition' | 'permission' | 'none';

interface Dialect {
  readonly checksum: 'crc32c' | 'md5';
  readonly takesCondition: boolean;
}

const DIALECTS: readonly Dialect[] = [
  { checksum: 'crc32c', takesCondition: true },
  { checksum: 'md5', takesCondition: true },
  { checksum: 'crc32c', takesCondition: false },
  { checksum: 'md5', takesCondition: false },
];

interface UploadOptions extends Omit<PacedPutOptions, 'exclusive'> {
  /** Leaves out `If-None-Match`. Every other upload has it, because a bucket policy may demand it. */
  readonly overwrites?: boolean;
}

/** The rest of the bucket, internal names included. */
interface Bucket extends Pick<Storage, 'url' | 'get'> {
  list(namePrefix: string, signal: AbortSignal | undefined): Promise<readonly StoredObject[]>;
  remove(name: string, signal: AbortSignal): Promise<void>;
}

/** Keeps the contract of `Storage.put` whether the store refuses an overwrite by condition, by permission or never. */
export class S3Writer {
  readonly #connection: S3Connection;
  readonly #bucket: Bucket;
  #guard: OverwriteGuard | undefined;
  #dialect: Dialect | undefined;

  constructor(connection: S3Connection, bucket: Bucket) {
    this.#connection = connection;
    this.#bucket = bucket;
  }

  async put(name: string, data: Uint8Array, options: PutOptions): Promise<void> {
    const put: Put = { storage: this.#bucket, name, data, signal: options.signal };
    if (options.exclusive) return this.#putExclusive(put, options);
    await this.#create(put, options).catch((error: unknown) => {
      if (!hasCode(error, 'OBJECT_EXISTS')) throw error;
      return this.#upload(name, data, { ...options, overwrites: true });
    });
  }

  async #putExclusive(put: Put, options: PutOptions): Promise<void> {
    const { signal } = put;
    const bucket = this.#bucket;
    this.#guard ??= await this.#probeOverwrites(signal);
    // A policy may forbid the probe's name and yet allow overwriting this one.
    if (this.#guard === 'permission' && (await isStored(put))) return;
    if (this.#guard !== 'none') return this.#create(put, options);
    const claims: PutClaims = {
      add: (claim) => this.#upload(claim, Buffer.alloc(0), { signal, overwrites: true }),
      list: (namePrefix) => bucket.list(namePrefix, signal),
      remove: (claim) => bucket.remove(claim, AbortSignal.timeout(CLAIM_REMOVAL_TIMEOUT_MS)),
    };
    return putUnderClaim(put, claims, () => this.#create(put, options));
  }

  /** A refusal may be of our own earlier attempt, whose reply was lost. */
  async #create(put: Put, options: PutOptions): Promise<void> {
    try {
      await this.#upload(put.name, put.data, options);
    } catch (error) {
      if (s3FailureOf(error).status === 412) return confirmOwn(put);
      if (!isDenial(error)) throw error;
      const isOurs = await isStored(put).catch((failure: unknown) => {
        throw hasCode(failure, 'STORAGE_DENIED') ? error : failure;
      });
      if (!isOurs) throw error;
    }
  }

  /** Some stores take `If-None-Match` and overwrite all the same, so only a refusal proves that it works. */
  async #probeOverwrites(signal: AbortSignal | undefined): Promise<OverwriteGuard> {
    const write = (name: string): Promise<void> => this.#upload(name, Buffer.of(0), { signal });
    const has = async (name: string): Promise<boolean> =>
      (await this.#bucket.list(name, signal)).some((object) => object.name === name);
    let writes = 0;
    let throttled = 0;
    while (writes < 2) {
      const failure = await write(PROBE_NAME).then(
        () => null,
        (error: unknown) => ({ error, ...s3FailureOf(error) }),
      );
      if (failure === null) writes++;
      else if (failure.status === 412) return 'condition';
      else if (isDenial(failure.error) && (await has(PROBE_NAME))) return 'permission';
      else if (failure.status !== 429 || ++throttled === THROTTLED_TRIES_MAX) throw failure.error;
      if (await has(VERDICT_NAME)) return 'none';
      if (failure !== null) await sleep(WRITE_INTERVAL_MS * (1 + Math.random() / 4), undefined, { signal });
    }
    // It only saves time, and another job may be writing it too.
    await write(VERDICT_NAME).catch(() => {});
    return 'none';
  }

  /** Learns which checksum the store checks and whether it takes `If-None-Match`. Rejects with the SDK's error. */
  async #upload(name: string, data: Uint8Array, options: UploadOptions): Promise<void> {
    let refusal: unknown;
    for (const dialect of this.#dialect ? [this.#dialect] : DIALECTS) {
      try {
        const isCrcChecked = await this.#send(name, data, options, dialect);
        this.#dialect ??= isCrcChecked ? dialect : { ...dialect, checksum: 'md5' };
        return;
      } catch (error) {
        if (!isUnsupported(error)) throw error;
        refusal = error;
      }
    }
    throw refusal;
  }

  /** True if the store checked a CRC, which it shows by repeating it. An ETag proves nothing: under KMS it is no MD5. */
  async #send(name: string, data: Uint8Array, options: UploadOptions, dialect: Dialect): Promise<boolean> {
    const { bucket, prefix, url, writeSettings } = this.#connection;
    const { StorageClass, ServerSideEncryption: sse } = writeSettings;
    const input = {
      ...writeSettings,
      Bucket: bucket,
      Key: prefix + name,
      Body: data,
      IfNoneMatch: dialect.takesCondition && !options.overwrites ? '*' : undefined,
      StorageClass: suitsColdClass(data, options) ? StorageClass : undefined,
      ...(dialect.checksum === 'md5' ? { ContentMD5: contentMd5(data) } : { ChecksumCRC32C: crc32cHeader(data) }),
    };
    const reply = await this.#connection.send(options.signal, (client, call) => {
      // The SDK hands a call's options to our transport as they are.
      const paced = { ...call, pace: options.pace };
      return client.putObject(input, paced);
    });
    const unconfirmed = (what: string, hint: string): BackupError =>
      new BackupError('STORAGE_FAILED', `cannot write ${name} to ${url}: the reply does not confirm ${what}`, { hint });
    if (reply.ETag === undefined) throw unconfirmed('it', 'check that the endpoint is an S3 API');
    if (sse !== undefined && reply.ServerSideEncryption !== sse) {
      throw unconfirmed(`sse=${sse}`, 'leave sse out for a store that lacks it, and encrypt with --key-file instead');
    }
    return reply.ChecksumCRC32C !== undefined;
  }
}

function crc32cHeader(data: Uint8Array): string {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(crc32c(data));
  return bytes.toString('base64');
}
