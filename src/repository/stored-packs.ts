import { listFolders, listUnlessLarge } from '../storage/large-listings.js';
import type { StoredObject } from '../storage/storage.js';
import { DamageError, OfflineError } from './format/damage.js';
import { PACK_KINDS, type PackKind, packIdOf, packName, packPrefix } from './format/layout.js';
import type { Manifest } from './format/manifest.js';
import type { Repository } from './repository.js';

/** The size of each of a source's packs, by object name. */
export interface StoredPacks extends ReadonlyMap<string, number> {
  /** Those among them that cannot be read now, with their storage classes. */
  readonly offline?: ReadonlyMap<string, string | undefined>;
}

type PackListing = Map<string, number> & { readonly offline: Map<string, string | undefined> };

/** With a cache, a listing of this many is used again for `ms`, unless a backup has come or gone. */
const KEPT_LISTING = { packs: 10_000, ms: 3600_000 };
/** Up to this many, starting over in parts would take longer than going on. */
const PACKS_IN_ONE_PART = 10_000;

export function listPacks(repository: Repository, source: string): Promise<PackListing> {
  const key = `packs of ${source}`;
  return repository.once(key, async () => {
    const { cache } = repository;
    const backups = cache
      ? (await repository.listBackups()).flatMap((one) => (one.source === source ? one.id : []))
      : [];
    const kept = cache?.recall<{ backups: string; atMs: number; sizes: Map<string, number> }>(key);
    const offline = new Map<string, string | undefined>();
    if (kept?.backups === backups.join() && Math.abs(Date.now() - kept.atMs) < KEPT_LISTING.ms) {
      cache?.keep(key, kept);
      return Object.assign(new Map(kept.sizes), { offline });
    }
    const sizes = new Map<string, number>();
    await forEachPack(repository, source, ({ name, bytes, isOffline, archiveClass }) => {
      sizes.set(name, bytes);
      if (isOffline) offline.set(name, archiveClass);
    });
    if (sizes.size > KEPT_LISTING.packs && offline.size === 0)
      cache?.keep(key, { backups: backups.join(), atMs: Date.now(), sizes: new Map(sizes) });
    return Object.assign(sizes, { offline });
  });
}

/** `take` may hear of a pack twice. */
export async function forEachPack(
  repository: Repository,
  source: string,
  take: (pack: StoredObject) => void,
): Promise<void> {
  const listKind = async (kind: PackKind): Promise<void> => {
    const prefix = packPrefix(kind, source);
    const folders = await listUnlessLarge(repository, prefix, /^[0-9a-f]{2}$/, take, PACKS_IN_ONE_PART);
    await listFolders(repository, prefix, folders ?? [], take);
  };
  await Promise.all(PACK_KINDS.map(listKind));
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
