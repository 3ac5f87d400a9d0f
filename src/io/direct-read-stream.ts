import assert from 'node:assert';
import { addAbortSignal, finished, Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { usageError } from '../common/errors.js';
import { decodePath } from '../common/paths.js';
import { detectStripe, type Stripe } from '../linux/stripe.js';
import { ALIGNMENT_BYTES, alignUp, allocateAligned } from './aligned-buffer.js';
import { type DirectFile, type IoChoice, type IoMode, openDirect } from './direct-file.js';
import { planReads, type ReadPlan } from './read-plan.js';

/** The part of a file that `createDirectReadStream` reads, and in what pieces. */
export interface DirectReadStreamOptions {
  /** The first byte to read. It need not be aligned. */
  readonly start?: number | undefined;
  /** The last byte to read, inclusive as in `fs.createReadStream`. */
  readonly end?: number | undefined;
  /** Bytes per read from the disk. The default suits the stripe of the file's device. */
  readonly readSize?: number | undefined;
  /** The largest chunk to emit. The default is a whole read. */
  readonly highWaterMark?: number | undefined;
  readonly encoding?: BufferEncoding | null | undefined;
  readonly io?: IoChoice | undefined;
  readonly signal?: AbortSignal | undefined;
}

export function createDirectReadStream(
  path: string | Buffer | URL,
  options: DirectReadStreamOptions | BufferEncoding = {},
): DirectReadStream {
  return new DirectReadStream(
    path instanceof URL ? fileURLToPath(path) : path,
    typeof options === 'string' ? { encoding: options } : options,
  );
}

interface Block {
  /** The part of the read that lies between `start` and `end`. */
  readonly data: Buffer;
  readonly isLast: boolean;
}

class DirectReadStream extends Readable {
  readonly path: string | Buffer;
  bytesRead = 0;
  readonly #options: DirectReadStreamOptions;
  readonly #start: number;
  /** One past the last byte wanted. */
  readonly #stop: number;
  readonly #reads: Promise<Block>[] = [];
  #plan: ReadPlan;
  #nextPosition: number;
  #file: DirectFile | undefined;

  constructor(path: string | Buffer, options: DirectReadStreamOptions) {
    // Before `super`, which schedules the open.
    const [start, stop] = byteRange(options);
    const plan = planFor(null, options);
    super({ highWaterMark: options.highWaterMark, encoding: options.encoding ?? undefined });
    this.path = path;
    this.#options = options;
    this.#start = start;
    this.#stop = stop;
    this.#plan = plan;
    this.#nextPosition = start - (start % ALIGNMENT_BYTES);
    // Last, because a signal that is already aborted calls `_destroy` at once.
    if (options.signal) addAbortSignal(options.signal, this);
  }

  /** True until the file is open. */
  get pending(): boolean {
    return this.#file === undefined;
  }

  /** How the file is being read, once it is open. */
  get mode(): IoMode | undefined {
    return this.#file?.mode;
  }

  close(callback?: (error?: Error | null) => void): void {
    if (callback) finished(this, callback);
    this.destroy();
  }

  override _construct(callback: (error?: Error | null) => void): void {
    this.#open().then((file) => {
      callback();
      this.emit('open', file.fd);
      this.emit('ready');
    }, callback);
  }

  override _read(): void {
    this.#pushNextBlock().catch((error: Error) => this.destroy(error));
  }

  override _destroy(error: Error | null, callback: (error?: Error | null) => void): void {
    Promise.resolve(this.#file?.close()).then(
      () => callback(error),
      (closeError: Error) => callback(error ?? closeError),
    );
  }

  async #open(): Promise<DirectFile> {
    const path = typeof this.path === 'string' ? this.path : decodePath(this.path);
    this.#file = await openDirect(path, { io: this.#options.io });
    if (this.#options.readSize === undefined && this.#file.size > this.#plan.readSize) {
      // The open file stays readable even if its name has just been removed.
      this.#plan = planFor(await detectStripe(path).catch(() => null), this.#options);
    }
    return this.#file;
  }

  async #pushNextBlock(): Promise<void> {
    const file = this.#file;
    assert(file, 'a stream is read only once it is constructed');
    this.#readAhead(file);
    // Reading on past the size seen at open picks up what was appended since, as `fs` does.
    const { data, isLast } = await (this.#reads.shift() ?? this.#readBlock(file));
    if (this.destroyed) return;
    if (!isLast) this.#readAhead(file);
    this.bytesRead += data.length;
    const chunkBytes = this.#options.highWaterMark || data.length;
    // `push` may call `_read` again, but that awaits a read before it pushes, so the order holds.
    for (let at = 0; at < data.length; at += chunkBytes) this.push(data.subarray(at, at + chunkBytes));
    if (isLast) this.push(null);
  }

  #readAhead(file: DirectFile): void {
    while (this.#reads.length < this.#plan.readsInFlight && this.#nextPosition < Math.min(this.#stop, file.size)) {
      const block = this.#readBlock(file);
      // A failure is reported when the block's turn comes, and not at all if the stream ends before that.
      block.catch(() => {});
      this.#reads.push(block);
    }
  }

  async #readBlock(file: DirectFile): Promise<Block> {
    const position = this.#nextPosition;
    if (position >= this.#stop) return { data: Buffer.alloc(0), isLast: true };
    // One byte more than the file should have, so that the same read also finds its end.
    const expectedBytes = position <= file.size ? file.size - position + 1 : this.#plan.readSize;
    const buffer = allocateAligned(alignUp(Math.min(this.#plan.readSize, this.#stop - position, expectedBytes)));
    this.#nextPosition += buffer.length;
    const bytes = await file.read(buffer, position);
    return {
      data: buffer.subarray(Math.max(0, this.#start - position), Math.min(bytes, this.#stop - position)),
      isLast: bytes < buffer.length || position + bytes >= this.#stop,
    };
  }
}

function planFor(stripe: Stripe | null, { readSize }: DirectReadStreamOptions): ReadPlan {
  return planReads({ stripe, vcpus: 1, memoryBytes: 0, readSize });
}

function byteRange({ start = 0, end = Number.POSITIVE_INFINITY }: DirectReadStreamOptions): [number, number] {
  const isEndValid = Number.isSafeInteger(end) || end === Number.POSITIVE_INFINITY;
  if (Number.isSafeInteger(start) && isEndValid && start >= 0 && start <= end) return [start, end + 1];
  throw usageError(
    `cannot read bytes ${start} to ${end} of a file`,
    'give whole numbers with 0 <= start <= end; end is inclusive',
  );
}
