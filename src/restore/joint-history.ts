// The backups and the WAL of several repositories, as if one held them all.
import pLimit from 'p-limit';
import { parseLsn } from '../postgres/lsn.js';
import { byOrderTaken } from '../repository/backup-order.js';
import { DamageError, onlyDamage } from '../repository/damage.js';
import { listMarks } from '../repository/marks.js';
import type { ListedBackup } from '../repository/repository.js';
import type { ClusterBackup, ClusterHistory } from '../wal/cluster-history.js';
import { Timelines } from '../wal/timelines.js';
import { WalArchive } from '../wal/wal-archive.js';
import type { Repositories } from './repositories.js';

const READS_AT_ONCE = 16;

/** Things that have the same name in every repository: for each name, the copy that each holder lists. */
type Copies<Item> = Map<string, Map<number, Item>>;

export class JointBackups {
  /** Oldest first. */
  readonly all: readonly ListedBackup[];
  readonly #repositories: Repositories;
  readonly #copies: Copies<ListedBackup>;

  static async list(repositories: Repositories): Promise<JointBackups> {
    return new JointBackups(repositories, byName(await repositories.each((repository) => repository.listBackups())));
  }

  private constructor(repositories: Repositories, copies: Copies<ListedBackup>) {
    this.#repositories = repositories;
    this.#copies = copies;
    this.all = firstOfEach(copies).sort(byOrderTaken);
  }

  holdersOf({ name }: ListedBackup): number[] {
    return holdersOf(this.#copies, name);
  }

  /** Null for a plain directory. A backup that is damaged in all its holders goes to `onDamage` and is left out. */
  async historyOf(
    source: string,
    onDamage: (backup: ListedBackup, error: DamageError) => void,
  ): Promise<ClusterHistory | null> {
    const repositories = this.#repositories;
    const ofSource = this.all.filter((backup) => backup.source === source);
    const found = await pLimit(READS_AT_ONCE).map(ofSource, async (backup) => {
      try {
        const summary = await repositories.failover.first(this.holdersOf(backup), (number) =>
          repositories.at(number).readSummary(this.#copies.get(backup.name)?.get(number) as ListedBackup),
        );
        return summary.postgres ? [{ ...backup, summary, cluster: summary.postgres }] : [];
      } catch (error) {
        onDamage(backup, onlyDamage(error));
        return [];
      }
    });
    const backups = found.flat();
    const newest = backups.at(-1);
    return newest ? { source, backups, timelines: await this.#loadTimelines(newest, backups) } : null;
  }

  async #loadTimelines({ source, cluster }: ClusterBackup, backups: readonly ClusterBackup[]): Promise<Timelines> {
    const repositories = this.#repositories;
    const archives = repositories.opened.map(({ repository }) => new WalArchive(repository, source, cluster.version));
    const archiveAt = (number: number): WalArchive => archives[number] as WalArchive;
    const files = byName(
      await repositories.failover.each(repositories.answering, (number) => archiveAt(number).list()),
    );
    const objectOf = (name: string): string => archiveAt(0).objectOf(name);
    const fromAny = <Result>(
      name: string,
      read: (archive: WalArchive) => Promise<Result | null>,
    ): Promise<Result | null> => (files.has(name) ? fromHolders(name, read) : fromAll(read));
    const fromHolders = <Result>(
      name: string,
      read: (archive: WalArchive) => Promise<Result | null>,
    ): Promise<Result> =>
      repositories.failover.first(holdersOf(files, name), async (number) => {
        const result = await read(archiveAt(number));
        if (result === null) throw new DamageError(objectOf(name), 'it is missing');
        return result;
      });
    // It may have been archived since the listing.
    const fromAll = async <Result>(read: (archive: WalArchive) => Promise<Result | null>): Promise<Result | null> => {
      const results = await repositories.failover.each(repositories.answering, (number) => read(archiveAt(number)));
      return [...results.values()].find((result) => result !== null) ?? null;
    };
    const timelines = await Timelines.load(
      {
        objectOf,
        read: (name) => fromAny(name, (archive) => archive.read(name)),
        readInfo: (name) => fromAny(name, (archive) => archive.readInfo(name)),
      },
      [...files.values()]
        .map((copies) => [...copies.values()].reduce((first, copy) => (first.fault ? copy : first)))
        .sort((a, b) => (a.name < b.name ? -1 : 1)),
    );

    // After the WAL was listed, since a prune sets the marks before it deletes.
    const marks = await repositories.each((repository) => listMarks(repository, 'trimmed', source));
    for (const subjects of marks.values()) timelines.noteForgotten(subjects);
    for (const backup of backups) {
      const holders = this.holdersOf(backup);
      if (!holders.every((number) => marks.get(number)?.has(backup.id))) continue;
      // A repository without this backup may have kept the WAL for an older one.
      const { segments, gap } = timelines.route(backup.cluster, timelines.lineage(backup.cluster.timeline));
      const next = segments.find(({ startLsn }) => startLsn >= parseLsn(backup.cluster.stopLsn));
      const isFilled = !gap && next && holdersOf(files, next.name).some((number) => !holders.includes(number));
      if (!isFilled) timelines.trimmed.add(backup.cluster);
    }
    return timelines;
  }
}

function byName<Item extends { readonly name: string }>(listings: ReadonlyMap<number, readonly Item[]>): Copies<Item> {
  const copies: Copies<Item> = new Map();
  for (const [number, items] of listings) {
    for (const item of items) copies.set(item.name, (copies.get(item.name) ?? new Map()).set(number, item));
  }
  return copies;
}

function firstOfEach<Item>(copies: Copies<Item>): Item[] {
  return [...copies.values()].map(([first]) => first?.[1] as Item);
}

function holdersOf(copies: Copies<unknown>, name: string): number[] {
  return [...(copies.get(name)?.keys() ?? [])];
}
