import type { Stats } from 'node:fs';
import { lchown, mkdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { BackupError, hasCode } from '../errors.js';
import { syncAncestors } from '../io/ancestor-sync.js';
import { encodePath } from '../io/path-bytes.js';
import { syncDirectory } from '../io/whole-file.js';
import { type Owner, statIfPresent } from './directory-entries.js';
import { noteIfElsewhere, requirePart, requireReachable } from './directory-parts.js';

const DIRECTORY_MODE = 0o700;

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
  async check(): Promise<Owner | null> {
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
  async makeParents(name: string, topOwner: Owner | null): Promise<Owner | null> {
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
function ownerBelow({ uid, gid }: Stats): Owner | null {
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
