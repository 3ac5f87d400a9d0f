// A part of a repository may lie on another volume, by a link or a mount. While that is away, its objects are not gone.
import { lchown, lstat, opendir, readlink, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { BackupError, hasCode } from '../errors.js';
import { decodePath, encodePath } from '../io/path-bytes.js';
import { syncDirectory } from '../io/whole-file.js';
import { nullIfAbsent, type Owner, statIfPresent } from './directory-entries.js';
import { INTERNAL_PREFIX } from './objects.js';

/** At the top of a volume, and only root may read it. */
export const LOST_AND_FOUND = 'lost+found';
/** Beside a folder that lies elsewhere, followed by its name. It stays when the folder's volume goes. */
const SIGNPOST_PREFIX = `${INTERNAL_PREFIX}elsewhere-`;
/** Inside such a folder, so that no prune leaves it as empty as a bare mount point. */
const KEEPER_NAME = `${INTERNAL_PREFIX}volume`;

/** Fails if `name`, or a folder between `root` and it, is out of reach. Otherwise what was not found is not there. */
export async function requireReachable(root: string, name: string): Promise<void> {
  let path = root;
  for (const part of name.split('/').filter(Boolean)) {
    path = join(path, part);
    await requirePart(path);
  }
}

/** Fails if `path` is a link to nothing, or lay on another volume and now shows nothing of it. */
export async function requirePart(path: string): Promise<void> {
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
export async function noteIfElsewhere(path: string, owner: Owner | null): Promise<void> {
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
export function signpostedFolder(entry: string): string | null {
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
