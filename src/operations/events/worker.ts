// A worker of `events`: fetch, decompress and check a segment into the caller's shared memory, and find its records.
import { decodeWalObject } from '../../archive/object.js';
import { FrameCodec } from '../../codec/frame-codec.js';
import { BackupError } from '../../common/errors.js';
import { walkSegment } from '../../postgres/wal/record-list.js';
import type { Walk } from '../../postgres/wal/record-walk.js';
import type { StoredSegment } from '../../recovery/wal-path.js';
import type { WorkerStorage } from '../../workers/storage-channel.js';
import { serveWorker } from '../../workers/worker.js';

export interface SegmentTask extends StoredSegment {
  readonly repository: number;
  readonly startLsn: bigint;
  /** Where the object is fetched to, and where its content goes. */
  readonly fetched: SharedArrayBuffer;
  readonly content: SharedArrayBuffer;
}

serveWorker((_setup: null, context) => {
  const codec = new FrameCodec();
  context.ready();
  return {
    /** Null if that repository cannot give it. */
    async run({ repository, object, bytes, hash, startLsn, ...memory }: SegmentTask): Promise<Walk | null> {
      // The caller's buffers limit the tasks.
      context.ready();
      const storage = context.storages[repository] as WorkerStorage;
      const data = Buffer.from(memory.fetched, 0, bytes);
      try {
        await storage.readInto(object, 0, data);
        const { info, content } = decodeWalObject(object, storage.key, data, codec, Buffer.from(memory.content));
        const isExpected = info.hash === hash && content.length === memory.content.byteLength;
        return isExpected ? { ...walkSegment(content, startLsn).walk, decoded: [] } : null;
      } catch (error) {
        if (error instanceof BackupError) return null;
        throw error;
      }
    },
  };
});
