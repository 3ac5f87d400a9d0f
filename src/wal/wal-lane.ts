// A lane of `wal-push`: read, check, summarise and compress one file at a time, into the caller's shared memory.
import { join } from 'node:path';
import { FrameCodec } from '../codec/frame-codec.js';
import { allocateAligned } from '../io/aligned-buffer.js';
import { serveLane } from '../pipeline/lane.js';
import { toWire, type WireError } from '../pipeline/wire-error.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import { walObjectName } from '../repository/layout.js';
import { readWalFile } from './wal-file.js';
import { tearIn } from './wal-joints.js';
import { encodeWalObject } from './wal-object.js';

export interface WalLaneSetup {
  readonly cluster: DataDirectory;
  readonly source: string;
  readonly level: number | undefined;
}

export interface WalLaneTask {
  readonly name: string;
  readonly target: Uint8Array;
}

export type WalLaneResult =
  | { readonly bytes: number; readonly hash: string; readonly modifiedAtMs: number; readonly tear: string | null }
  | { readonly error: WireError };

serveLane(({ cluster, source, level }: WalLaneSetup, context) => {
  const codec = new FrameCodec({ level });
  const buffer = allocateAligned(cluster.control.walSegmentSize);
  context.ready();
  return {
    async run({ name, target }: WalLaneTask): Promise<WalLaneResult> {
      try {
        const file = await readWalFile(cluster, join(cluster.dir, 'pg_wal', name), buffer);
        const room = Buffer.from(target.buffer, target.byteOffset, target.length);
        const { data, hash } = encodeWalObject(walObjectName(source, cluster.version, name), file, codec, room);
        return { bytes: data.length, hash, modifiedAtMs: file.modifiedAtMs, tear: tearIn(name, file.summary) };
      } catch (error) {
        return { error: toWire(error) };
      } finally {
        context.ready();
      }
    },
  };
});
