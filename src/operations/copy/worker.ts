// A worker of `copy`: fetch an object, check it, put it under the destination's key, and store it.

import { decodeWalObject, WAL_OBJECT_BYTES_MAX } from '../../archive/object.js';
import { FrameCodec } from '../../codec/frame-codec.js';
import { hasCode } from '../../common/errors.js';
import { allocateAligned } from '../../io/aligned-buffer.js';
import { BufferPool } from '../../io/buffer-pool.js';
import { freeBytes } from '../../io/raw-bytes.js';
import { DamageError, isMissing, mustExist, onlyDamage } from '../../repository/format/damage.js';
import { resealObject } from '../../repository/format/whole-object.js';
import { FrameFetcher } from '../../repository/packs/frame-fetcher.js';
import { resealPack } from '../../repository/packs/reseal-pack.js';
import { checkSpans } from '../../repository/spans/span-checker.js';
import type { StoredSpan } from '../../repository/spans/span-plan.js';
import { COPIED_OBJECTS, FETCHES } from '../../workers/memory-plan.js';
import type { WorkerStorage } from '../../workers/storage-channel.js';
import { serveWorker } from '../../workers/worker.js';

export type CopyEnd = 'from' | 'to';

interface Stored {
  readonly object: string;
  readonly bytes: number;
}

export type CopyTask =
  | (Stored & { readonly kind: 'pack'; readonly store: 'never' | 'if sound' | 'with holes' })
  | (Stored & { readonly kind: 'wal' })
  | (Stored & { readonly kind: 'hash wal'; readonly end: CopyEnd })
  | { readonly kind: 'spans'; readonly end: CopyEnd; readonly source: string; readonly spans: readonly StoredSpan[] };

export interface CopyTaskResult {
  readonly damage?: { readonly object: string; readonly message: string; readonly isMissing?: boolean };
  /** The destination has other bytes under that name, and they were left. */
  readonly isTaken?: boolean;
  /** Of a WAL file. */
  readonly hash?: string;
}

serveWorker((_setup: null, context) => {
  const ends = { from: context.storages[0] as WorkerStorage, to: context.storages[1] as WorkerStorage };
  const { from, to } = ends;
  const buffers = new BufferPool(COPIED_OBJECTS);
  const fetches = new BufferPool(FETCHES);
  const codec = new FrameCodec();
  let segment: Buffer | undefined;

  // Shared memory is freed only when every thread has collected it, so what stands in for a buffer is kept.
  const standIns = new Map<Buffer, Buffer>();
  const bufferFor = (bytes: number, buffer: Buffer): Buffer => {
    if (bytes > (standIns.get(buffer) ?? buffer).length)
      standIns.set(buffer, allocateAligned(Math.min(2 * bytes, WAL_OBJECT_BYTES_MAX), { shared: true }));
    return (standIns.get(buffer) ?? buffer).subarray(0, bytes);
  };

  const store = async (object: string, data: Buffer): Promise<boolean> => {
    try {
      await to.put(object, data, { exclusive: true });
      return false;
    } catch (error) {
      if (hasCode(error, 'OBJECT_EXISTS')) return true;
      throw error;
    }
  };

  const handle = async (task: CopyTask, buffer: Buffer): Promise<CopyTaskResult> => {
    const storage = 'end' in task ? ends[task.end] : from;
    if (task.kind === 'spans') {
      const spans = task.spans.map((span) => ({ ...span, isPartial: false, known: [] }));
      const checked = await checkSpans(spans, new FrameFetcher(storage, task.source, fetches), codec);
      const [damage] = checked.flatMap((span) => span.damage);
      return damage ? { damage } : {};
    }
    const { object, bytes } = task;
    if (bytes > WAL_OBJECT_BYTES_MAX) throw new DamageError(object, 'it is too large');
    const data = bufferFor(bytes, buffer);
    if (bytes > 0) await mustExist(object, storage.readInto(object, 0, data));
    if (task.kind === 'pack') {
      const damage = resealPack(object, data, from.key, to.key);
      if (damage && task.store !== 'with holes') throw damage;
      return task.store === 'never' ? {} : { isTaken: await store(object, data) };
    }
    const { info, content } = decodeWalObject(object, storage.key, data, codec, segment);
    if (content.length > (segment?.length ?? 0)) segment = content;
    if (task.kind === 'hash wal') return { hash: info.hash };
    if (from.key || to.key) {
      const resealed = resealObject(object, data, from.key, to.key);
      resealed.copy(data);
      freeBytes(resealed);
    }
    return { isTaken: await store(object, data) };
  };

  for (let i = 0; i < COPIED_OBJECTS.capacity; i++) context.ready();
  return {
    async run(task: CopyTask): Promise<CopyTaskResult> {
      const buffer = await buffers.acquire();
      try {
        return await handle(task, buffer);
      } catch (error) {
        const { object, message } = onlyDamage(error);
        return { damage: { object, message, isMissing: isMissing(error) } };
      } finally {
        buffers.release(buffer);
        context.ready();
      }
    },
  };
});
