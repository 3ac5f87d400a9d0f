import type { Stats } from 'node:fs';
import { lchown, lstat, mkdir, opendir, readdir, readlink, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { BackupError, hasCode } from '../../common/errors.js';
import { decodePath, encodePath } from '../../common/paths.js';
import { syncAncestors, syncDirectory } from '../../io/whole-file.js';
import { INTERNAL_PREFIX } from '../objects.js';
import type { StoredObject } from '../storage.js';

const DIRECTORY_MODE = 0o700;
const STATS_IN_FLIGHT = 64;
/** At the top of a volume, and only root may read it. */
const LOST_AND_FOUND = 'lost+found';
/** Beside a folder that lies elsewhere, followed by its name. It stays when the folder's volume goes. */
const SIGNPOST_PREFIX = `${INTERNAL_PREFIX}elsewhere-`;
/** Inside such a folder, so that no prune leaves it as empty as a bare mount point. */
const KEEPER_NAME = `${INTERNAL_PREFIX}volume`;

export interface FileOwner {
  readonly uid: number;
  readonly gid: number;
}

/** The directories of a repository. Only `create` makes the top one: when it vanishes, a volume is unmounted. */
export class DirectoryRoot {
  readonly path: string;
  readonly #durable = new Set<string>();
  #device: number | undefined;

  constructor(path: string) {
    this.path = path;
  }

  async create(): Promise<void> {
    const parent = dirname(this.path);
    try {
      await makeDirectory(this.path);
    } catch (cause) {
      if (!hasCode(cause, 'ENOENT', 'ENOTDIR')) throw cause;
      throw new BackupError('STORAGE_NOT_FOUND', `cannot create ${this.path}: there is no directory ${parent}`, {
        hint: 'check the path and that its volume is mounted, or create the parent directory',
        cause,
      });
    }
    await this.check();
    await syncAncestors(this.path);
  }

  /** Fails unless the directory is still there. Returns the owner that new entries need, if that is not this user. */
  async check(): Promise<FileOwner | null> {
    const stats = await statIfPresent(this.path);
    if (!stats?.isDirectory()) throw this.#missing(stats ? 'is not a directory' : 'does not exist');
    // Unmounting leaves the mount point behind, as an empty directory on another disk.
    this.#device ??= stats.dev;
    if (stats.dev !== this.#device) throw this.#missing('is no longer on the same volume');
    return ownerBelow(stats);
  }

  /** Fails unless not finding `name`, an object or a prefix, proves that it is not there. */
  async confirmAbsence(name: string): Promise<void> {
    await this.check();
    await requireReachable(this.path, name);
  }

  /**
   * Makes the directories above an object, one level at a time so that the top one is never among them. Returns the
   * owner that the object needs: the top directory may be root's while another user's backups fill it.
   */
  async makeParents(name: string, topOwner: FileOwner | null): Promise<FileOwner | null> {
    let owner = topOwner;
    let path = this.path;
    for (const part of name.split('/').slice(0, -1)) {
      path = join(path, part);
      await requirePart(path);
      const isNew = await makeDirectory(path);
      if (isNew && owner) await lchown(encodePath(path), owner.uid, owner.gid);
      if (!isNew && process.geteuid?.() === 0) owner ??= ownerBelow(await stat(encodePath(path)));
      if (!isNew && !this.#durable.has(path)) await noteIfElsewhere(path, owner);
      // One that another writer has just made may not be durable yet.
      if (isNew || !this.#durable.has(path)) await syncDirectory(dirname(path));
      this.#durable.add(path);
    }
    return owner;
  }

  #missing(why: string): BackupError {
    return new BackupError('STORAGE_NOT_FOUND', `the repository directory ${this.path} ${why}`, {
      hint: 'check the path and that its volume is mounted',
    });
  }
}

/** What root leaves in the repository of the postgres user must not lock that user out. */
function ownerBelow({ uid, gid }: Stats): FileOwner | null {
  return process.geteuid?.() === 0 && uid !== 0 ? { uid, gid } : null;
}

/** False when it was there already. */
async function makeDirectory(path: string): Promise<boolean> {
  try {
    await mkdir(encodePath(path), DIRECTORY_MODE);
    return true;
  } catch (error) {
    if (hasCode(error, 'EEXIST')) return false;
    throw error;
  }
}

/**
 * The files at any depth below `prefix` of `root`, each durable. A directory that is not wanted is not entered.
 * It fails rather than leave out a part that is out of reach.
 */
export async function* walkFiles(
  root: string,
  prefix: string,
  isWanted: (name: string) => boolean,
): AsyncIterable<StoredObject> {
  const names = await namesBelow(root, prefix, isWanted);
  let isSynced = false;
  for (let at = 0; at < names.length; at += STATS_IN_FLIGHT) {
    const batch = names.slice(at, at + STATS_IN_FLIGHT);
    const found = batch.map(async (name) => ({ name, stats: await statIfPresent(join(root, name)) }));
    for (const { name, stats } of await Promise.all(found)) {
      if (!stats) await requireReachable(root, name);
      if (stats?.isDirectory()) yield* walkFiles(root, `${name}/`, isWanted);
      if (!stats?.isFile()) continue;
      if (!isSynced) isSynced = await syncIfUnsettled(join(root, prefix), stats);
      yield { name, bytes: stats.size, modifiedAt: stats.mtime };
    }
  }
}

/** The wanted entries of the directory `prefix`, each with that prefix. It fails if a folder of theirs is out of reach. */
export async function namesBelow(root: string, prefix: string, isWanted: (name: string) => boolean): Promise<string[]> {
  const listed = await readdir(encodePath(join(root, prefix)), 'buffer').catch(nullIfAbsent);
  const entries = (listed ?? []).map((entry) => decodePath(entry)).filter((entry) => entry !== LOST_AND_FOUND);
  if (entries.length === 0) await requireReachable(root, prefix);
  for (const folder of entries.map(signpostedFolder)) {
    if (folder && isWanted(prefix + folder)) await requirePart(join(root, prefix, folder));
  }
  return entries.map((entry) => prefix + entry).filter(isWanted);
}

// A part of a repository may lie on another volume, by a link or a mount. While that is away, its objects are not gone.

/** Fails if `name`, or a folder between `root` and it, is out of reach. Otherwise what was not found is not there. */
async function requireReachable(root: string, name: string): Promise<void> {
  let path = root;
  for (const part of name.split('/').filter(Boolean)) {
    path = join(path, part);
    await requirePart(path);
  }
}

/** Fails if `path` is a link to nothing, or lay on another volume and now shows nothing of it. */
async function requirePart(path: string): Promise<void> {
  const [stats, isElsewhere] = await Promise.all([statIfPresent(path), hasSignpost(path)]);
  const target = stats ? null : await linkTarget(path);
  if (target !== null) {
    throw new BackupError(
      'STORAGE_UNAVAILABLE',
      `a part of the repository is out of reach: ${path} is a link to ${target}, which does not exist`,
      { hint: 'mount the volume that it leads to, or mend the link; remove it only if what it held is lost for good' },
    );
  }
  if (!isElsewhere || (stats && !(await isEmpty(path)))) return;
  throw new BackupError(
    'STORAGE_UNAVAILABLE',
    `a part of the repository is out of reach: ${path} was a link or a mount, and is now ${stats ? 'empty' : 'gone'}`,
    { hint: `mount its volume; only if what it held is lost for good, remove ${signpostOf(path)}` },
  );
}

/** If the folder `path` is a link or a mount, leaves word of that for every later job. */
async function noteIfElsewhere(path: string, owner: FileOwner | null): Promise<void> {
  const [own, parent] = await Promise.all([lstat(encodePath(path)), stat(encodePath(dirname(path)))]);
  const isElsewhere = own.isSymbolicLink() || own.dev !== parent.dev;
  if (!isElsewhere || (await hasSignpost(path))) return;
  try {
    // In this order, or a crash between the two would leave a signpost to an empty folder.
    for (const file of [join(path, KEEPER_NAME), signpostOf(path)]) {
      await writeFile(encodePath(file), '', { flag: 'wx', mode: 0o600 }).then(
        () => owner && lchown(encodePath(file), owner.uid, owner.gid),
        (error: unknown) => (hasCode(error, 'EEXIST') ? null : Promise.reject(error)),
      );
      await syncDirectory(dirname(file));
    }
  } catch (error) {
    // A writer may have been given this folder and not the one above it.
    if (!hasCode(error, 'EACCES', 'EPERM', 'EROFS', 'ENAMETOOLONG')) throw error;
  }
}

/** The folder that this entry of a directory is the signpost to; null for any other entry. */
function signpostedFolder(entry: string): string | null {
  return entry.startsWith(SIGNPOST_PREFIX) ? entry.slice(SIGNPOST_PREFIX.length) : null;
}

function signpostOf(path: string): string {
  return join(dirname(path), SIGNPOST_PREFIX + basename(path));
}

function hasSignpost(path: string): Promise<boolean> {
  return statIfPresent(signpostOf(path)).then(Boolean, (error: unknown) =>
    hasCode(error, 'ENAMETOOLONG') ? false : Promise.reject(error),
  );
}

function linkTarget(path: string): Promise<string | null> {
  // EINVAL: no link, but something that another writer has made since.
  return readlink(encodePath(path), 'buffer').then(decodePath, (error: unknown) =>
    hasCode(error, 'EINVAL') ? null : nullIfAbsent(error),
  );
}

async function isEmpty(path: string): Promise<boolean> {
  for await (const { name } of await opendir(encodePath(path))) if (name !== LOST_AND_FOUND) return false;
  return true;
}

/**
 * A writer removes a file's temporary name only once the real one is durable. So one with two names may have been left
 * by a writer that was killed, and whoever finds it must sync `directory` before relying on it. True if it did.
 */
export async function syncIfUnsettled(directory: string, { nlink }: Stats): Promise<boolean> {
  if (nlink < 2) return false;
  await syncDirectory(directory).catch((error: unknown) => hasCode(error, 'EROFS') || nullIfAbsent(error));
  return true;
}

function statIfPresent(path: string): Promise<Stats | null> {
  return stat(encodePath(path)).catch(nullIfAbsent);
}

export function nullIfAbsent(error: unknown): null {
  if (hasCode(error, 'ENOENT', 'ENOTDIR')) return null;
  throw error;
}
