import { BackupReader } from '../repository/backup-reader.js';
import { DamageError } from '../repository/format/damage.js';
import { packIdOf, SPAN_BYTES } from '../repository/format/layout.js';
import type { Manifest, Summary } from '../repository/format/manifest.js';
import type { FrameFetcher } from '../repository/packs/frame-fetcher.js';
import type { ListedBackup } from '../repository/repository.js';
import { extentsOf } from '../repository/spans/file-list.js';
import { inTheirPlaces } from '../repository/spans/file-list-check.js';
import { checkPacks, listPacks } from '../repository/stored-packs.js';
import { copiesOfSpan, type MirroredEntry, readMirroredList } from './file-list.js';
import type { Repositories } from './first-answer.js';

const PIECE_BYTES = SPAN_BYTES / 16;

type ListName = 'tree' | 'closing';

/** One backup, in all the repositories that have a sound manifest of it. */
export class MirroredBackup {
  readonly repositories: Repositories;
  readonly summary: Summary;
  readonly holders: readonly number[];
  readonly #name: string;
  readonly #manifests: ReadonlyMap<number, Manifest>;

  static async open(
    repositories: Repositories,
    listed: ListedBackup,
    holders: readonly number[],
  ): Promise<MirroredBackup> {
    const manifests = await repositories.failover.each(holders, (number) =>
      repositories.at(number).readManifest(listed),
    );
    return new MirroredBackup(repositories, listed.name, manifests);
  }

  private constructor(repositories: Repositories, name: string, manifests: ReadonlyMap<number, Manifest>) {
    this.repositories = repositories;
    this.summary = ([...manifests.values()][0] as Manifest).summary;
    this.holders = [...manifests.keys()];
    this.#name = name;
    this.#manifests = manifests;
  }

  /** Everything in the backup, each directory before its contents. */
  entries(): AsyncGenerator<MirroredEntry> {
    return inTheirPlaces(this.entriesIn(['tree', 'closing']), this.#name, this.summary.postgres);
  }

  /** Some of it, for a caller that has seen `entries` to its end. */
  async *entriesIn(lists: readonly ListName[]): AsyncGenerator<MirroredEntry> {
    const { failover } = this.repositories;
    // With several, each list is a fresh start for a repository whose last one was damaged.
    for (const names of failover.isSingle ? [lists] : lists.map((list) => [list])) {
      const live = this.holders.filter(failover.isLive);
      const stored = (live.length > 0 ? live : this.holders).map((repository) => ({
        repository,
        object: this.#name,
        fetcher: this.#fetcherOf(repository),
        chunks: names.flatMap((list) => this.#manifests.get(repository)?.contents[list] ?? []),
      }));
      yield* readMirroredList(stored, failover);
    }
  }

  /** The whole of a file of at most one WAL segment, checked. */
  async read(file: MirroredEntry & { readonly size: number }): Promise<Buffer> {
    if (file.size > (this.summary.postgres?.walSegmentSize ?? 0))
      throw new DamageError(this.#name, `its file list has ${JSON.stringify(file.path)} with ${file.size} bytes`);
    const content = Buffer.alloc(file.size);
    for (const span of file.spans.keys())
      await this.#readInto(file, span * SPAN_BYTES, content.subarray(span * SPAN_BYTES));
    return content;
  }

  /** A file of any size, checked, in pieces of whole pages. */
  async *pieces(file: MirroredEntry & { readonly size: number }): AsyncGenerator<Buffer> {
    for (let offset = 0; offset < file.size; offset += PIECE_BYTES)
      yield await this.#readInto(file, offset, Buffer.alloc(Math.min(PIECE_BYTES, file.size - offset)));
  }

  /** At most one span's bytes. */
  #readInto(file: MirroredEntry & { readonly size: number }, offset: number, target: Buffer): Promise<Buffer> {
    return this.repositories.failover.first(
      this.holders.filter((number) => file.copies[number]),
      (number) => {
        const reader = new BackupReader(this.#manifests.get(number) as Manifest, this.#fetcherOf(number));
        const copy = { size: file.size, spans: file.copies[number] ?? [] };
        return reader.read(copy, offset, Math.min(SPAN_BYTES, target.length), target);
      },
    );
  }

  /** Fails unless every span has all its packs in some repository. It goes by listings, and reads no data. */
  async requirePacks(): Promise<void> {
    const { repositories } = this;
    const source = this.summary.source.id;
    const lostIn = await repositories.failover.each(this.holders, async (number) => {
      const { lost } = checkPacks(
        this.#manifests.get(number) as Manifest,
        await listPacks(repositories.at(number), source),
      );
      return new Map(lost.map((damage) => [packIdOf(damage.object, source), damage]));
    });
    if ([...lostIn.values()].some((lost) => lost.size === 0)) return;
    const [firstLost] = [...lostIn.values()].flatMap((lost) => [...lost.values()]);
    if (lostIn.size === 1) throw firstLost;
    for await (const entry of this.entries()) {
      for (const span of entry.spans.keys()) {
        const copies = copiesOfSpan(entry, span);
        const faults = [...lostIn].flatMap(([number, lost]): (DamageError | undefined)[] => {
          const extents = copies[number]?.flatMap(extentsOf);
          return extents ? [extents.map(([pack]) => lost.get(pack)).find(Boolean)] : [];
        });
        if (faults.every(Boolean)) throw faults[0] ?? firstLost;
      }
    }
  }

  #fetcherOf(number: number): FrameFetcher {
    const { repositories } = this;
    return repositories
      .at(number)
      .fetcherOf(this.summary.source.id, (storage) => repositories.failover.guard(number, this.holders, storage));
  }
}
