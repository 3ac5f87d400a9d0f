import pLimit from 'p-limit';
import { WalArchive } from '../../archive/archive.js';
import { planWal, type WalInput } from '../../archive/retention.js';
import { isSoundlyArchived } from '../../archive/stream/settled.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { parseSegmentName, timelineOf } from '../../postgres/wal/segment.js';
import { isTimelineMark, MARK_KINDS, PACK_KINDS, packIdOf, packName } from '../../repository/format/layout.js';
import { markObject } from '../../repository/records/marks.js';
import type { ListedBackup, Repository } from '../../repository/repository.js';
import type { StoredObject } from '../../storage/storage.js';
import type { Inventory } from './inventory.js';
import { newestFolder, type PieceFolder, type SpentFolder } from './pieces.js';
import { isInUse, type Kept } from './retention.js';

const READS_AT_ONCE = 64;
/** Only a job that may read any WAL is in the way of what ends here. */
const FIRST_LSN = 1n;

export type Sized = Pick<StoredObject, 'name' | 'bytes'>;

/** What is in the inventory and of no use to any backup that stays. */
export interface Garbage {
  readonly packs: readonly Sized[];
  readonly wal: readonly (Sized & { readonly endLsn?: bigint })[];
  readonly pieces: readonly SpentFolder[];
  /** The backups that lose the WAL after them, and have no mark to say so yet. */
  readonly cutOff: readonly string[];
  readonly marks: readonly Sized[];
}

/** What the backups that stay need. */
export class Needs {
  readonly #repository: Repository;
  readonly #inventory: Inventory;
  readonly #clusters = new Map<string, ClusterInfo | null>();
  readonly #archived = new Set<PieceFolder>();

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

  /** Finds the streamed segments that have been archived. A name is no proof, so each one's first frame is read. */
  async findArchived(): Promise<void> {
    const { source, streamed } = this.#inventory;
    await pLimit(READS_AT_ONCE).map(streamed, async (folder) => {
      const archive = new WalArchive(this.#repository, source, folder.version);
      if (await isSoundlyArchived(archive, folder.segment)) this.#archived.add(folder);
    });
  }

  /** How many it has been told of. */
  get backups(): number {
    return this.#clusters.size;
  }

  garbage(kept: ReadonlyMap<string, Kept>): Garbage {
    const input = this.#walInput(kept);
    return { ...this.unused(), ...this.#wal(input), pieces: this.#pieces(input) };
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

  /** Null if all WAL stays. */
  #walInput(kept: ReadonlyMap<string, Kept>): Omit<WalInput, 'names'> | null {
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
      return null;
    }
    return {
      segmentBytes: first.walSegmentSize,
      lineages: timelines.numbers(backups).map((timeline) => timelines.lineage(timeline)),
      inUse: new Set(
        archivedTimelines.filter((one) => isInUse(one, inventory.backups)).map(({ timeline }) => timeline),
      ),
      backups,
    };
  }

  #pieces(input: Omit<WalInput, 'names'> | null): SpentFolder[] {
    const { streamed, history } = this.#inventory;
    const version = history?.backups.at(-1)?.cluster.version;
    // Nothing says where a timeline leads that only the pieces know.
    const known = new Set(input?.lineages.map(({ timeline }) => timeline));
    const placed = streamed.filter((one) => one.version === version && known.has(timelineOf(one.segment)));
    const unneeded = new Set(input && planWal({ ...input, names: placed.map(({ segment }) => segment) }).unneeded);
    const newest = newestFolder(streamed);
    // `status` looks at the timeline that a restore follows, which need not be the one that streamed last.
    const inOrder = streamed.toSorted((a, b) => (a.segment < b.segment ? -1 : 1));
    const ends = new Map(inOrder.map((folder) => [timelineOf(folder.segment), folder]));
    return streamed.flatMap((folder): SpentFolder[] => {
      const isUnneeded = folder.version === version && unneeded.has(folder.segment);
      const isArchived = this.#archived.has(folder);
      if (!isUnneeded && !isArchived) return [];
      const endLsn = isArchived || !input ? FIRST_LSN : endOf(folder.segment, input.segmentBytes);
      const isTelling = folder === newest || (!isUnneeded && folder === ends.get(timelineOf(folder.segment)));
      if (!isTelling) return [{ ...folder, endLsn }];
      const { start, end, bytes, intervalMs } = folder.newest;
      // One that `copy` stored has no interval, and an empty one like it would pass for a retirement.
      if (isUnneeded && start < end) return [{ ...folder, endLsn, ...(intervalMs !== null && { leaves: 'empty' }) }];
      return folder.count > 1 ? [{ ...folder, endLsn, bytes: folder.bytes - bytes, leaves: 'newest' }] : [];
    });
  }

  #wal(input: Omit<WalInput, 'names'> | null): Pick<Garbage, 'wal' | 'cutOff'> {
    const inventory = this.#inventory;
    const timelines = inventory.history?.timelines;
    if (!timelines || !input) return { wal: [], cutOff: [] };
    const { unneeded, cutOff } = planWal({ ...input, names: [...timelines.listing.names()] });
    return {
      wal: unneeded.map((name) => ({
        name: timelines.findings.archive.objectOf(name),
        bytes: timelines.listing.file(name)?.bytes ?? 0,
        endLsn: endOf(name, input.segmentBytes),
      })),
      cutOff: cutOff.filter((id) => !inventory.marks.trimmed.has(id)),
    };
  }
}

function endOf(name: string, segmentBytes: number): bigint {
  return (parseSegmentName(name.slice(0, 24), segmentBytes)?.startLsn ?? 0n) + BigInt(segmentBytes);
}
