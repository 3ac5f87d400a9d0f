import assert from 'node:assert';
import pLimit from 'p-limit';
import { firstOf } from '../common/iterate.js';
import { DamageError, OfflineError } from '../repository/format/damage.js';
import { walGroupOf } from '../repository/format/layout.js';
import { type Lister, listFolders, listUnlessLarge } from '../storage/large-listings.js';
import type { StoredObject } from '../storage/storage.js';
import { isWalName, SEGMENT_OR_PARTIAL } from './file.js';
import { type ArchivedFile, type FolderPlace, HISTORY_FOLDER, placeOfFolder, WalFolder } from './folder.js';

const FOLDER_NAME = /^([0-9A-F]{16}|history)$/;
const RUNS_AT_ONCE = 16;

/** Lists these folders, which are in order. Any that it leaves out is empty. */
type FolderLister = (names: readonly string[]) => Promise<Iterable<WalFolder>>;

/**
 * The files of an archive. Of a large one, only the history files and the end of each timeline are listed at first, and
 * the rest as `list` is asked for it. To ask about a part that has not been listed is a bug.
 */
export class ArchiveListing {
  /** The folders of segments, by position and then by timeline. */
  readonly places: readonly FolderPlace[];
  /** Those that have a segment, whole or partial. */
  readonly timelines = new Set<number>();
  readonly prefix: string;
  /** In the order of their names. Null until it is listed. */
  readonly #folders: Map<string, WalFolder | null>;
  readonly #listFolders: FolderLister;
  readonly #turns = pLimit(1);

  /** Of the objects below `prefix`. */
  static async open(lister: Lister, prefix: string): Promise<ArchiveListing> {
    const found = new FolderCollector(prefix);
    const names = await listUnlessLarge(lister, prefix, FOLDER_NAME, found.take);
    if (!names) return ArchiveListing.of(prefix, [...found.folders.values()]);
    return new ArchiveListing(prefix, names, async (wanted) => {
      const more = new FolderCollector(prefix);
      const runs = runsOf(wanted, names);
      await pLimit(RUNS_AT_ONCE).map(runs, (run) => listFolders(lister, prefix, run, more.take));
      return more.folders.values();
    }).#listEnds();
  }

  static of(prefix: string, folders: readonly WalFolder[]): Promise<ArchiveListing> {
    const listing = new ArchiveListing(
      prefix,
      folders.map(({ name }) => name),
      async () => [],
    );
    for (const folder of folders) listing.adopt(folder);
    return listing.#listEnds();
  }

  /** Several copies of an archive as one. `listEach` has those of them that still work list some folders. */
  static async join(
    copies: readonly ArchiveListing[],
    listEach: (isWanted: (place: FolderPlace) => boolean) => Promise<unknown>,
  ): Promise<ArchiveListing> {
    const [first, ...others] = copies as [ArchiveListing, ...ArchiveListing[]];
    if (others.length === 0) return first;
    const names = [...new Set(copies.flatMap((copy) => [...copy.#folders.keys()]))];
    const joined = new ArchiveListing(first.prefix, names, async (wanted) => {
      const set = new Set(wanted);
      if (copies.some((copy) => wanted.some((name) => !copy.isListed(name))))
        await listEach(({ name }) => set.has(name));
      return wanted.map((name) => {
        const folder = new WalFolder(first.prefix, name);
        for (const copy of copies) for (const file of copy.#folders.get(name)?.files() ?? []) folder.add(file);
        return folder;
      });
    });
    await joined.list(({ name }) => copies.every((copy) => copy.isListed(name)));
    return joined.#listEnds();
  }

  private constructor(prefix: string, names: readonly string[], listFolders: FolderLister) {
    this.prefix = prefix;
    this.#listFolders = listFolders;
    this.#folders = new Map(names.toSorted().map((name) => [name, null]));
    const places = [...this.#folders.keys()].filter((name) => name !== HISTORY_FOLDER).map(placeOfFolder);
    this.places = places.sort((a, b) => Number(a.startLsn - b.startLsn));
  }

  /** Lists the folders that are wanted, or all. */
  async list(isWanted: (place: FolderPlace) => boolean = () => true): Promise<this> {
    await this.#list(this.places.flatMap((place) => (!this.isListed(place.name) && isWanted(place) ? place.name : [])));
    return this;
  }

  isListed(folder: string): boolean {
    return this.#folders.get(folder) !== null;
  }

  /** Takes the folder as it is given, in place of a listing. */
  adopt(folder: WalFolder): void {
    this.#folders.set(folder.name, folder);
  }

  folder(name: string): WalFolder | undefined {
    const folder = this.#folders.get(name);
    assert(folder !== null, `the folder ${name} of the archive has not been listed`);
    return folder;
  }

  /** In the order of their names. */
  folders(): WalFolder[] {
    return [...this.#folders.keys()].map((name) => this.folder(name) as WalFolder);
  }

  file(name: string): ArchivedFile | undefined {
    return this.folder(walGroupOf(name))?.file(name);
  }

  has(name: string): boolean {
    return this.file(name) !== undefined;
  }

  /** Undefined also if its folder has not been listed. */
  fileIfListed(name: string): ArchivedFile | undefined {
    return this.#folders.get(walGroupOf(name))?.file(name);
  }

  /** Segments in order, and then history files; or only those stored at `sinceMs` or later. */
  *files(sinceMs = Number.NEGATIVE_INFINITY): Generator<ArchivedFile> {
    for (const folder of this.folders())
      if (folder.newestMs >= sinceMs) yield* folder.files().filter(({ modifiedAt }) => modifiedAt.getTime() >= sinceMs);
  }

  *names(): Generator<string> {
    for (const folder of this.folders()) yield* folder.names();
  }

  *namesBackwards(): Generator<string> {
    for (const folder of this.folders().reverse()) yield* folder.names().reverse();
  }

  /** As stored. */
  get bytes(): number {
    return this.folders().reduce((sum, { bytes }) => sum + bytes, 0);
  }

  get isEmpty(): boolean {
    return !firstOf(this.#folders.values(), (folder) => (folder?.names().length ?? 0) > 0);
  }

  #list(names: readonly string[]): Promise<void> {
    return this.#turns(async () => {
      const wanted = names.filter((name) => !this.isListed(name)).sort();
      if (wanted.length === 0) return;
      const found = new Map([...(await this.#listFolders(wanted))].map((folder) => [folder.name, folder]));
      for (const name of wanted) this.adopt(found.get(name) ?? new WalFolder(this.prefix, name));
    });
  }

  /** A folder may be empty, so only a file shows that its timeline is there. */
  async #listEnds(): Promise<this> {
    const left = new Map<number, string[]>();
    for (const { timeline, name } of this.places) {
      if (!left.has(timeline)) left.set(timeline, []);
      left.get(timeline)?.push(name);
    }
    let count = 1;
    do {
      const ends = [...left].map(([timeline, names]) => ({ timeline, names: names.splice(-count) }));
      await this.#list([HISTORY_FOLDER, ...ends.flatMap(({ names }) => names)]);
      for (const { timeline, names } of ends) {
        const hasSegment = names.some((name) =>
          this.folder(name)
            ?.names()
            .some((one) => SEGMENT_OR_PARTIAL.test(one)),
        );
        if (hasSegment) this.timelines.add(timeline);
        if (hasSegment || left.get(timeline)?.length === 0) left.delete(timeline);
      }
      count *= 4;
    } while (left.size > 0);
    return this;
  }
}

/** Sorts listed objects into folders, and leaves out whatever is no WAL file in its place. */
class FolderCollector {
  readonly folders = new Map<string, WalFolder>();
  readonly #prefix: string;

  constructor(prefix: string) {
    this.#prefix = prefix;
  }

  readonly take = ({ name: object, bytes, modifiedAt, isOffline, archiveClass }: StoredObject): void => {
    const [group = '', name = '', deeper] = object.slice(this.#prefix.length).split('/');
    if (deeper !== undefined || !isWalName(name) || walGroupOf(name) !== group) return;
    let fault = isOffline ? new OfflineError(object, archiveClass) : undefined;
    if (bytes === 0) fault = new DamageError(object, 'it is empty');
    // A copy of the name, since a part of a string keeps all of the store's reply in memory.
    if (!this.folders.has(group)) this.folders.set(copyOf(group), new WalFolder(this.#prefix, copyOf(group)));
    this.folders.get(group)?.add({ name, object, bytes, modifiedAt, fault });
  };
}

function copyOf(text: string): string {
  return Buffer.from(text).toString();
}

/** Cuts `wanted` wherever it skips one of `all`. Both are in order. */
function runsOf(wanted: readonly string[], all: readonly string[]): string[][] {
  const previousOf = new Map(all.map((name, i) => [name, all[i - 1]]));
  const runs: string[][] = [];
  for (const name of wanted) {
    const run = runs.at(-1);
    if (run && run.at(-1) === previousOf.get(name)) run.push(name);
    else runs.push([name]);
  }
  return runs;
}
