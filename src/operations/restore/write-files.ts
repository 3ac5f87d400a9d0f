import { crc32cCombine } from '../../common/crc32c.js';
import type { IoMode } from '../../io/direct-file.js';
import { worseMode } from '../../io/io-modes.js';
import { copiesOfSpan, type MirroredEntry } from '../../mirrors/file-list.js';
import { SPAN_BYTES, spanBytes } from '../../repository/format/layout.js';
import { dataExtentsOf, type FileEntry } from '../../repository/spans/file-list.js';
import type { WorkerPool } from '../../workers/pool.js';
import { inBatches } from '../../workers/task-queue.js';
import type { Attributes, RestoredSpan, RestoreItem } from './worker/file-writer.js';
import type { RestoreSpanResult, RestoreTask, RestoreWorkerSetup } from './worker/worker.js';

export type RestoreWorkers = WorkerPool<RestoreWorkerSetup, RestoreTask, RestoreSpanResult[]>;

export interface PlacedFile {
  readonly entry: MirroredEntry & FileEntry;
  readonly location: string;
  readonly attributes: Attributes;
}

/** A file that is complete, and durable unless its device is one that is synced later. */
export interface WrittenFile extends PlacedFile, RestoredSpan {}

interface Work {
  readonly file: PlacedFile;
  readonly item: RestoreItem;
  readonly bytes: number;
}

/** Has the workers write `files`, and gives each back, in order, when all its spans are done. */
export async function* writeFiles(
  files: AsyncIterable<PlacedFile>,
  workers: RestoreWorkers,
  options: Omit<RestoreTask, 'items'>,
  onSpan: (repository: number, bytes: number) => void,
): AsyncGenerator<WrittenFile> {
  const nothing = { crc32c: 0, bytesWritten: 0, mode: 'direct' as IoMode };
  let sum = nothing;
  const taskFor = (works: readonly Work[]): RestoreTask => ({ ...options, items: works.map(({ item }) => item) });
  for await (const [batch, results] of workers.map(inBatches(cutIntoSpans(files)), taskFor, densityOf)) {
    for (const [i, { file, item }] of batch.entries()) {
      const result = results[i] as RestoreSpanResult;
      onSpan(result.repository, item.bytes);
      sum = {
        crc32c: crc32cCombine(sum.crc32c, result.crc32c, item.bytes),
        bytesWritten: sum.bytesWritten + result.bytesWritten,
        mode: worseMode(sum.mode, result.mode),
      };
      if (item.offset + item.bytes < item.fileBytes) continue;
      // Spelled out, because V8 takes microseconds to add to an object that begins with a spread.
      const { entry, location, attributes } = file;
      yield { entry, location, attributes, ...sum };
      sum = nothing;
    }
  }
}

function densityOf(works: readonly Work[]): number {
  let storedBytes = 0;
  let plainBytes = 0;
  for (const { item } of works) {
    plainBytes += item.bytes;
    for (const layer of item.copies.find((copy) => copy) ?? []) {
      for (const [, , bytes] of dataExtentsOf(layer)) storedBytes += bytes;
    }
  }
  return storedBytes / Math.max(1, plainBytes);
}

async function* cutIntoSpans(files: AsyncIterable<PlacedFile>): AsyncGenerator<Work> {
  for await (const file of files) {
    const { entry, location, attributes } = file;
    for (let span = 0; span < Math.max(1, entry.spans.length); span++) {
      const copies = copiesOfSpan(entry, span);
      const bytes = spanBytes(entry.size, span);
      const item = { location, attributes, fileBytes: entry.size, offset: span * SPAN_BYTES, bytes, copies };
      yield { file, bytes, item };
    }
  }
}
