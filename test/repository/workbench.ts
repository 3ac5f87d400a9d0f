import { FrameCodec } from '../../src/codec/frame-codec.js';
import { BufferPool } from '../../src/io/buffer-pool.js';
import { FrameFetcher } from '../../src/repository/packs/frame-fetcher.js';
import { PackWriter } from '../../src/repository/packs/pack-writer.js';
import { FileListWriter } from '../../src/repository/spans/file-list.js';
import { LayerWriter } from '../../src/repository/spans/layer-writer.js';
import { MERGE_BUFFERS, MergeBufferPool } from '../../src/repository/spans/merge-buffers.js';
import { SpanReader } from '../../src/repository/spans/span-reader.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { MIB } from '../support/trees.js';

/** The writers and readers of the format over one storage, with packs small enough that layers cross them. */
export function workbench(storage = new MemoryStorage(), source = 's') {
  const pool = () => new BufferPool({ capacity: 3, bufferBytes: 2.5 * MIB });
  const store = (name: string, data: Buffer) => storage.put(name, data);
  const packs = {
    data: new PackWriter({ kind: 'data', source, key: null, buffers: pool(), store }),
    meta: new PackWriter({ kind: 'meta', source, key: null, buffers: pool(), store }),
  };
  const fetcher = new FrameFetcher(storage, source, pool());
  const writer = new LayerWriter(new FrameCodec());
  writer.start([packs]);
  const finish = async () => {
    const [layer] = await writer.finish();
    writer.start([packs]);
    return layer;
  };
  return {
    storage,
    fetcher,
    layers: { add: writer.add.bind(writer), finish },
    list: new FileListWriter(packs.meta),
    reader: new SpanReader(fetcher, pool(), new FrameCodec(), new MergeBufferPool(MERGE_BUFFERS)),
    flush: () => Promise.all([packs.data.flush(), packs.meta.flush()]),
  };
}
