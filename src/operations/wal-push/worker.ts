// A worker of `wal-push`: read, check, digest and compress one file at a time, into the caller's shared memory.
import { join } from 'node:path';
import { tearIn } from '../../archive/continuity.js';
import { encodeWalFile } from '../../archive/object.js';
import { FrameCodec } from '../../codec/frame-codec.js';
import { allocateAligned } from '../../io/aligned-buffer.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { toWire, type WireError } from '../../workers/protocol.js';
import { serveWorker } from '../../workers/worker.js';

export interface WalWorkerSetup {
  readonly cluster: DataDirectory;
  readonly source: string;
  readonly level: number | undefined;
}

export interface WalWorkerTask {
  readonly name: string;
  readonly target: Uint8Array;
}

export type WalWorkerResult =
  | { readonly bytes: number; readonly hash: string; readonly modifiedAtMs: number; readonly tear: string | null }
  | { readonly error: WireError };

serveWorker(({ cluster, source, level }: WalWorkerSetup, context) => {
  const codec = new FrameCodec({ level });
  const buffer = allocateAligned(cluster.control.walSegmentSize);
  context.ready();
  return {
    async run({ name, target }: WalWorkerTask): Promise<WalWorkerResult> {
      try {
        const { file, encoded } = await encodeWalFile(cluster, join(cluster.dir, 'pg_wal', name), {
          source,
          version: cluster.version,
          codec,
          buffer,
          target: Buffer.from(target.buffer, target.byteOffset, target.length),
        });
        const { data, hash } = encoded;
        return { bytes: data.length, hash, modifiedAtMs: file.modifiedAtMs, tear: tearIn(name, file.summary) };
      } catch (error) {
        return { error: toWire(error) };
      } finally {
        context.ready();
      }
    },
  };
});
