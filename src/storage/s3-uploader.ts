import { BackupError } from '../errors.js';
import { crc32c } from '../io/crc32c.js';
import type { PacedPutOptions } from './capped-put.js';
import { contentMd5, type S3Connection } from './s3-connection.js';
import { isUnsupported } from './s3-errors.js';

/** The colder classes bill a smaller object as one of this size. */
const CLASS_BYTES_MIN = 128 * 1024;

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

export interface UploadOptions extends Omit<PacedPutOptions, 'exclusive'> {
  /** Leaves out `If-None-Match`. Every other upload has it, because a bucket policy may demand it. */
  readonly overwrites?: boolean;
}

/** Sends objects, learning on the way which checksum the store checks and whether it takes `If-None-Match`. */
export class S3Uploader {
  readonly #connection: S3Connection;
  #dialect: Dialect | undefined;

  constructor(connection: S3Connection) {
    this.#connection = connection;
  }

  /** Rejects with the SDK's error. */
  async upload(name: string, data: Uint8Array, options: UploadOptions): Promise<void> {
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
    const { storageClass, sse, sseKmsKeyId } = writeSettings;
    const input = {
      Bucket: bucket,
      Key: prefix + name,
      Body: data,
      IfNoneMatch: dialect.takesCondition && !options.overwrites ? '*' : undefined,
      StorageClass: data.length >= CLASS_BYTES_MIN && !options.isShortLived ? storageClass : undefined,
      ServerSideEncryption: sse,
      SSEKMSKeyId: sseKmsKeyId,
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
