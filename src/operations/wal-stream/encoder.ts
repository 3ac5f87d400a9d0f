import { join } from 'node:path';
import { encodeWalFile, maxWalObjectBytes } from '../../archive/object.js';
import type { FrameCodec } from '../../codec/frame-codec.js';
import { allocateAligned, discardAligned } from '../../io/aligned-buffer.js';
import type { StreamedCluster } from './reception.js';

type EncodedFile = Awaited<ReturnType<typeof encodeWalFile>>;

interface Buffers {
  readonly buffer: Buffer;
  readonly target: Buffer;
}

interface Use {
  readonly streamed: StreamedCluster;
  readonly name: string;
  readonly buffers: Buffers;
  readonly result: Promise<EncodedFile>;
  users: number;
}

/** Compresses a file of pg_wal once for all the repositories that keep pace, in memory that is given back at once. */
export class WalEncoder {
  readonly codec: FrameCodec;
  readonly #uses = new Set<Use>();
  #spare: Buffers | undefined;

  constructor(codec: FrameCodec) {
    this.codec = codec;
  }

  /** What `work` gets is valid until it settles. */
  async withFile(streamed: StreamedCluster, name: string, work: (file: EncodedFile) => Promise<void>): Promise<void> {
    const use =
      [...this.#uses].find((one) => one.streamed === streamed && one.name === name) ?? this.#begin(streamed, name);
    use.users++;
    try {
      await work(await use.result);
    } finally {
      if (--use.users === 0) {
        this.#uses.delete(use);
        for (const memory of Object.values(use.buffers)) discardAligned(memory);
        this.#spare = use.buffers;
      }
    }
  }

  #begin(streamed: StreamedCluster, name: string): Use {
    const { cluster, source } = streamed;
    const bytes = cluster.control.walSegmentSize;
    const buffers =
      this.#spare?.buffer.length === bytes
        ? this.#spare
        : { buffer: allocateAligned(bytes), target: allocateAligned(maxWalObjectBytes(bytes)) };
    this.#spare = undefined;
    const encoding = { source, version: cluster.version, codec: this.codec, ...buffers };
    const result = encodeWalFile(cluster, join(cluster.dir, 'pg_wal', name), encoding);
    const use = { streamed, name, buffers, result, users: 0 };
    this.#uses.add(use);
    return use;
  }
}
