import { readFileSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { hasCode, messageOf, redactSecrets } from '../../../common/errors.js';
import { linkStatus, linkTarget, listNames } from '../../../common/live-files.js';
import { decodePath, encodePath, isWithin } from '../../../common/paths.js';
import type { ConfigLocations } from '../../../postgres/cluster-info.js';
import {
  DEBIAN_FILES,
  debianClusterOf,
  ENVIRONMENT_FILE,
  LOG_LINK,
  withoutSecrets,
} from '../../../postgres/config/debian-cluster.js';
import { SAVED_CONFIG_DIRECTORY } from '../../../postgres/config/discovery.js';
import { FILE_BYTES_MAX } from '../../../postgres/config/tree.js';
import { ORIGINAL_FILE, SAVED_SETTINGS_DIRECTORY, UNIT_DIRECTORY } from '../../../postgres/file-classes.js';
import { directoryEntry, fileEntry, madeEntry, metadataOf, statOf } from './entries.js';
import type { SourceBytes, SourceEntry, SourceOptions } from './source.js';

const OWN_UNIT = /^direct-backup-.*\.(service|timer)$/;

export interface SavedConfigOptions extends Pick<SourceOptions, 'configFiles' | 'warn'> {
  readonly config: { readonly locations: ConfigLocations; readonly externalFiles: readonly string[] };
}

/**
 * Configuration files from outside the data directory: the server's below SAVED_CONFIG_DIRECTORY, and our own below
 * SAVED_SETTINGS_DIRECTORY. An earlier restore may have left the former on disk. Newly saved files replace all of it:
 * mixed with them, a file that has since been deleted would come back into force through an include_dir.
 */
export class SavedConfig {
  readonly #dir: string;
  /** The absolute location of each file, by its path in the backup. */
  readonly #files: Map<string, string>;
  /** Those that are read at once, because they are not stored as they are, or the server does without them. */
  readonly #copies: SourceBytes[];

  constructor(dir: string, { config, configFiles = [], warn }: SavedConfigOptions) {
    this.#dir = dir;
    this.#files = new Map(config.externalFiles.map((location) => [join(SAVED_CONFIG_DIRECTORY, location), location]));
    const copy = (top: string, location: string, textOf: (location: string) => string): SourceBytes[] => {
      try {
        // A configuration may come through a pipe, and a masked unit is a link to /dev/null.
        const stats = statSync(encodePath(location));
        if (!stats.isFile() || stats.size > FILE_BYTES_MAX) return [];
        const content = encodePath(textOf(location));
        return [{ type: 'bytes', ...metadataOf(join(top, location), statOf(location)), content }];
      } catch (error) {
        if (!hasCode(error, 'ENOENT')) warn(`${location} is NOT in the backup: ${messageOf(error)}`);
        return [];
      }
    };
    const { configFile } = config.locations;
    const debian =
      configFile && debianClusterOf(configFile) && config.externalFiles.includes(configFile)
        ? dirname(configFile)
        : null;
    const ofDebian = (place: string): SourceBytes[] => {
      const readerOf = (name: string): typeof readText =>
        name === ENVIRONMENT_FILE ? (location) => withoutSecrets(readText(location)) : readText;
      const log = linkStatus(join(place, LOG_LINK.name))?.isSymbolicLink() && linkTarget(join(place, LOG_LINK.name));
      return [
        ...DEBIAN_FILES.flatMap((name) => copy(SAVED_CONFIG_DIRECTORY, join(place, name), readerOf(name))),
        ...(log
          ? [madeEntry(join(SAVED_CONFIG_DIRECTORY, place, LOG_LINK.savedAs), encodePath(log), statOf(dir))]
          : []),
      ];
    };
    const copies = [
      ...(debian === null ? [] : ofDebian(debian)),
      ...configFiles.flatMap(({ path, text }) => copy(SAVED_SETTINGS_DIRECTORY, resolve(path), () => text)),
      ...ownUnits().flatMap((location) => copy(SAVED_SETTINGS_DIRECTORY, location, readUnit)),
    ];
    this.#copies = [...new Map(copies.map((one) => [one.path, one])).values()].filter(
      ({ path }) => !this.#files.has(path),
    );
  }

  /** The walk without what `entries` replaces. */
  *filter(walk: Iterable<SourceEntry>): Generator<SourceEntry> {
    const replaced = [
      ORIGINAL_FILE,
      SAVED_SETTINGS_DIRECTORY,
      ...(this.#files.size > 0 ? [SAVED_CONFIG_DIRECTORY] : []),
    ];
    for (const entry of walk) if (!replaced.some((top) => isWithin(entry.path, top))) yield entry;
  }

  *entries(): Generator<SourceEntry> {
    const paths = [...this.#files.keys(), ...this.#copies.map(({ path }) => path)];
    // A directory's own mode may be all that keeps others from a file in it.
    for (const path of new Set(paths.flatMap(parentsOf)))
      yield directoryEntry(path, this.#dir, statOf(path.includes('/') ? path.slice(path.indexOf('/')) : this.#dir));
    for (const [path, location] of this.#files) yield fileEntry(path, location, statOf(location));
    yield* this.#copies;
  }
}

/** They hold the flags that `setup` was given, such as the rules of retention. */
function ownUnits(): string[] {
  try {
    return (listNames(UNIT_DIRECTORY) ?? [])
      .filter((name) => OWN_UNIT.test(name))
      .map((name) => join(UNIT_DIRECTORY, name));
  } catch {
    return [];
  }
}

function readUnit(location: string): string {
  // `setup` writes no secret, but an edit may have.
  const lines = readText(location).replaceAll('\\\n', ' ').split('\n');
  const commands = lines.filter((line) => /^(ExecStart=|OnCalendar=|# Given to setup:)/.test(line));
  return redactSecrets(`${commands.join('\n')}\n`).replace(/(\w*(?:SECRET|PASS|TOKEN|KEY_ID)\w*=).*/g, '$1***');
}

function readText(location: string): string {
  return decodePath(readFileSync(encodePath(location)));
}

/** Outermost first. */
function parentsOf(path: string): string[] {
  const parent = dirname(path);
  return parent === '.' ? [] : [...parentsOf(parent), parent];
}
