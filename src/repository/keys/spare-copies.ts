// Copies of the marker and the key slots under new names, which outlast a rule that deletes or archives objects by age.
import { randomBytes } from 'node:crypto';
import { hasCode } from '../../common/errors.js';
import { OfflineReadError } from '../../storage/objects.js';
import type { CallOptions, Storage, StoredObject } from '../../storage/storage.js';
import { MARKER_BYTES_MAX } from '../format/marker.js';

const SPARE_MARKERS_PREFIX = 'markers/';
/** Follows a spare slot's name in that of the object which makes it count. */
export const CONFIRMED_SUFFIX = '.confirmed';
const SPARE_SLOT = /^(.*\/[0-9a-f]{16})\.spare-[0-9a-f]{16}$/;

/** The objects of one key slot. */
export interface SlotObjects {
  /** The one to read: its own if that can be read now, and else its newest confirmed spare. */
  readonly holder: string;
  /** Its spares, confirmed or not, newest first. */
  readonly spares: readonly string[];
}

export function newSpareSlotName(slotName: string): string {
  return `${slotName}.spare-${randomBytes(8).toString('hex')}`;
}

/** By the slot's own name. A slot that has only unconfirmed spares does not exist. */
export function slotsAmong(listed: readonly StoredObject[]): Map<string, SlotObjects> {
  const names = new Set(listed.map(({ name }) => name));
  const [holders, spares] = [new Map<string, StoredObject>(), new Map<string, string[]>()];
  for (const object of listed) if (/\/[0-9a-f]{16}$/.test(object.name)) holders.set(object.name, object);
  for (const spare of newestFirst(listed)) {
    const [, slot] = SPARE_SLOT.exec(spare.name) ?? [];
    if (!slot) continue;
    if (!spares.get(slot)?.push(spare.name)) spares.set(slot, [spare.name]);
    const holder = holders.get(slot);
    const isBetter = !holder || (holder.isOffline && !spare.isOffline);
    if (isBetter && names.has(spare.name + CONFIRMED_SUFFIX)) holders.set(slot, spare);
  }
  return new Map([...holders].map(([slot, { name }]) => [slot, { holder: name, spares: spares.get(slot) ?? [] }]));
}

/** These spares, each with its confirmation. */
export function withConfirmations(spares: readonly string[]): string[] {
  return spares.flatMap((name) => [name, name + CONFIRMED_SUFFIX]);
}

/** The newest spare marker that can be read, or null. */
export async function readSpareMarker(storage: Storage, call: CallOptions): Promise<Buffer | null> {
  for (const name of await listSpareMarkers(storage, call)) {
    try {
      return await storage.get(name, { ...call, maxBytes: MARKER_BYTES_MAX });
    } catch (error) {
      if (!hasCode(error, 'OBJECT_NOT_FOUND') && !(error instanceof OfflineReadError)) throw error;
    }
  }
  return null;
}

export async function addSpareMarker(storage: Storage, call: CallOptions, marker: Buffer): Promise<void> {
  const earlier = await listSpareMarkers(storage, call);
  await storage.put(SPARE_MARKERS_PREFIX + randomBytes(8).toString('hex'), marker, call);
  await discard(storage, call, outdated(earlier));
}

/** Of the spares that were there before a new one, newest first. One stays, for a reader that has just listed it. */
export function outdated(earlier: readonly string[]): string[] {
  return earlier.slice(1);
}

/** Without the right to delete they stay, and do no harm. */
export async function discard(storage: Storage, call: CallOptions, names: readonly string[]): Promise<void> {
  if (names.length > 0) await storage.delete(names, call).catch(() => {});
}

async function listSpareMarkers(storage: Storage, call: CallOptions): Promise<string[]> {
  const listed: StoredObject[] = [];
  for await (const object of storage.list(SPARE_MARKERS_PREFIX, call)) listed.push(object);
  return newestFirst(listed).flatMap(({ name }) => (/^[^/]+\/[0-9a-f]{16}$/.test(name) ? name : []));
}

function newestFirst(listed: readonly StoredObject[]): StoredObject[] {
  return listed.toSorted((a, b) => b.modifiedAt.getTime() - a.modifiedAt.getTime());
}
