// A worker of `export`: fetch, decompress and check ranges of spans, into the caller's shared memory.
import { FrameCodec } from '../../codec/frame-codec.js';
import { crc32c } from '../../common/crc32c.js';
import { BufferPool } from '../../io/buffer-pool.js';
import { readRanges, type SpanRange } from '../../repository/backup-reader.js';
import { MergeBufferPool, type MergeBufferSizes } from '../../repository/spans/merge-buffers.js';
import { SpanReader } from '../../repository/spans/span-reader.js';
import { DECODED_FRAMES } from '../../workers/memory-plan.js';
import type { WorkerStorage } from '../../workers/storage-channel.js';
import { fetchingWorker, serveWorker } from '../../workers/worker.js';

export interface ExportTask {
  readonly source: string;
  readonly ranges: readonly SpanRange[];
  readonly target: Uint8Array;
}

serveWorker((mergeSizes: MergeBufferSizes, context) => {
  const buffers = new BufferPool(DECODED_FRAMES);
  const merges = new MergeBufferPool(mergeSizes);
  const codec = new FrameCodec();
  // Returns each range's CRC-32C.
  return fetchingWorker(context, async ({ ranges, target }: ExportTask, fetcherOf) => {
    const fetcher = fetcherOf(context.storages[0] as WorkerStorage);
    await readRanges(new SpanReader(fetcher, buffers, codec, merges), ranges, target);
    return ranges.map(({ start, end, at }) => crc32c(target.subarray(at, at + end - start)));
  });
});
