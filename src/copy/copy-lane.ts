// A lane of `copy`: fetch an object, check it, put it under the destination's key, and store it.
import { FrameCodec } from '../codec/frame-codec.js';
import { hasCode } from '../errors.js';
import { allocateAligned } from '../io/aligned-buffer.js';
import { BufferPool } from '../io/buffer-pool.js';
import { freeBytes } from '../io/raw-bytes.js';
import { COPIED_OBJECTS, FETCHES } from '../pipeline/budget.js';
import { serveLane } from '../pipeline/lane.js';
import type { LaneStorage } from '../pipeline/storage-channel.js';
import { DamageError, isMissing, mustExist, onlyDamage } from '../repository/damage.js';
import { FrameFetcher } from '../repository/frame-fetcher.js';
import { resealPack } from '../repository/reseal-pack.js';
import { checkSpans } from '../repository/span-checker.js';
import type { StoredSpan } from '../repository/span-plan.js';
import { resealObject } from '../repository/whole-object.js';
import { decodeWalObject, WAL_OBJECT_BYTES_MAX } from '../wal/wal-object.js';

export type Side = 'from' | 'to';

interface Stored {
  readonly object: string;
  readonly bytes: number;
}

export type CopyTask =
  | (Stored & { readonly kind: 'pack'; readonly store: 'never' | 'if sound' | 'with holes' })
  | (Stored & { readonly kind: 'wal' })
  | (Stored & { readonly kind: 'hash wal'; readonly side: Side })
  | { readonly kind: 'spans'; readonly side: Side; readonly source: string; readonly spans: readonly StoredSpan[] };

export interface CopyTaskResult {
  readonly damage?: { readonly object: string; readonly message: string; readonly isMissing?: boolean };
  /** The destination has other bytes under that name, and they were left. */
  readonly isTaken?: boolean;
  /** Of a WAL file. */
  readonly hash?: string;
}

serveLane((_setup: null, context) => {
  const sides = { from: context.storages[0] as LaneStorage, to: context.storages[1] as LaneStorage };
  const { from, to } = sides;
  const buffers = new BufferPool(COPIED_OBJECTS);
  const fetches = new BufferPool(FETCHES);
  const codec = new FrameCodec();
  let segment: Buffer | undefined;

  // Shared memory is freed only when every thread has collected it, so what stands in for a buffer is kept.
  const standIns = new Map<Buffer, Buffer>();
  const roomFor = (bytes: number, buffer: Buffer): Buffer => {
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
    const storage = 'side' in task ? sides[task.side] : from;
    if (task.kind === 'spans') {
      const spans = task.spans.map((span) => ({ ...span, isPartial: false, known: [] }));
      const checked = await checkSpans(spans, new FrameFetcher(storage, task.source, fetches), codec);
      const [damage] = checked.flatMap((span) => span.damage);
      return damage ? { damage } : {};
    }
    const { object, bytes } = task;
    if (bytes > WAL_OBJECT_BYTES_MAX) throw new DamageError(object, 'it is too large');
    const data = roomFor(bytes, buffer);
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
