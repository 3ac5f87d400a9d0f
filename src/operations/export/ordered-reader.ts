import { crc32cCombine } from '../../common/crc32c.js';
import { BufferPool } from '../../io/buffer-pool.js';
import type { Job } from '../../job/job.js';
import type { Pacer } from '../../job/pacer.js';
import { type SpanRange, spanRangeOf } from '../../repository/backup-reader.js';
import { directoryOf, type OpenedRepository } from '../../repository/open.js';
import type { Entry, FileEntry } from '../../repository/spans/file-list.js';
import type { MergeBufferSizes } from '../../repository/spans/merge-buffers.js';
import { planRestoreWorkers, type Tuning } from '../../workers/memory-plan.js';
import { WorkerPool } from '../../workers/pool.js';
import type { ExportTask } from './worker.js';

/** A span's indexes are fetched again for each buffer that it fills, so smaller ones cost more. */
const BUFFER_BYTES = 16 * 1024 * 1024;
const RANGES_PER_TASK = 256;
/** One stream cannot take what more workers decode. */
const WORKERS_MAX = 4;

/** The next bytes of an entry, valid until more are asked for. What has no bytes comes as one empty part. */
export interface EntryPart {
  readonly entry: Entry;
  readonly data: Buffer;
  readonly isFirst: boolean;
  readonly isLast: boolean;
  /** Of the entry's bytes so far. */
  readonly crc32c: number;
}

type Planned = Pick<EntryPart, 'entry' | 'isFirst' | 'isLast'> & { readonly range: SpanRange };

/** Reads a backup's files on all workers, and gives their checked bytes in order. A slow consumer holds the workers up. */
export class OrderedReader {
  readonly #source: string;
  readonly #workers: WorkerPool<MergeBufferSizes, ExportTask, number[]>;
  readonly #capacity: number;
  readonly #buffers: BufferPool;

  constructor(job: Job, opened: OpenedRepository, source: string, tuning: Tuning, pacer: Pacer) {
    const isLocal = directoryOf(opened).length > 0;
    const { readers, mergeBuffers } = planRestoreWorkers({ ...tuning, isLocal }, 2 * BUFFER_BYTES);
    const workers = tuning.readers ?? Math.min(readers, WORKERS_MAX);
    this.#source = source;
    this.#workers = new WorkerPool(job, {
      program: 'export-worker',
      workers,
      setup: mergeBuffers,
      repositories: [opened],
      pacer,
    });
    this.#capacity = 2 * workers;
    this.#buffers = new BufferPool({ capacity: this.#capacity, bufferBytes: BUFFER_BYTES, shared: true });
  }

  /** One call at a time, and each to its end. */
  async *read(entries: AsyncIterable<Entry> | Iterable<Entry>): AsyncGenerator<EntryPart> {
    const running: { batch: Planned[]; target: Buffer; crcs: Promise<number[]> }[] = [];
    const batches = inBuffers(entries);
    let crc32c = 0;
    for (;;) {
      while (running.length < this.#capacity) {
        const { value: batch } = await batches.next();
        if (!batch) break;
        const target = await this.#buffers.acquire();
        const crcs = this.#workers.run({ source: this.#source, ranges: batch.map(({ range }) => range), target });
        crcs.catch(() => {}); // It is awaited in its turn.
        running.push({ batch, target, crcs });
      }
      const task = running.shift();
      if (!task) return;
      const crcs = await task.crcs;
      for (const [i, { range, ...place }] of task.batch.entries()) {
        const data = task.target.subarray(range.at, range.at + range.end - range.start);
        crc32c = crc32cCombine(place.isFirst ? 0 : crc32c, crcs[i] as number, data.length);
        yield { ...place, data, crc32c };
      }
      this.#buffers.release(task.target);
    }
  }

  /** For a small file. */
  async contentOf(entry: FileEntry): Promise<Buffer> {
    const copies: Buffer[] = [];
    for await (const { data } of this.read([entry])) copies.push(Buffer.from(data));
    return Buffer.concat(copies);
  }
}

async function* inBuffers(entries: AsyncIterable<Entry> | Iterable<Entry>): AsyncGenerator<Planned[], void> {
  let batch: Planned[] = [];
  let at = 0;
  for await (const entry of entries) {
    const size = entry.type === 'file' ? entry.size : 0;
    let offset = 0;
    do {
      const next = spanRangeOf({ size, spans: entry.spans }, offset, BUFFER_BYTES, 0);
      const length = next.end - next.start;
      if (at + length > BUFFER_BYTES || batch.length === RANGES_PER_TASK) {
        yield batch;
        [batch, at] = [[], 0];
      }
      batch.push({ entry, range: { ...next, at }, isFirst: offset === 0, isLast: offset + length === size });
      offset += length;
      at += length;
    } while (offset < size);
  }
  if (batch.length > 0) yield batch;
}
