import { BufferPool } from '../io/buffer-pool.js';
import { crc32cCombine } from '../io/crc32c.js';
import { planRestoreLanes, type Tuning } from '../pipeline/budget.js';
import type { Job } from '../pipeline/job.js';
import { LanePool } from '../pipeline/lane-pool.js';
import { directoryOf, type OpenedRepository } from '../pipeline/open-repository.js';
import type { Pacer } from '../pipeline/pacer.js';
import type { Entry, FileEntry } from '../repository/file-list.js';
import { spanBytes } from '../repository/layout.js';
import type { MergeRoomSizes } from '../repository/merge-rooms.js';
import type { ExportTask, SpanPart } from './export-lane.js';

/** A span's indexes are fetched again for each buffer that it fills, so smaller ones cost more. */
const BUFFER_BYTES = 16 * 1024 * 1024;
const PARTS_PER_TASK = 256;
/** One stream cannot take what more lanes decode. */
const LANES_MAX = 4;

/** The next bytes of an entry, valid until more are asked for. What has no bytes comes as one empty part. */
export interface EntryPart {
  readonly entry: Entry;
  readonly data: Buffer;
  readonly isFirst: boolean;
  readonly isLast: boolean;
  /** Of the entry's bytes so far. */
  readonly crc32c: number;
}

type Planned = Pick<EntryPart, 'entry' | 'isFirst' | 'isLast'> & { readonly part: SpanPart };

/** Reads a backup's files on all lanes, and gives their checked bytes in order. A slow consumer holds the lanes up. */
export class OrderedReader {
  readonly #source: string;
  readonly #lanes: LanePool<MergeRoomSizes, ExportTask, number[]>;
  readonly #capacity: number;
  readonly #buffers: BufferPool;

  constructor(job: Job, opened: OpenedRepository, source: string, tuning: Tuning, pacer: Pacer) {
    const isLocal = directoryOf(opened).length > 0;
    const { readers, mergeRooms } = planRestoreLanes({ ...tuning, isLocal }, 2 * BUFFER_BYTES);
    const lanes = tuning.readers ?? Math.min(readers, LANES_MAX);
    this.#source = source;
    this.#lanes = new LanePool(job, {
      program: 'export-lane',
      lanes,
      setup: mergeRooms,
      repositories: [opened],
      pacer,
    });
    this.#capacity = 2 * lanes;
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
        const crcs = this.#lanes.run({ source: this.#source, parts: batch.map(({ part }) => part), target });
        crcs.catch(() => {}); // It is awaited in its turn.
        running.push({ batch, target, crcs });
      }
      const task = running.shift();
      if (!task) return;
      const crcs = await task.crcs;
      for (const [i, { part, ...place }] of task.batch.entries()) {
        const data = task.target.subarray(part.at, part.at + part.end - part.start);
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
    let done = 0;
    for (const [span, { layers }] of (size > 0 ? entry.spans : [{ layers: [] }]).entries()) {
      const bytes = spanBytes(size, span);
      for (let start = 0; start === 0 || start < bytes; start += BUFFER_BYTES) {
        const length = Math.min(BUFFER_BYTES, bytes - start);
        if (at + length > BUFFER_BYTES || batch.length === PARTS_PER_TASK) {
          yield batch;
          [batch, at] = [[], 0];
        }
        const part = { bytes, layers, start, end: start + length, at };
        batch.push({ entry, part, isFirst: done === 0, isLast: done + length === size });
        done += length;
        at += length;
      }
    }
  }
  if (batch.length > 0) yield batch;
}
