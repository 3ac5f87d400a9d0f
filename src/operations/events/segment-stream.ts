import { maxWalObjectBytes } from '../../archive/object.js';
import type { Job } from '../../job/job.js';
import { usableVcpus } from '../../linux/resources.js';
import type { Repositories } from '../../mirrors/first-answer.js';
import { type WalkedSegment, walkSegment } from '../../postgres/wal/record-list.js';
import { SegmentRecords, type Walk } from '../../postgres/wal/record-walk.js';
import type { PathSegment, WalPath } from '../../recovery/wal-path.js';
import { WorkerPool } from '../../workers/pool.js';
import type { SegmentTask } from './worker.js';

/** Enough requests at once to hide a distant store's latency. */
const READ_AHEAD = { bytesMax: 64 * 2 ** 20, segmentsMax: 16 };
/** The calling thread has a third to a half of the work, so more would only wait for it. */
const WORKERS_MAX = 2;
/** Starting a thread takes about as long as reading this much. */
const BYTES_PER_WORKER_MIN = 64 * 2 ** 20;

/** The segments of a path with their records found, which workers do ahead of the reader. */
export class SegmentStream {
  readonly #walPath: WalPath;
  readonly #repositories: Repositories;
  readonly #pool: WorkerPool<null, SegmentTask, Walk | null>;
  readonly #spareFetched: SharedArrayBuffer[] = [];
  readonly #spareContents: SharedArrayBuffer[] = [];

  constructor(job: Job, repositories: Repositories, walPath: WalPath) {
    this.#walPath = walPath;
    this.#repositories = repositories;
    const bytes = walPath.segments.length * walPath.backup.walSegmentSize;
    const workers = Math.min(WORKERS_MAX, usableVcpus(), Math.ceil(bytes / BYTES_PER_WORKER_MIN));
    this.#pool = new WorkerPool(job, {
      program: 'events-worker',
      workers,
      setup: null,
      repositories: repositories.opened,
    });
  }

  /** The first `count`, in order. It can be called once. */
  async *read(count: number): AsyncGenerator<WalkedSegment> {
    const { segments, backup } = this.#walPath;
    const ahead = Math.min(READ_AHEAD.segmentsMax, Math.floor(READ_AHEAD.bytesMax / backup.walSegmentSize));
    const window: Promise<WalkedSegment>[] = [];
    for (const segment of segments.slice(0, count)) {
      const walked = this.#walk(segment);
      walked.catch(() => {}); // It is awaited in its turn.
      window.push(walked);
      if (window.length >= ahead) yield* window.splice(0, 1);
    }
    while (window.length > 0) yield* window.splice(0, 1);
    await this.#pool.close();
  }

  /** Its memory will hold a later one. */
  release({ content: { buffer } }: WalkedSegment): void {
    if (buffer instanceof SharedArrayBuffer) this.#spareContents.push(buffer);
  }

  /** What a worker cannot read is read here, where another repository can step in, or else the failure is explained. */
  async #walk(segment: PathSegment): Promise<WalkedSegment> {
    return (await this.#walkInWorker(segment)) ?? walkSegment(await this.#walPath.content(segment), segment.startLsn);
  }

  async #walkInWorker(segment: PathSegment): Promise<WalkedSegment | null> {
    const { startLsn } = segment;
    const { walSegmentSize } = this.#walPath.backup;
    const objectBytesMax = maxWalObjectBytes(walSegmentSize);
    const stored = await this.#walPath.storedAs(segment);
    const repository = this.#repositories.answering.find(this.#repositories.failover.isLive);
    if (!stored || stored.bytes > objectBytesMax || repository === undefined) return null;
    const fetched = this.#spareFetched.pop() ?? new SharedArrayBuffer(objectBytesMax);
    const memory = this.#spareContents.pop() ?? new SharedArrayBuffer(walSegmentSize);
    const walk = await this.#pool.run({ ...stored, repository, startLsn, fetched, content: memory });
    this.#spareFetched.push(fetched);
    if (!walk) {
      this.#spareContents.push(memory);
      return null;
    }
    const content = Buffer.from(memory);
    return { startLsn, content, records: new SegmentRecords(content, startLsn), walk };
  }
}
