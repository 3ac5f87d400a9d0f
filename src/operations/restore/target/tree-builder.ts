import {
  chmodSync,
  closeSync,
  existsSync,
  lchownSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  openSync,
  rmdirSync,
  symlinkSync,
} from 'node:fs';
import { open } from 'node:fs/promises';
import { dirname } from 'node:path';
import pLimit from 'p-limit';
import { BackupError, fileError, hasCode } from '../../../common/errors.js';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { encodePath, isWithin } from '../../../common/paths.js';
import { removeAcl } from '../../../io/acl.js';
import { syncDirectory } from '../../../io/whole-file.js';
import type { Tablespace } from '../../../postgres/cluster-info.js';
import type { Entry } from '../../../repository/spans/file-list.js';
import { type Attributes, applyAttributes } from '../worker/file-writer.js';
import { directoriesOf, locate, type RestoreDestination } from './destination.js';

const SYNCS_AT_ONCE = 4;

interface Late {
  readonly location: string;
  readonly attributes: Attributes;
}

interface Link extends Late {
  readonly target: string;
}

/**
 * Makes the directories and links of a restore. Every entry lies in a directory that the backup listed before
 * it, and the backup's links are made last, so that nothing is ever written through one.
 */
export class TreeBuilder {
  readonly #destination: RestoreDestination;
  /** Attributes that would get in the way if they were set at once. Children come after their parents. */
  readonly #late: Late[] = [];
  readonly #tablespaceLinks: Link[] = [];
  readonly #otherLinks: Link[] = [];
  /** Directories outside the restore that gained an entry. */
  readonly #parents = new Set<string>();
  readonly #madeRoots = new Set<string>();

  constructor(destination: RestoreDestination) {
    this.#destination = destination;
  }

  /** Makes the directory itself and those of its tablespaces and WAL, leaving alone any that exist. Call it first. */
  makeRoots(): void {
    // Outermost first: one may lie inside another.
    for (const location of directoriesOf(this.#destination).sort()) {
      try {
        this.#makeParents(location);
        mkdirSync(encodePath(location), { mode: 0o700 });
        makePrivate(location);
        this.#madeRoots.add(location);
      } catch (error) {
        if (!hasCode(error, 'EEXIST')) throw fileError(error, `make the directory ${location}`);
      }
    }
  }

  /** Takes in an entry, and returns where it goes. A file is left for the caller to write. */
  add(entry: Entry, attributes: Attributes): string {
    const { path } = entry;
    const location = locate(this.#destination, path);
    if (entry.type === 'symlink') this.#otherLinks.push({ location, target: entry.target, attributes });
    if (entry.type === 'directory') this.#addDirectory(path, location, attributes);
    return location;
  }

  /** Comes before any WAL is written, so that Patroni finds and deletes that along with a failed restore. */
  linkWal(walDir: string, attributes: Attributes): void {
    const location = `${this.#destination.dir}/pg_wal`;
    if (!linkStatus(location)) makeLink({ location, target: walDir, attributes }, { keepsTime: false });
  }

  setLater(location: string, attributes: Attributes): void {
    this.#late.push({ location, attributes });
  }

  /** For a tablespace that the backup has no files of, and that replay has to find linked. */
  linkTablespace({ oid, location }: Tablespace, attributes: Attributes): void {
    this.#tablespaceLinks.push({ location: `${this.#destination.dir}/pg_tblspc/${oid}`, target: location, attributes });
  }

  /** Removes the directories that it made for tablespaces which replay has since dropped. */
  removeDropped(): void {
    const { dir, tablespaces } = this.#destination;
    for (const { oid, location } of tablespaces) {
      const isUnused = !linkStatus(`${dir}/pg_tblspc/${oid}`) && listNames(location)?.length === 0;
      if (isUnused && this.#madeRoots.has(location) && !isWithin(location, dir)) rmdirSync(encodePath(location));
    }
  }

  /** Makes the links that are no tablespace's. Replay could write through them, so that comes first. */
  async makeOtherLinks(): Promise<void> {
    const links = this.#otherLinks
      .splice(0)
      .filter(({ location }) => !linkStatus(location) && linkStatus(dirname(location)));
    for (const link of links) makeLink(link);
    for (const directory of new Set(links.map(({ location }) => dirname(location)))) await syncDirectory(directory);
  }

  /**
   * Call when all files are written. `commit` runs once everything is durable, and may change the top directory.
   * With `holdsOtherLinks`, they are left for `makeOtherLinks`.
   */
  async finish(signal: AbortSignal, commit: () => Promise<void>, holdsOtherLinks = false): Promise<void> {
    // A delta restore takes a tablespace's link that is older than its own birth for a copied one.
    for (const link of this.#tablespaceLinks) makeLink(link, { keepsTime: false });
    for (const link of holdsOtherLinks ? [] : this.#otherLinks) makeLink(link);
    const [top, ...below] = this.#late;
    const settleAll = (concurrency: number, items: Late[]): Promise<unknown> =>
      pLimit(concurrency).map(items, (item) => (signal.aborted ? undefined : settle(item)));
    // A directory that its owner may not enter waits until all below it is done.
    const mayEnter = ({ attributes }: Late): boolean => (attributes.mode & 0o100) !== 0;
    await settleAll(SYNCS_AT_ONCE, below.filter(mayEnter));
    await settleAll(1, below.filter((item) => !mayEnter(item)).reverse());
    for (const directory of [this.#destination.dir, ...this.#parents]) await syncDirectory(directory);
    signal.throwIfAborted();
    // Even if it fails: its marker may be gone by then, and without one no restore can resume.
    await commit().finally(() => top && settle(top));
  }

  #addDirectory(path: string, location: string, attributes: Attributes): void {
    const { dir, tablespaces, walDir, delta } = this.#destination;
    const isTablespace = tablespaces.some(({ oid }) => path === `pg_tblspc/${oid}`);
    const mayBeLink =
      path === '' || isTablespace || (path === 'pg_wal' && Boolean(walDir ?? delta?.cluster?.linkedWal));
    try {
      makeDirectory(location, mayBeLink);
    } catch (error) {
      throw fileError(error, `make the directory ${location}`);
    }
    if (isTablespace) this.#tablespaceLinks.push({ location: `${dir}/${path}`, target: location, attributes });
    this.setLater(location, attributes);
  }

  // PostgreSQL must be able to pass through them, whatever the umask.
  #makeParents(location: string): void {
    const parent = dirname(location);
    if (existsSync(encodePath(location))) return;
    this.#parents.add(parent);
    if (existsSync(encodePath(parent))) return;
    this.#makeParents(parent);
    mkdirSync(encodePath(parent), { recursive: true });
    chmodSync(encodePath(parent), 0o755);
  }
}

function makeLink({ location, target, attributes }: Link, { keepsTime = true } = {}): void {
  symlinkSync(encodePath(target), encodePath(location));
  if (attributes.owner) lchownSync(encodePath(location), attributes.owner.uid, attributes.owner.gid);
  if (keepsTime) lutimesSync(encodePath(location), attributes.mtime, attributes.mtime);
}

// It exists already when it is one of the roots, lies on the way to one, or was kept by a delta restore.
function makeDirectory(location: string, mayBeLink: boolean): void {
  try {
    mkdirSync(encodePath(location), { mode: 0o700 });
  } catch (error) {
    if (!hasCode(error, 'EEXIST')) throw error;
    // A delta restore leaves alone what is not the cluster's, such as a link among the files of a linked pg_wal.
    if (!mayBeLink && !lstatSync(encodePath(location)).isDirectory()) {
      throw new BackupError('TARGET_NOT_EMPTY', `cannot make the directory ${location}: something else has that name`, {
        hint: 'move that away, and resume the restore with --delta',
      });
    }
  }
  makePrivate(location);
}

/** A default ACL would open all that is made inside, by the server too, to whoever it names. */
function makePrivate(directory: string): void {
  chmodSync(encodePath(directory), 0o700);
  const fd = openSync(encodePath(directory), 'r');
  try {
    removeAcl(fd, 'default');
  } finally {
    closeSync(fd);
  }
}

async function settle({ location, attributes }: Late): Promise<void> {
  const handle = await open(encodePath(location), 'r');
  try {
    applyAttributes(handle.fd, attributes);
    await handle.sync();
  } finally {
    await handle.close();
  }
}
