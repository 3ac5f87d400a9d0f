import { DamageError, OfflineError } from './damage.js';
import { PACK_KINDS, packIdOf, packName, packPrefix } from './layout.js';
import type { Manifest } from './manifest.js';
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

/** Those of a backup's `present` packs whose ids are among the `marked`. */
export function markedPacks({ summary }: Manifest, present: readonly string[], marked: ReadonlySet<string>): string[] {
  return present.filter((name) => marked.has(packIdOf(name, summary.source.id) ?? ''));
}
