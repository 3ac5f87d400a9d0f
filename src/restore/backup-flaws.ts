import { OfflineError, onlyDamage } from '../repository/damage.js';
import { listDamaged } from '../repository/damage-marks.js';
import type { Manifest } from '../repository/manifest.js';
import type { ListedBackup } from '../repository/repository.js';
import { checkPacks, listPacks, markedPacks, type StoredPacks } from '../repository/stored-packs.js';
import type { JointBackups } from './joint-history.js';
import type { Repositories } from './repositories.js';

/** Why the listings show that a backup cannot be restored whole, or null. `damaged` has the ids of marked packs. */
export function packFlawOf(manifest: Manifest, packs: StoredPacks, damaged: ReadonlySet<string>): string | null {
  const { present, lost } = checkPacks(manifest, packs);
  const isMarked = markedPacks(manifest, present, damaged).length > 0;
  if (isMarked || lost.some((fault) => !(fault instanceof OfflineError)))
    return 'some of its packs are missing or damaged';
  return lost.length > 0 ? 'some of its packs are in an archive storage class' : null;
}

/** The same for the backups of one source, which have a flaw only if each repository that holds them has one. */
export function packFlaws(
  repositories: Repositories,
  listed: JointBackups,
): (backup: ListedBackup) => Promise<string | null> {
  const listings = new Map<number, Promise<[StoredPacks, Set<string>]>>();
  const flawIn = async (number: number, backup: ListedBackup): Promise<string | null> => {
    const repository = repositories.at(number);
    const listing =
      listings.get(number) ??
      Promise.all([listPacks(repository, backup.source), listDamaged(repository, backup.source)]);
    listings.set(number, listing);
    const [packs, damaged] = await listing;
    return repository.readManifest(backup).then(
      (manifest) => packFlawOf(manifest, packs, damaged),
      (error: unknown) => onlyDamage(error).message,
    );
  };
  return async (backup) => {
    const flaws = [
      ...(await repositories.failover.each(listed.holdersOf(backup), (one) => flawIn(one, backup))).values(),
    ];
    return flaws.every(Boolean) ? (flaws[0] ?? null) : null;
  };
}
