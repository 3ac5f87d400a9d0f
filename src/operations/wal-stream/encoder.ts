import { join } from 'node:path';
import pLimit from 'p-limit';
import type { WalFile } from '../../archive/file.js';
import { type EncodedWal, encodeWalFile } from '../../archive/object.js';
import type { FrameCodec } from '../../codec/frame-codec.js';
import type { StreamedCluster } from './reception.js';

export interface EncodedFile {
  readonly encoded: EncodedWal;
  readonly file: WalFile;
}

/** Compresses the files of pg_wal one at a time, and once for all repositories that keep pace. */
export class WalEncoder {
  readonly codec: FrameCodec;
  readonly #turns = pLimit(1);
  #last:
    | { readonly streamed: StreamedCluster; readonly name: string; readonly result: WeakRef<EncodedFile> }
    | undefined;

  constructor(codec: FrameCodec) {
    this.codec = codec;
  }

  encode(streamed: StreamedCluster, name: string): Promise<EncodedFile> {
    return this.#turns(async () => {
      const last = this.#last;
      const known = last?.streamed === streamed && last.name === name && last.result.deref();
      if (known) return known;
      const { cluster, source } = streamed;
      const encoding = { source, version: cluster.version, codec: this.codec };
      const result = await encodeWalFile(cluster, join(cluster.dir, 'pg_wal', name), encoding);
      this.#last = { streamed, name, result: new WeakRef(result) };
      return result;
    });
  }
}
