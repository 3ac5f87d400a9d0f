import assert from 'node:assert';
import { fstatSync, writeFileSync } from 'node:fs';
import type { Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { untilAborted } from '../../common/async.js';
import { BackupError, fileError, hasCode } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { BLOCK_BYTES, paddingAfter, type TarMember, tarHeader } from './tar-header.js';

const CHUNK_BYTES = 1024 * 1024;
/** Tar reads records of this size, and may close the pipe after the one with the end in it. */
const RECORD_BYTES = 20 * BLOCK_BYTES;
const FAILED: TarMember = {
  type: 'file',
  path: 'DIRECT-BACKUP-EXPORT-FAILED',
  size: BLOCK_BYTES,
  mode: 0o600,
  uid: 0,
  gid: 0,
  mtimeNs: '0',
};

/** Writes a tar stream, no faster than its reader takes it. The stream gets copies, since it may keep them. */
export class TarOutput {
  bytesWritten = 0;
  readonly #job: Job;
  readonly #output: Writable;
  #chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  #chunkBytes = 0;
  #writing: Promise<void> = Promise.resolve();
  /** Of the current file. */
  #bytesOwed = 0;

  constructor(job: Job, output: Writable) {
    this.#job = job;
    this.#output = output;
    const fail = (error: unknown): void => job.fail(outputError(error));
    // It stays: a stream may report its error after the write's callback has ended the job.
    output.on('error', fail);
    const closed = (): void => void (output.writableFinished || fail(output.errored));
    output.on('close', closed);
    job.defer(() => output.off('close', closed));
  }

  /** A file's `size` bytes must follow, through `write`. */
  async begin(member: TarMember): Promise<void> {
    assert(this.#bytesOwed === 0, 'a member begins within another');
    const header = tarHeader(member);
    // A failure shows at a flush, and `breakOff` must then find this header whole or not begun.
    if (this.#chunkBytes + header.length > CHUNK_BYTES) await this.#flush();
    await this.#append(header);
    this.#bytesOwed = member.size ?? 0;
  }

  async write(data: Uint8Array): Promise<void> {
    assert(data.length <= this.#bytesOwed, 'a member is longer than its header says');
    await this.#append(data);
    this.#bytesOwed -= data.length;
    if (this.#bytesOwed === 0) await this.#append(paddingAfter(this.bytesWritten));
  }

  /** Ends the stream too, unless it is standard output. */
  async end(): Promise<void> {
    assert(this.#bytesOwed === 0, 'the stream ends within a member');
    await this.#append(Buffer.alloc(2 * BLOCK_BYTES));
    await this.#append(paddingAfter(this.bytesWritten, RECORD_BYTES));
    await this.#flush();
    await this.#waitFor(this.#writing);
    if (this.#output === process.stdout) return;
    const ending = finished(this.#output.end(), { readable: false });
    await this.#waitFor(ending.catch((error: unknown) => Promise.reject(outputError(error))));
  }

  /**
   * Tar takes a stream that stops between two members for complete, so this makes it stop within one.
   * It waits for a slow reader until `signal` aborts, and never throws.
   */
  async breakOff(signal: AbortSignal | undefined): Promise<void> {
    const output = this.#output;
    if (output.writable && this.bytesWritten > 0) {
      const isBetween = this.#bytesOwed === 0 && this.bytesWritten % BLOCK_BYTES === 0;
      const rest = [this.#chunk.subarray(0, this.#chunkBytes), ...(isBetween ? [tarHeader(FAILED)] : [])];
      const sent = new Promise<unknown>((resolve) => output.once('close', resolve).write(Buffer.concat(rest), resolve));
      await untilAborted(sent, signal).catch(() => {});
    }
    if (output !== process.stdout) output.destroy();
  }

  // A write that fails resolves, and aborts the job.
  async #waitFor(work: Promise<void>): Promise<void> {
    await untilAborted(work, this.#job.signal);
    this.#job.signal.throwIfAborted();
  }

  async #append(data: Uint8Array): Promise<void> {
    for (let at = 0; at < data.length; ) {
      if (this.#chunkBytes === CHUNK_BYTES) await this.#flush();
      const part = data.subarray(at, at + CHUNK_BYTES - this.#chunkBytes);
      this.#chunk.set(part, this.#chunkBytes);
      this.#chunkBytes += part.length;
      this.bytesWritten += part.length;
      at += part.length;
    }
  }

  /** One chunk is being written while the next fills. */
  async #flush(): Promise<void> {
    await this.#waitFor(this.#writing);
    const chunk = this.#chunk.subarray(0, this.#chunkBytes);
    this.#chunk = Buffer.allocUnsafe(CHUNK_BYTES);
    this.#chunkBytes = 0;
    this.#writing = new Promise((resolve) => {
      writeWhole(this.#output, chunk, (error) => resolve(error ? this.#job.fail(outputError(error)) : undefined));
    });
  }
}

// When standard output is a file, Node takes a short write for a whole one, as at the end of a disk or a quota.
function writeWhole(output: Writable, chunk: Buffer, done: (error: unknown) => void): void {
  if (output !== process.stdout || !fstatSync(process.stdout.fd).isFile()) return void output.write(chunk, done);
  try {
    writeFileSync(process.stdout.fd, chunk);
    done(null);
  } catch (error) {
    done(error);
  }
}

function outputError(error: unknown): BackupError {
  if (error && !hasCode(error, 'EPIPE', 'ECONNRESET', 'ERR_STREAM_DESTROYED', 'ERR_STREAM_PREMATURE_CLOSE'))
    return fileError(error, 'write the export');
  return new BackupError('IO_FAILED', 'cannot write the export: its reader closed the stream before the end', {
    hint: 'see why the program that reads it stopped, and throw away what it wrote',
    cause: error ?? undefined,
  });
}
