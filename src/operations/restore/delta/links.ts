import { join } from 'node:path';
import { BackupError } from '../../../common/errors.js';
import { linkStatus, listNames, realPath } from '../../../common/live-files.js';
import { isWithin, resolveExisting } from '../../../common/paths.js';
import { shellWord } from '../../../common/text.js';
import { readKernelFile } from '../../../linux/kernel-file.js';
import type { Tablespace } from '../../../postgres/cluster-info.js';
import { runningDataDirectories, unlessHidden } from '../../../postgres/running-servers.js';
import { linkedTablespaces, tablespaceLinks } from '../../../postgres/tablespace-links.js';
import type { ExistingCluster } from '../target/destination.js';
import { readMarker, refuseRunning, UNFINISHED_MARKER } from '../target/unfinished-marker.js';
import type { DeltaTarget } from './inspect.js';

/** What every cluster has from its beginning. */
const CLUSTER_NAME = /^(base|global|pg_[a-z_]+)$/;

/** What is known of a delta restore's target from elsewhere. */
interface LinkContext {
  /** The cluster's subdirectory in a tablespace. */
  readonly versionName: string;
  /** The directory that was backed up, and whether the target still has the very files that were read there. */
  readonly original: string;
  readonly wasBackedUp: boolean;
  /** The real places that the user has named for tablespaces, and for the WAL. */
  readonly named: readonly string[];
  readonly namedWal: string | null;
}

/**
 * Which directories outside a data directory are its own. A link is not proof enough: `cp -a` makes a copy whose links
 * lead to the tablespaces and the WAL of the original.
 */
export class TargetLinks implements ExistingCluster {
  readonly tablespaces: readonly Tablespace[];
  readonly #dir: string;
  readonly #versionName: string;
  /** The real locations that pg_tblspc leads to. */
  readonly #linked: readonly string[];
  /** Those of them that are shown to be its own, or that the user vouches for. */
  readonly #proven: readonly string[];
  readonly #namedWal: string | null;
  readonly #origins: LinkOrigins;
  /** The places that other data directories use, each with one of those. */
  readonly #usedBy: ReadonlyMap<string, string>;

  constructor({ dir, unfinished }: DeltaTarget, { versionName, original, wasBackedUp, named, namedWal }: LinkContext) {
    this.#namedWal = namedWal;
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
    const locked = (unfinished?.tablespaces ?? []).flatMap(({ location }) => realPath(location) ?? []);
    this.#proven = [...own.map(({ location }) => location), ...locked, ...named];
    // A restore makes the links last of all.
    this.tablespaces = [...(unfinished?.tablespaces ?? []), ...links];
  }

  async requireOwn(location: string, hint: string): Promise<void> {
    const { real } = await resolveExisting(location);
    const marker = await readMarker(real);
    refuseRunning(real, marker);
    const lockedFor = marker?.entries[0]?.dir;
    const owner = this.#usedBy.get(real) ?? (lockedFor === this.#dir ? undefined : lockedFor);
    const refuse = (why: string): never => {
      throw new BackupError('TARGET_NOT_EMPTY', `cannot restore a tablespace into ${location}: ${why}`, { hint });
    };
    if (owner !== undefined) refuse(`it belongs to the data directory ${owner}`);
    if (lockedFor !== undefined || isBare(real) || isWithin(real, this.#dir)) return;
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
    if (isWithin(real, this.#dir) || real === this.#namedWal || this.#origins.isOwn(link, statuses)) return real;
    // The link is replaced, and what it leads to stays.
    if (this.#namedWal !== null) return null;
    throw this.#unproven(
      link,
      real,
      `remove the link, and the WAL goes into the directory itself: rm ${shellWord(link)}; or, if no other data ` +
        `directory uses ${real}, name it with --wal-dir, or move all that is in it aside`,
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

/**
 * Tells the links that a data directory made for itself from those that were copied with it. Until one of the two
 * clusters runs again no content tells them apart. What no copy can bring along is when each inode was made.
 */
class LinkOrigins {
  /** When its first part was made. Null where the file system does not keep that. */
  readonly #bornNs: bigint | null = null;
  readonly #wasBackedUp: boolean;

  /** `wasBackedUp` says that these very files are the ones that the backup read. */
  constructor(dir: string, wasBackedUp: boolean) {
    this.#wasBackedUp = wasBackedUp;
    for (const name of listNames(dir) ?? []) {
      const stats = CLUSTER_NAME.test(name) ? linkStatus(join(dir, name)) : null;
      // `cp -al` gives the same link a second name.
      if (!stats?.birthtimeNs || !(stats.isDirectory() || (stats.isSymbolicLink() && stats.nlink === 1n))) continue;
      if (this.#bornNs === null || stats.birthtimeNs < this.#bornNs) this.#bornNs = stats.birthtimeNs;
    }
  }

  /**
   * `content` is the directory behind `link` that PostgreSQL or a restore made. It takes two signs of three, since a
   * copy can show any one: `cp -r` makes new links, `rsync` fills an old directory, and a copy can be backed up.
   */
  isOwn(link: string, content: string): boolean {
    const [linkStats, contentBornNs] = [linkStatus(link), linkStatus(content)?.birthtimeNs];
    if (!linkStats) return false;
    // A copied link is older than its own inode.
    const isMadeHere = linkStats.mtimeNs === (linkStats.birthtimeNs || linkStats.ctimeNs) && linkStats.nlink === 1n;
    const cameFirst = this.#bornNs !== null && !!contentBornNs && this.#bornNs <= contentBornNs;
    return [isMadeHere, cameFirst, this.#wasBackedUp].filter(Boolean).length >= 2;
  }
}
