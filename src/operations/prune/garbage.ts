import { planWal } from '../../archive/retention.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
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
  readonly wal: readonly Sized[];
  /** The backups that lose the WAL after them, and have no mark to say so yet. */
  readonly cutOff: readonly string[];
  readonly marks: readonly Sized[];
}

/** What the backups that stay need. It holds one manifest at a time, and one entry for each pack. */
export class Needs {
  readonly #repository: Repository;
  readonly #packs = { data: new Set<string>(), meta: new Set<string>() };
  readonly #clusters = new Map<string, ClusterInfo | null>();

  constructor(repository: Repository) {
    this.#repository = repository;
  }

  /** Reads those that are new to it. */
  async add(backups: readonly ListedBackup[]): Promise<void> {
    for (const backup of backups) {
      if (this.#clusters.has(backup.id)) continue;
      const { summary, contents } = await this.#repository.readManifest(backup);
      for (const kind of PACK_KINDS) for (const id of Object.keys(contents.packs[kind])) this.#packs[kind].add(id);
      this.#clusters.set(backup.id, summary.postgres);
    }
  }

  /** How many it has been told of. */
  get backups(): number {
    return this.#clusters.size;
  }

  garbageIn(inventory: Inventory, kept: ReadonlyMap<string, Kept>): Garbage {
    return { ...this.unusedIn(inventory), ...this.#walIn(inventory, kept) };
  }

  unusedIn(inventory: Inventory): Pick<Garbage, 'packs' | 'marks'> {
    const { source } = inventory;
    const isNeeded = (id: string): boolean => PACK_KINDS.some((kind) => this.#packs[kind].has(id));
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

  #walIn(inventory: Inventory, kept: ReadonlyMap<string, Kept>): Pick<Garbage, 'wal' | 'cutOff'> {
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
      names: timelines.files.map(({ name }) => name),
      segmentBytes: first.walSegmentSize,
      lineages: timelines.numbers(backups).map((timeline) => timelines.lineage(timeline)),
      inUse: new Set(
        archivedTimelines.filter((one) => isInUse(one, inventory.backups)).map(({ timeline }) => timeline),
      ),
      backups,
    });
    const sizes = new Map(timelines.files.map(({ name, bytes }) => [name, bytes]));
    return {
      wal: unneeded.map((name) => ({ name: timelines.findings.archive.objectOf(name), bytes: sizes.get(name) ?? 0 })),
      cutOff: cutOff.filter((id) => !inventory.marks.trimmed.has(id)),
    };
  }
}
