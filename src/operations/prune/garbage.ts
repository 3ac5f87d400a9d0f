import { planWal } from '../../archive/retention.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { parseSegmentName } from '../../postgres/wal/segment.js';
import { isTimelineMark, MARK_KINDS, PACK_KINDS, packIdOf, packName } from '../../repository/format/layout.js';
import { markObject } from '../../repository/records/marks.js';
import type { ListedBackup, Repository } from '../../repository/repository.js';
import type { StoredObject } from '../../storage/storage.js';
import type { Inventory } from './inventory.js';
import { isInUse, type Kept } from './retention.js';

export type Sized = Pick<StoredObject, 'name' | 'bytes'>;

/** What is in the inventory and of no use to any backup that stays. */
export interface Garbage {
  readonly packs: readonly Sized[];
  readonly wal: readonly (Sized & { readonly endLsn?: bigint })[];
  /** The backups that lose the WAL after them, and have no mark to say so yet. */
  readonly cutOff: readonly string[];
  readonly marks: readonly Sized[];
}

/** What the backups that stay need. */
export class Needs {
  readonly #repository: Repository;
  readonly #inventory: Inventory;
  readonly #clusters = new Map<string, ClusterInfo | null>();

  constructor(repository: Repository, inventory: Inventory) {
    this.#repository = repository;
    this.#inventory = inventory;
  }

  /** Reads those that have come since the inventory. */
  async add(backups: readonly ListedBackup[]): Promise<void> {
    const known = new Map(this.#inventory.backups.map(({ id, summary }) => [id, summary]));
    for (const backup of backups.filter(({ id }) => !this.#clusters.has(id))) {
      const manifest = known.has(backup.id) ? null : await this.#repository.readManifest(backup);
      if (manifest) this.#inventory.packUse.add(manifest);
      this.#clusters.set(backup.id, (manifest?.summary ?? known.get(backup.id))?.postgres ?? null);
    }
  }

  /** How many it has been told of. */
  get backups(): number {
    return this.#clusters.size;
  }

  garbage(kept: ReadonlyMap<string, Kept>): Garbage {
    return { ...this.unused(), ...this.#wal(kept) };
  }

  unused(): Pick<Garbage, 'packs' | 'marks'> {
    const inventory = this.#inventory;
    const { source } = inventory;
    const isNeeded = inventory.packUse.of(this.#clusters.keys());
    // Whatever someone else has put among the packs is not ours to delete.
    const isUnused = (name: string, id = packIdOf(name, source) ?? ''): boolean =>
      /^[0-9a-f]{32}$/.test(id) && !isNeeded(id) && PACK_KINDS.some((kind) => packName(kind, source, id) === name);
    const packs = [...inventory.packs].flatMap(([name, bytes]) => (isUnused(name) ? [{ name, bytes }] : []));
    // A `committed` mark goes before its manifest, or not at all. That of a forgotten timeline stays.
    const marks = MARK_KINDS.filter((kind) => kind !== 'committed').flatMap((kind) =>
      [...inventory.marks[kind]]
        .filter((subject) => !isTimelineMark(subject))
        .filter((subject) => !(kind === 'damaged' ? isNeeded(subject) : this.#clusters.has(subject)))
        .map((subject) => markObject(kind, source, subject)),
    );
    return { packs, marks };
  }

  #wal(kept: ReadonlyMap<string, Kept>): Pick<Garbage, 'wal' | 'cutOff'> {
    const inventory = this.#inventory;
    const { history, archivedTimelines } = inventory;
    const timelines = history?.timelines;
    // One that was committed after the plan was made keeps all its WAL.
    const backups = [...this.#clusters].flatMap(([id, cluster]) =>
      cluster ? [{ ...cluster, id, keepsOwnWalOnly: kept.get(id)?.keepsOwnWalOnly ?? false }] : [],
    );
    const [first] = backups;
    // pg_resetwal can change the size of segments, and with it what their names mean.
    if (!timelines || !first || backups.some(({ walSegmentSize }) => walSegmentSize !== first.walSegmentSize)) {
      return { wal: [], cutOff: [] };
    }
    const { unneeded, cutOff } = planWal({
      names: [...timelines.listing.names()],
      segmentBytes: first.walSegmentSize,
      lineages: timelines.numbers(backups).map((timeline) => timelines.lineage(timeline)),
      inUse: new Set(
        archivedTimelines.filter((one) => isInUse(one, inventory.backups)).map(({ timeline }) => timeline),
      ),
      backups,
    });
    return {
      wal: unneeded.map((name) => ({
        name: timelines.findings.archive.objectOf(name),
        bytes: timelines.listing.file(name)?.bytes ?? 0,
        endLsn:
          (parseSegmentName(name.slice(0, 24), first.walSegmentSize)?.startLsn ?? 0n) + BigInt(first.walSegmentSize),
      })),
      cutOff: cutOff.filter((id) => !inventory.marks.trimmed.has(id)),
    };
  }
}
