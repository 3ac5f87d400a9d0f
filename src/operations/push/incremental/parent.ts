import { hash128 } from '../../../codec/hash.js';
import { comesAfter } from '../../../common/paths.js';
import { type DamageError, isMissing, onlyDamage } from '../../../repository/format/damage.js';
import type { Extent } from '../../../repository/format/json.js';
import type { Manifest, Summary } from '../../../repository/format/manifest.js';
import type { ListedBackup, Repository } from '../../../repository/repository.js';
import type { Entry, FileEntry } from '../../../repository/spans/file-list.js';
import type { ClusterStart } from '../source/source.js';

/** How far back to look for a backup that the server descends from. */
const CANDIDATES_MAX = 100;

/** The earlier backup that a push compares with. Nothing stored refers to it: they only share packs. */
export class Parent {
  readonly listed: ListedBackup;
  readonly manifest: Manifest;
  readonly #repository: Repository;
  readonly #onDamage: (error: DamageError) => void;
  readonly #chunks = new Map<string, Extent>();

  constructor(
    repository: Repository,
    listed: ListedBackup,
    manifest: Manifest,
    onDamage: (error: DamageError) => void,
  ) {
    this.listed = listed;
    this.manifest = manifest;
    this.#repository = repository;
    this.#onDamage = onDamage;
  }

  /** Finds its files, for a caller who asks in the order of a walk. */
  walk(): (path: string) => Promise<FileEntry | undefined> {
    const cursor = new TreeCursor(this.#entries(this.manifest.contents.tree), this.#onDamage);
    return async (path) => (await cursor.take(path)).find((entry) => entry.type === 'file');
  }

  /** The files that it read after the tree, by path. */
  async closingFiles(): Promise<Map<string, FileEntry>> {
    const files = new Map<string, FileEntry>();
    try {
      for await (const entry of this.#entries(this.manifest.contents.closing)) {
        if (entry.type === 'file') files.set(entry.path, entry);
      }
    } catch (error) {
      this.#onDamage(onlyDamage(error));
    }
    return files;
  }

  /** Where it keeps this very chunk of a file list, if that was among those read so far. */
  findChunk(chunk: Buffer): Extent | undefined {
    return this.#chunks.get(hash128(chunk).toString('hex'));
  }

  #entries(chunks: readonly Extent[]): AsyncGenerator<Entry> {
    return this.#repository.readList(this.listed.source, chunks, (chunk, extent) => {
      this.#chunks.set(hash128(chunk).toString('hex'), extent);
    });
  }
}

/**
 * The newest of `backups` that the cluster descends from. Failing that, any will do as long as contents are compared,
 * and the newest is taken.
 */
export async function chooseParent(
  repository: Repository,
  backups: readonly ListedBackup[],
  start: ClusterStart | null,
  onDamage: (error: DamageError) => void,
): Promise<Parent | null> {
  const open = async (listed: ListedBackup): Promise<Parent | null> => {
    const manifest = await unlessUnreadable(repository.readManifest(listed), onDamage);
    return manifest && new Parent(repository, listed, manifest, onDamage);
  };
  let unrelated: ListedBackup | undefined;
  for (const listed of backups.slice(-CANDIDATES_MAX).reverse()) {
    const summary = await unlessUnreadable(repository.readSummary(listed), onDamage);
    if (!summary || summary.postgres?.version !== start?.version) continue;
    if (isAncestor(summary, start)) {
      const parent = await open(listed);
      if (parent) return parent;
    } else {
      unrelated ??= listed;
    }
  }
  return unrelated ? open(unrelated) : null;
}

export function isAncestor({ postgres }: Summary, start: ClusterStart | null): boolean {
  return !postgres || !start || start.lineage.includes(postgres);
}

async function unlessUnreadable<T>(read: Promise<T>, onDamage: (error: DamageError) => void): Promise<T | null> {
  try {
    return await read;
  } catch (error) {
    // One that has just been pruned is no fault.
    if (!isMissing(error)) onDamage(onlyDamage(error));
    return null;
  }
}

/** Looks things up in a stream that is in the order of a walk, for a caller who asks in that order too. */
export class TreeCursor<Item extends { readonly path: string }> {
  readonly #items: AsyncIterator<Item>;
  readonly #onDamage: (error: DamageError) => void;
  /** Null at the end, and undefined before the start. */
  #head: Item | null | undefined;

  /** A stream that turns out damaged ends there. */
  constructor(items: AsyncIterable<Item>, onDamage: (error: DamageError) => void) {
    this.#items = items[Symbol.asyncIterator]();
    this.#onDamage = onDamage;
  }

  /** All the items with this path. */
  async take(path: string): Promise<Item[]> {
    const found: Item[] = [];
    try {
      if (this.#head === undefined) this.#head = (await this.#items.next()).value ?? null;
      while (this.#head && !comesAfter(this.#head.path, path)) {
        if (this.#head.path === path) found.push(this.#head);
        this.#head = (await this.#items.next()).value ?? null;
      }
    } catch (error) {
      this.#head = null;
      this.#onDamage(onlyDamage(error));
    }
    return found;
  }
}
