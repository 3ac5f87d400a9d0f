import { dirname, join } from 'node:path';
import { isWithin } from '../../io/path-bytes.js';
import { SAVED_CONFIG_DIRECTORY } from '../../postgres/config-discovery.js';
import type { SourceEntry } from '../source.js';
import { directoryEntry, fileEntry, statOf } from './entries.js';

/**
 * Configuration files from outside the data directory, stored below SAVED_CONFIG_DIRECTORY. An earlier restore may
 * have left that directory on disk. Newly saved files replace all of it: mixed with them, a file that has since been
 * deleted would come back into force through an include_dir.
 */
export class SavedConfig {
  readonly #dir: string;
  /** The absolute location of each file, by its path in the backup. */
  readonly #files: Map<string, string>;
  readonly #parents: Set<string>;

  constructor(dir: string, externalFiles: readonly string[]) {
    this.#dir = dir;
    this.#files = new Map(externalFiles.map((location) => [join(SAVED_CONFIG_DIRECTORY, location), location]));
    this.#parents = new Set([...this.#files.keys()].flatMap(parentsOf));
  }

  /** The walk without what `entries` replaces. */
  *filter(walk: Iterable<SourceEntry>): Generator<SourceEntry> {
    for (const entry of walk) if (this.#files.size === 0 || !isWithin(entry.path, SAVED_CONFIG_DIRECTORY)) yield entry;
  }

  *entries(): Generator<SourceEntry> {
    const root = statOf(this.#dir);
    for (const path of this.#parents) yield directoryEntry(path, this.#dir, root);
    for (const [path, location] of this.#files) yield fileEntry(path, location, statOf(location));
  }
}

/** Outermost first. */
function parentsOf(path: string): string[] {
  const parent = dirname(path);
  return parent === '.' ? [] : [...parentsOf(parent), parent];
}
