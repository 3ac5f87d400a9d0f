import { DamageError, OfflineError } from './format/damage.js';
import { PACK_KINDS, packIdOf, packName, packPrefix } from './format/layout.js';
import type { Manifest } from './format/manifest.js';
import type { Repository } from './repository.js';

/** The size of each of a source's packs, by object name. */
export interface StoredPacks extends ReadonlyMap<string, number> {
  /** Those among them that cannot be read now, with their storage classes. */
  readonly offline?: ReadonlyMap<string, string | undefined>;
}

export async function listPacks(
  { storage, signal }: Repository,
  source: string,
): Promise<Map<string, number> & { readonly offline: Map<string, string | undefined> }> {
  const sizes = new Map<string, number>();
  const offline = new Map<string, string | undefined>();
  for (const kind of PACK_KINDS) {
    for await (const { name, bytes, isOffline, archiveClass } of storage.list(packPrefix(kind, source), { signal })) {
      sizes.set(name, bytes);
      if (isOffline) offline.set(name, archiveClass);
    }
  }
  return Object.assign(sizes, { offline });
}

/** Sorts a backup's packs into those that are there with the right size and can be read now, and the rest. */
export function checkPacks(
  { summary, contents }: Manifest,
  stored: StoredPacks,
): { present: string[]; lost: DamageError[] } {
  const present: string[] = [];
  const lost: DamageError[] = [];
  for (const kind of PACK_KINDS) {
    for (const [id, bytes] of Object.entries(contents.packs[kind])) {
      const name = packName(kind, summary.source.id, id);
      const fault = faultOfPack(name, bytes, stored);
      if (fault) lost.push(fault);
      else present.push(name);
    }
  }
  return { present, lost };
}

/** Why a listing shows that the pack `name` cannot be used, or null. */
export function faultOfPack(name: string, bytes: number, stored: StoredPacks): DamageError | null {
  const found = stored.get(name);
  if (found === undefined) return new DamageError(name, 'it is missing');
  if (found !== bytes) return new DamageError(name, `it has ${found} bytes instead of ${bytes}`);
  return stored.offline?.has(name) ? new OfflineError(name, stored.offline.get(name)) : null;
}

/** The packs of a backup that a listing shows to be lost or marked as damaged, and those that are only offline. `marked` has ids. */
export function unusablePacks(
  manifest: Manifest,
  stored: StoredPacks,
  marked: ReadonlySet<string>,
): { damaged: DamageError[]; offline: DamageError[] } {
  const { present, lost } = checkPacks(manifest, stored);
  const isOffline = (fault: DamageError): boolean => fault instanceof OfflineError;
  const found = present
    .filter((name) => marked.has(packIdOf(name, manifest.summary.source.id) ?? ''))
    .map((name) => new DamageError(name, 'a check has found and marked that'));
  return { damaged: [...lost.filter((fault) => !isOffline(fault)), ...found], offline: lost.filter(isOffline) };
}

/** The same in a few words, or null if there are none. */
export function packFaultOf(manifest: Manifest, stored: StoredPacks, marked: ReadonlySet<string>): string | null {
  const { damaged, offline } = unusablePacks(manifest, stored, marked);
  if (damaged.length > 0) return 'some of its packs are missing or damaged';
  return offline.length > 0 ? 'some of its packs are in an archive storage class' : null;
}
