import { crc32cCombine } from '../io/crc32c.js';
import type { IoMode } from '../io/direct-file.js';
import { inBatches } from '../pipeline/batches.js';
import { worseMode } from '../pipeline/io-modes.js';
import type { LanePool } from '../pipeline/lane-pool.js';
import type { RestoreSetup, RestoreTask, SpanResult } from '../pipeline/restore-lane.js';
import type { Attributes, RestoredSpan, RestoreItem } from '../pipeline/span-output.js';
import { dataExtentsOf, type FileEntry } from '../repository/file-list.js';
import { SPAN_BYTES, spanBytes } from '../repository/layout.js';
import { copiesOfSpan, type JointEntry } from './joint-list.js';

export type RestoreLanes = LanePool<RestoreSetup, RestoreTask, SpanResult[]>;

export interface PlacedFile {
  readonly entry: JointEntry & FileEntry;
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

/** Has the lanes write `files`, and gives each back, in order, when all its spans are done. */
export async function* writeFiles(
  files: AsyncIterable<PlacedFile>,
  lanes: RestoreLanes,
  options: Omit<RestoreTask, 'items'>,
  onSpan: (repository: number, bytes: number) => void,
): AsyncGenerator<WrittenFile> {
  const nothing = { crc32c: 0, bytesWritten: 0, mode: 'direct' as IoMode };
  let sum = nothing;
  const taskFor = (works: readonly Work[]): RestoreTask => ({ ...options, items: works.map(({ item }) => item) });
  for await (const [batch, results] of lanes.map(inBatches(cutIntoSpans(files)), taskFor, densityOf)) {
    for (const [i, { file, item }] of batch.entries()) {
      const result = results[i] as SpanResult;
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
      yield {
        file,
        bytes,
        item: { location, attributes, fileBytes: entry.size, offset: span * SPAN_BYTES, bytes, copies },
      };
    }
  }
}
