import { PACK_KINDS, packIdOf } from '../../../repository/format/layout.js';
import type { Contents } from '../../../repository/format/manifest.js';
import { listDamaged } from '../../../repository/records/marks.js';
import type { Repository } from '../../../repository/repository.js';
import { forEachPack } from '../../../repository/stored-packs.js';
import { isTooOld, packsToRetire } from './compaction.js';

/** A full push goes on from an interrupted one for this long. Older uploads would expire well before the rest. */
const FULL_RESUME_AGE_MAX_MS = 24 * 3_600_000;

interface Ages {
  /** By the store's clock. */
  readonly now: Date;
  readonly packAgeMaxMs: number;
  readonly full: boolean;
}

/** Which stored packs a new backup may build on. */
export class PackHealth {
  /** How many of the parent's packs are missing or damaged. */
  lostByParent = 0;
  /** How many more lie in an archive storage class. */
  offlineOfParent = 0;
  /** Of the packs that can be read, by id. */
  readonly #sizes = new Map<string, number>();
  /** Those that are too empty, too old, or only back from an archive for a time. */
  readonly #retired = new Set<string>();

  static async scan(
    repository: Repository,
    source: string,
    parent: Contents | undefined,
    { now, packAgeMaxMs, full }: Ages,
  ): Promise<PackHealth> {
    const damaged = await listDamaged(repository, source);
    const health = new PackHealth();
    const offline = new Set<string>();
    await forEachPack(repository, source, (pack) => {
      const id = packIdOf(pack.name, source);
      const ageMs = now.getTime() - pack.modifiedAt.getTime();
      if (id === null || damaged.has(id) || (full && ageMs > FULL_RESUME_AGE_MAX_MS)) return;
      if (pack.isOffline) offline.add(id);
      else health.#sizes.set(id, pack.bytes);
      if (pack.archiveClass || isTooOld(id, ageMs, packAgeMaxMs)) health.#retired.add(id);
    });
    const needed = PACK_KINDS.flatMap((kind) => Object.entries(parent?.packs[kind] ?? {}));
    const lost = needed.filter(([id, bytes]) => health.sizeOf(id) !== bytes);
    for (const [id] of lost) health.#sizes.delete(id);
    health.offlineOfParent = lost.filter(([id]) => offline.has(id)).length;
    health.lostByParent = lost.length - health.offlineOfParent;
    for (const id of parent ? packsToRetire(parent) : []) health.#retired.add(id);
    return health;
  }

  sizeOf(id: string): number | undefined {
    return this.#sizes.get(id);
  }

  isLost(id: string): boolean {
    return !this.#sizes.has(id);
  }

  /** Lost, or sound but so empty or old that what is still needed of it is better stored again. */
  isAbandoned(id: string): boolean {
    return this.isLost(id) || this.#retired.has(id);
  }
}
