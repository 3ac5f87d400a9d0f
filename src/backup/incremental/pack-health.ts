import { listDamaged } from '../../repository/damage-marks.js';
import { PACK_KINDS, packIdOf, packPrefix } from '../../repository/layout.js';
import type { Contents } from '../../repository/manifest.js';
import type { Repository } from '../../repository/repository.js';
import { isTooOld, packsToRetire } from './compaction.js';

/** A full push goes on from an interrupted one for this long. Older uploads would expire well before the rest. */
const FULL_RESUME_AGE_MAX_MS = 24 * 3_600_000;

interface Ages {
  /** By the store's clock. */
  readonly now: Date;
  readonly packAgeMaxMs: number;
  readonly full: boolean;
}

interface Findings {
  /** Of the packs that can be read, by id. */
  readonly sizes: Map<string, number>;
  /** Those of them that are too old, or only back from an archive for a time. */
  readonly passing: string[];
  readonly offline: Set<string>;
}

/** Which stored packs a new backup may build on. */
export class PackHealth {
  /** How many of the parent's packs are missing or damaged. */
  readonly lostByParent: number;
  /** How many more lie in an archive storage class. */
  readonly offlineOfParent: number;
  readonly #sizes: ReadonlyMap<string, number>;
  readonly #retired: ReadonlySet<string>;

  private constructor({ sizes, passing, offline }: Findings, parent: Contents | undefined) {
    const needed = PACK_KINDS.flatMap((kind) => Object.entries(parent?.packs[kind] ?? {}));
    const lost = needed.filter(([id, bytes]) => sizes.get(id) !== bytes);
    for (const [id] of lost) sizes.delete(id);
    this.offlineOfParent = lost.filter(([id]) => offline.has(id)).length;
    this.lostByParent = lost.length - this.offlineOfParent;
    this.#sizes = sizes;
    this.#retired = new Set([...passing, ...(parent ? packsToRetire(parent) : [])]);
  }

  static async survey(
    repository: Repository,
    source: string,
    parent: Contents | undefined,
    { now, packAgeMaxMs, full }: Ages,
  ): Promise<PackHealth> {
    const { storage, signal } = repository;
    const damaged = await listDamaged(repository, source);
    const found: Findings = { sizes: new Map(), passing: [], offline: new Set() };
    for (const kind of PACK_KINDS) {
      for await (const pack of storage.list(packPrefix(kind, source), { signal })) {
        const id = packIdOf(pack.name, source);
        const ageMs = now.getTime() - pack.modifiedAt.getTime();
        if (id === null || damaged.has(id) || (full && ageMs > FULL_RESUME_AGE_MAX_MS)) continue;
        if (pack.isOffline) found.offline.add(id);
        else found.sizes.set(id, pack.bytes);
        if (pack.archiveClass || isTooOld(id, ageMs, packAgeMaxMs)) found.passing.push(id);
      }
    }
    return new PackHealth(found, parent);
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
