import type { BackupError } from '../../common/errors.js';
import { deleteEach, throwWorst } from '../http/deletes.js';
import type { S3Connection } from './connection.js';
import { explainS3Error, isUnsupported, s3FailureOf } from './errors.js';

const SINGLE_DELETES_IN_FLIGHT = 4;

/** Deletes objects in one request, or one by one once the store has refused that. Each is tried once. */
export class S3Deleter {
  hasLeftDeleteMarker = false;
  readonly #connection: S3Connection;
  #deletesBatches = true;

  constructor(connection: S3Connection) {
    this.#connection = connection;
  }

  /** If it fails, the objects that are known to be gone have left the set. */
  async deletePending(pending: Set<string>, signal: AbortSignal | undefined): Promise<void> {
    try {
      if (this.#deletesBatches) return await this.#deleteBatch(pending, signal);
    } catch (error) {
      if (!isUnsupported(error)) throw error;
      this.#deletesBatches = false;
    }
    await deleteEach(pending, signal, {
      inFlight: SINGLE_DELETES_IN_FLIGHT,
      remove: (name, own) => this.deleteOne(name, own),
      explain: (error, name) => this.#explain(error, name),
    });
  }

  async deleteOne(name: string, signal: AbortSignal | undefined): Promise<void> {
    try {
      const input = { Bucket: this.#connection.bucket, Key: this.#connection.prefix + name };
      const reply = await this.#connection.send(signal, (client, options) => client.deleteObject(input, options));
      this.hasLeftDeleteMarker ||= reply.DeleteMarker ?? false;
    } catch (error) {
      if (s3FailureOf(error).name !== 'NoSuchKey') throw error;
    }
  }

  async #deleteBatch(pending: Set<string>, signal: AbortSignal | undefined): Promise<void> {
    const { bucket, prefix } = this.#connection;
    const input = { Bucket: bucket, Delete: { Objects: [...pending].map((name) => ({ Key: prefix + name })) } };
    const reply = await this.#connection.send(signal, (client, options) => client.deleteObjects(input, options));
    this.hasLeftDeleteMarker ||= reply.Deleted?.some(({ DeleteMarker }) => DeleteMarker) ?? false;
    // Each key fails by itself, inside a reply that reports success.
    const failures = new Map<string, BackupError>();
    for (const { Key = '', Code, Message } of reply.Errors ?? []) {
      const name = Key.slice(prefix.length);
      if (Code !== 'NoSuchKey')
        failures.set(name, this.#explain(Object.assign(new Error(Message), { name: Code }), name));
    }
    // A failure under a key that was not sent could be that of any.
    if ([...failures.keys()].every((name) => pending.has(name)))
      for (const name of pending) if (!failures.has(name)) pending.delete(name);
    throwWorst([...failures.values()]);
  }

  #explain(error: unknown, name: string): BackupError {
    return explainS3Error(error, `delete ${name} from ${this.#connection.url}`, this.#connection);
  }
}
