// The backups and the WAL of several repositories, as if one held them all.

import { WalArchive } from '../archive/archive.js';
import {
  type ClusterHistory,
  type DescribedBackup,
  describeBackups,
  type HistoryStore,
  loadHistory,
} from '../archive/cluster-history.js';
import type { ArchivedFile } from '../archive/folder.js';
import { ArchiveListing } from '../archive/listing.js';
import type { PieceStore } from '../archive/stream/stream.js';
import { parseLsn } from '../postgres/wal/lsn.js';
import { byOrderTaken } from '../repository/backup-order.js';
import { DamageError } from '../repository/format/damage.js';
import type { Summary } from '../repository/format/manifest.js';
import { listMarks } from '../repository/records/marks.js';
import type { ListedBackup } from '../repository/repository.js';
import type { Repositories } from './first-answer.js';
import { openPieces } from './pieces.js';

/** Things that have the same name in every repository: for each name, the copy that each holder lists. */
type Copies<Item> = Map<string, Map<number, Item>>;

export class MirroredBackups {
  /** Oldest first. */
  readonly all: readonly ListedBackup[];
  /** A repository failed between two parts of the listing of its archive. */
  hasMissedWal = false;
  readonly #repositories: Repositories;
  readonly #copies: Copies<ListedBackup>;
  readonly #summaries: Map<string, Promise<Summary>>;

  /** A manifest never changes, so the summaries that an `earlier` listing has read still hold. */
  static async list(repositories: Repositories, earlier?: MirroredBackups): Promise<MirroredBackups> {
    const copies = byName(await repositories.each((repository) => repository.listBackups()));
    return new MirroredBackups(repositories, copies, earlier ? earlier.#summaries : new Map());
  }

  private constructor(
    repositories: Repositories,
    copies: Copies<ListedBackup>,
    summaries: Map<string, Promise<Summary>>,
  ) {
    this.#summaries = summaries;
    this.#repositories = repositories;
    this.#copies = copies;
    this.all = [...copies.values()].map(([first]) => first?.[1] as ListedBackup).sort(byOrderTaken);
  }

  holdersOf({ name }: ListedBackup): number[] {
    return holdersOf(this.#copies, name);
  }

  /** With its streamed WAL; null for a plain directory. A backup that is damaged in all its holders goes to `onDamage` and is left out. */
  async historyOf(
    source: string,
    onDamage: (backup: ListedBackup, error: DamageError) => void,
  ): Promise<ClusterHistory | null> {
    const newest = this.all.findLast((backup) => backup.source === source);
    // The newest tells which archive to list, and that need not wait for the others.
    const version = newest && (await this.#readSummary(newest).catch(() => null))?.postgres?.version;
    const open = begunFor(version, (wanted) => this.#openStore(source, wanted));
    const pieces = begunFor(version, (wanted) => this.#openPieces(source, wanted));
    return loadHistory(await this.#describe(source, onDamage), open, pieces);
  }

  /** Begins to read what `historyOf` needs. A failure is left for that to meet again. */
  readAhead(source: string): void {
    this.#describe(source, () => {}).catch(() => {});
  }

  #describe(source: string, onDamage: (backup: ListedBackup, error: DamageError) => void): Promise<DescribedBackup[]> {
    const ofSource = this.all.filter((backup) => backup.source === source);
    return describeBackups({ readSummary: (backup) => this.#readSummary(backup) }, ofSource, onDamage);
  }

  #readSummary(backup: ListedBackup): Promise<Summary> {
    const { name } = backup;
    const read = (number: number): Promise<Summary> =>
      this.#repositories.at(number).readSummary(this.#copies.get(name)?.get(number) as ListedBackup);
    const reading = this.#summaries.get(name) ?? this.#repositories.failover.first(this.holdersOf(backup), read);
    this.#summaries.set(name, reading);
    reading.catch(() => this.#summaries.delete(name));
    return reading;
  }

  #openPieces(source: string, version: number): Promise<PieceStore> {
    return openPieces(this.#repositories, source, version, () => {
      this.hasMissedWal = true;
    });
  }

  async #openStore(source: string, version: number): Promise<HistoryStore> {
    const repositories = this.#repositories;
    const { failover, answering } = repositories;
    const archives = repositories.opened.map(({ repository }) => new WalArchive(repository, source, version));
    const archiveAt = (number: number): WalArchive => archives[number] as WalArchive;
    const objectOf = (name: string): string => archiveAt(0).objectOf(name);
    const copies = await failover.each(answering, (number) => archiveAt(number).open());
    const listing = await ArchiveListing.join([...copies.values()], async (isWanted) => {
      const listed = await failover.each([...copies.keys()], async (number) => copies.get(number)?.list(isWanted));
      this.hasMissedWal ||= listed.size < copies.size;
    });
    const holdersOfWal = (name: string): number[] =>
      [...copies].flatMap(([number, copy]) => (copy.fileIfListed(name) ? number : []));
    const fromAny = async <Result>(
      name: string,
      read: (archive: WalArchive, listed?: ArchivedFile) => Promise<Result | null>,
    ): Promise<Result | null> => {
      const holders = holdersOfWal(name);
      if (holders.length > 0) {
        return failover.first(holders, async (number) => {
          const result = await read(archiveAt(number), copies.get(number)?.file(name));
          if (result === null) throw new DamageError(objectOf(name), 'it is missing');
          return result;
        });
      }
      // It may have been archived since the listing.
      const results = await failover.each(answering, (number) => read(archiveAt(number)));
      return [...results.values()].find((result) => result !== null) ?? null;
    };
    let marks = new Map<number, ReadonlySet<string>>();
    return {
      archive: {
        objectOf,
        read: (name) => fromAny(name, (archive) => archive.read(name)),
        readInfo: (name) => fromAny(name, (archive, listed) => archive.readInfo(name, listed)),
      },
      listing,
      listTrimmed: async () => {
        marks = await repositories.each((repository) => listMarks(repository, 'trimmed', source));
        return new Set([...marks.values()].flatMap((subjects) => [...subjects]));
      },
      hasWalElsewhere: async (backup, timelines) => {
        const holders = this.holdersOf(backup);
        if (!holders.every((number) => marks.get(number)?.has(backup.id))) return true;
        // A repository without this backup may have kept the WAL for an older one.
        if ([...copies.keys()].every((number) => holders.includes(number))) return false;
        const lineage = timelines.lineage(backup.cluster.timeline);
        await timelines.listRoute(backup.cluster, lineage);
        const { segments, gap } = timelines.route(backup.cluster, lineage, { isBrief: true });
        const next = segments.find(({ startLsn }) => startLsn >= parseLsn(backup.cluster.stopLsn));
        return !gap && next !== undefined && holdersOfWal(next.name).some((number) => !holders.includes(number));
      },
    };
  }
}

/** Calls `open` now, for the first who asks for that version. */
function begunFor<Store>(
  version: number | undefined,
  open: (version: number) => Promise<Store>,
): (version: number) => Promise<Store> {
  const begun = version ? [open(version)] : [];
  begun[0]?.catch(() => {}); // It is awaited in its turn.
  return (wanted) => (wanted === version && begun.pop()) || open(wanted);
}

function byName<Item extends { readonly name: string }>(listings: ReadonlyMap<number, readonly Item[]>): Copies<Item> {
  const copies: Copies<Item> = new Map();
  for (const [number, items] of listings) {
    for (const item of items) copies.set(item.name, (copies.get(item.name) ?? new Map()).set(number, item));
  }
  return copies;
}

function holdersOf(copies: Copies<unknown>, name: string): number[] {
  return [...(copies.get(name)?.keys() ?? [])];
}
