import type { MasterKey } from '../../codec/cipher.js';
import { FRAME_BYTES_MAX } from '../../codec/frame-codec.js';
import { DamageError, onlyDamage } from '../format/damage.js';
import { Envelope, FRAME_OVERHEAD_BYTES, type Frame, OBJECT_HEADER_BYTES } from '../format/envelope.js';

/**
 * Checks every frame of a pack and puts it under another key, in place. Returns the first damage, if there is any.
 * What cannot be read becomes zeros and is never sealed, so no nonce of this pack is ever used for other bytes.
 */
export function resealPack(
  name: string,
  pack: Buffer,
  from: MasterKey | null,
  to: MasterKey | null,
): DamageError | null {
  const [before, after] = [Envelope.ofPack(name, from), Envelope.ofPack(name, to)];
  before.refuseNewer(pack);
  const isHeaderSound = before.header().equals(pack.subarray(0, OBJECT_HEADER_BYTES));
  let damage = isHeaderSound ? null : new DamageError(name, 'its header is wrong');
  after.header().copy(pack);
  for (let offset = OBJECT_HEADER_BYTES; offset < pack.length; ) {
    const stored = pack.subarray(offset, offset + Envelope.claimedBytes(pack.subarray(offset)));
    let frame: Frame;
    try {
      frame = before.openFrame(stored, offset);
    } catch (error) {
      damage ??= onlyDamage(error);
      const next = nextLikelyFrame(pack, offset + 1);
      pack.fill(0, offset, next);
      offset = next;
      continue;
    }
    if (from || to) after.copyFrame(pack, offset, frame, frame.isLast);
    offset += stored.length;
  }
  return damage;
}

// A damaged frame's length cannot be trusted, so the next one is found by the look of its header.
function nextLikelyFrame(pack: Buffer, start: number): number {
  for (let at = start; at + FRAME_OVERHEAD_BYTES <= pack.length; at++) {
    if (pack[at + 9] !== 0 || pack[at + 10] !== 0 || pack[at + 11] !== 0) continue;
    const plainBytes = pack.readUInt32LE(at + 4);
    if (plainBytes > 0 && plainBytes <= FRAME_BYTES_MAX && pack.readUInt32LE(at) <= plainBytes) return at;
  }
  return pack.length;
}
