import { join } from 'node:path';
import { BackupError } from '../errors.js';
import { resolveExisting } from '../host/resolve-existing.js';
import { readKernelFile } from '../io/kernel-file.js';
import { linkStatus, listNames, realPath } from '../io/live-files.js';
import { isWithin } from '../io/path-bytes.js';
import { shellWord } from '../io/shell-word.js';
import type { Tablespace } from '../postgres/cluster-info.js';
import { linkedTablespaces, tablespaceLinks } from '../postgres/tablespace-links.js';
import type { DeltaTarget } from './delta-target.js';
import type { Occupant } from './destination.js';
import { LinkOrigins } from './link-origin.js';
import { runningDataDirectories, unlessHidden } from './running-servers.js';
import { readMarker, refuseRunning, UNFINISHED_MARKER } from './unfinished-marker.js';

/** What is known of a delta restore's target from elsewhere. */
interface Clues {
  /** The cluster's subdirectory in a tablespace. */
  readonly versionName: string;
  /** The directory that was backed up, and whether the target still has the very files that were read there. */
  readonly original: string;
  readonly wasBackedUp: boolean;
  /** The real places that the user has named for tablespaces. */
  readonly named: readonly string[];
}

/**
 * Which directories outside a data directory are its own. A link is not proof enough: `cp -a` makes a copy whose links
 * lead to the tablespaces and the WAL of the original.
 */
export class TargetLinks implements Occupant {
  readonly tablespaces: readonly Tablespace[];
  readonly #dir: string;
  readonly #versionName: string;
  /** The real locations that pg_tblspc leads to. */
  readonly #linked: readonly string[];
  /** Those of them that are shown to be its own, or that the user vouches for. */
  readonly #proven: readonly string[];
  readonly #origins: LinkOrigins;
  /** The places that other data directories use, each with one of those. */
  readonly #usedBy: ReadonlyMap<string, string>;

  constructor({ dir, unfinished }: DeltaTarget, { versionName, original, wasBackedUp, named }: Clues) {
    this.#dir = dir;
    this.#versionName = versionName;
    this.#linked = linkedTablespaces(dir);
    this.#usedBy = placesOfOthers(dir, original, versionName);
    const links = tablespaceLinks(dir)
      .map(({ oid, location }) => ({ oid, location: realPath(location) ?? location }))
      .filter(({ location }) => this.#holdsFiles(location) || isBare(location));
    this.#origins = new LinkOrigins(dir, wasBackedUp);
    const own = links.filter(
      ({ oid, location }) =>
        isWithin(location, dir) || this.#origins.isOwn(join(dir, `pg_tblspc/${oid}`), join(location, versionName)),
    );
    const claimed = (unfinished?.tablespaces ?? []).flatMap(({ location }) => realPath(location) ?? []);
    this.#proven = [...own.map(({ location }) => location), ...claimed, ...named];
    // A restore makes the links last of all.
    this.tablespaces = [...(unfinished?.tablespaces ?? []), ...links];
  }

  async requireOwn(location: string, hint: string): Promise<void> {
    const { real } = await resolveExisting(location);
    const marker = await readMarker(real);
    refuseRunning(real, marker);
    const claimant = marker?.claims[0]?.dir;
    const owner = this.#usedBy.get(real) ?? (claimant === this.#dir ? undefined : claimant);
    const refuse = (why: string): never => {
      throw new BackupError('TARGET_NOT_EMPTY', `cannot restore a tablespace into ${location}: ${why}`, { hint });
    };
    if (owner !== undefined) refuse(`it belongs to the data directory ${owner}`);
    if (claimant !== undefined || isBare(real) || isWithin(real, this.#dir)) return;
    if (this.#linked.includes(real)) {
      if (this.#holdsFiles(real) && !this.#proven.includes(real)) throw this.#unprovenTablespace(real);
      return;
    }
    if (this.#holdsFiles(real)) refuse(`it holds ${this.#versionName}, and ${this.#dir} has no link to it`);
    // Other major versions may share the place.
    const names = listNames(real) ?? [];
    if (!names.some((name) => /^PG_\d/.test(name))) refuse('it holds other files');
  }

  /** The real directory behind a linked pg_wal, if it is one for WAL and no other server's. Fails if that is in doubt. */
  linkedWal(): string | null {
    const link = join(this.#dir, 'pg_wal');
    const real = linkStatus(link)?.isSymbolicLink() ? realPath(link) : null;
    if (real === null || !linkStatus(real)?.isDirectory()) return null;
    if (this.#usedBy.has(real) || isWithin(this.#dir, real)) return null;
    if (isBare(real)) return real;
    const statuses = join(real, 'archive_status');
    if (!linkStatus(statuses)?.isDirectory()) return null;
    if (isWithin(real, this.#dir) || this.#origins.isOwn(link, statuses)) return real;
    throw this.#unproven(
      link,
      real,
      `remove the link, and the WAL goes into the directory itself: rm ${shellWord(link)}; or, if no other data ` +
        `directory uses ${real}, move all that is in it aside`,
    );
  }

  /**
   * The tablespaces that hold files of this cluster and that the restore has no use for. They are `ours` to delete
   * only if each is shown to be, and there is no sign that any link was copied from another data directory.
   */
  leftBehind(restored: readonly Tablespace[]): { locations: string[]; areOurs: boolean } {
    const isUsed = (location: string): boolean => restored.some((each) => realPath(each.location) === location);
    const left = this.tablespaces
      .map(({ oid, location }) => ({ oid, location: realPath(location) ?? location }))
      .filter(({ location }) => !isUsed(location) && this.#holdsFiles(location));
    const isMappedAway = left.some(({ oid }) => restored.some((each) => each.oid === oid));
    const isCopy = [...this.#linked, realPath(join(this.#dir, 'pg_wal'))].some(
      (real) => real && this.#usedBy.has(real),
    );
    const locations = [...new Set(left.map(({ location }) => location))];
    const areProven = locations.every((location) => this.#proven.includes(location));
    return { locations, areOurs: areProven && !isMappedAway && !isCopy };
  }

  #unprovenTablespace(real: string): BackupError {
    const oid = this.tablespaces.find(({ location }) => location === real)?.oid;
    return this.#unproven(
      join(this.#dir, `pg_tblspc/${oid}`),
      real,
      `give that tablespace an empty directory with --tablespace-map ${oid}=NEW; or, if no other data directory ` +
        `uses this one, name it with --tablespace-map ${shellWord(`${oid}=${real}`)}`,
    );
  }

  #unproven(link: string, real: string, hint: string): BackupError {
    const why = `${link} may have been copied from another data directory, whose files these would be`;
    return new BackupError('TARGET_NOT_EMPTY', `cannot restore over ${real}: ${why}`, { hint });
  }

  #holdsFiles(location: string): boolean {
    return linkStatus(join(location, this.#versionName)) !== null;
  }
}

function isBare(location: string): boolean {
  return (listNames(location) ?? []).every((name) => name === 'lost+found' || name === UNFINISHED_MARKER);
}

/** Those of the directory that was backed up, and of every running server that this user can see. */
function placesOfOthers(dir: string, original: string, versionName: string): Map<string, string> {
  const others = new Set([...[unlessHidden(() => realPath(original)) ?? []].flat(), ...runningDataDirectories()]);
  others.delete(dir);
  const places = new Map<string, string>();
  for (const other of others) {
    const wal = unlessHidden(() => realPath(join(other, 'pg_wal')));
    if (wal) places.set(other, other).set(wal, other);
    // A server of another major version has a subdirectory of its own there.
    const major = readKernelFile(join(other, 'PG_VERSION'));
    if (!versionName.startsWith(`PG_${major}_`)) continue;
    for (const location of unlessHidden(() => linkedTablespaces(other)) ?? []) places.set(location, other);
  }
  return places;
}
