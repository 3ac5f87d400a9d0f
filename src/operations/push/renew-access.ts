import type { Job } from '../../job/job.js';
import { DamageError, mustExist } from '../../repository/format/damage.js';
import { type FoundSlot, KeyRing } from '../../repository/keys/key-ring.js';
import { SLOT_BYTES_MAX } from '../../repository/keys/key-slot.js';
import {
  CONFIRMED_SUFFIX,
  discard,
  newSpareSlotName,
  outdated,
  withConfirmations,
} from '../../repository/keys/spare-copies.js';
import type { Repository } from '../../repository/repository.js';

/** Stores the marker and the key slots again, so that a full backup opens without any older object. It only adds. */
export async function renewAccess({ warn }: Job, repository: Repository): Promise<void> {
  const { unlocker, storage, signal } = repository;
  // The slots go first, so that a marker never lacks one.
  if (unlocker.unlocked) {
    const ring = new KeyRing(storage, signal, unlocker.unlocked.repositoryId);
    const slots = await ring.read();
    const renewed = await renewSlots(repository, ring, slots.filter(isLasting));
    for (const { id } of slots.filter((slot) => !renewed.includes(slot))) {
      warn(
        `the key ${id} is damaged or being removed, so its slot was not stored again; see \`direct-backup key list\``,
      );
    }
  }
  await unlocker.renewMarker();
}

// A removal announces itself and then lists the spares. A spare is stored, and confirmed only if no removal shows after
// that. So the removal deletes it, or it never counts.
async function renewSlots({ storage, signal }: Repository, ring: KeyRing, slots: FoundSlot[]): Promise<FoundSlot[]> {
  const call = { signal };
  const spares = new Map<FoundSlot, string>();
  for (const slot of slots) {
    const stored = await mustExist(slot.holder, storage.get(slot.holder, { signal, maxBytes: SLOT_BYTES_MAX }));
    const name = newSpareSlotName(ring.nameOf(slot.id));
    await storage.put(name, stored, call);
    spares.set(slot, name);
  }
  const lasting = new Set((await ring.read()).filter(isLasting).map(({ id }) => id));
  for (const [slot, name] of spares) {
    if (lasting.has(slot.id)) await storage.put(name + CONFIRMED_SUFFIX, Buffer.from('confirmed\n'), call);
    await discard(storage, call, withConfirmations(lasting.has(slot.id) ? outdated(slot.spares) : [name]));
  }
  return slots.filter(({ id }) => lasting.has(id));
}

function isLasting({ slot, removals }: FoundSlot): boolean {
  return !(slot instanceof DamageError) && removals.length === 0;
}
