import { hasCode } from '../../common/errors.js';
import type { Storage, StoredObject } from '../../storage/storage.js';
import { DamageError, mustExist } from '../format/damage.js';
import { type MarkKind, markPrefix } from '../format/layout.js';
import type { Repository } from '../repository.js';

export interface Markable {
  readonly storage: Pick<Storage, 'put'>;
  readonly signal?: AbortSignal;
}

/** Only a mark's name counts. Setting one twice is harmless, and needs no right to overwrite. */
export async function setMark(repository: Markable, kind: MarkKind, source: string, subject: string): Promise<void> {
  const { storage, signal } = repository;
  try {
    await storage.put(markName(kind, source, subject), contentOf(kind), { signal, exclusive: true });
  } catch (error) {
    // It is there with damaged content, and counts all the same.
    if (!hasCode(error, 'OBJECT_EXISTS')) throw error;
  }
}

/** Fails unless the mark `name` holds what it was given. */
export async function checkMark({ storage, signal }: Repository, kind: MarkKind, name: string): Promise<void> {
  const content = contentOf(kind);
  const stored = await mustExist(name, storage.get(name, { signal, maxBytes: content.length }));
  if (!stored.equals(content)) throw new DamageError(name, `it should hold the word ${kind} and a newline`);
}

/** The ids of the packs or backups that have this mark. */
export async function listMarks({ storage, signal }: Repository, kind: MarkKind, source: string): Promise<Set<string>> {
  const prefix = markPrefix(kind, source);
  const ids = new Set<string>();
  for await (const { name } of storage.list(prefix, { signal })) ids.add(name.slice(prefix.length));
  return ids;
}

export function markName(kind: MarkKind, source: string, subject: string): string {
  return `${markPrefix(kind, source)}${subject}`;
}

/** A mark as a listing would give it. */
export function markObject(kind: MarkKind, source: string, subject: string): Pick<StoredObject, 'name' | 'bytes'> {
  return { name: markName(kind, source, subject), bytes: contentOf(kind).length };
}

function contentOf(kind: MarkKind): Buffer {
  return Buffer.from(`${kind}\n`);
}

/** Tells later pushes to store again whatever they would inherit from this pack. */
export function markDamaged(repository: Markable, source: string, packId: string): Promise<void> {
  return setMark(repository, 'damaged', source, packId);
}

/** The ids of a source's packs that were found damaged. */
export function listDamaged(repository: Repository, source: string): Promise<Set<string>> {
  return repository.once(markPrefix('damaged', source), () => listMarks(repository, 'damaged', source));
}
