// A store lists a thousand objects a request, each request after the last. These list a large prefix in parts.
import pLimit from 'p-limit';
import type { Storage, StoredObject } from './storage.js';

const PAGE_OBJECTS = 1000;
/** A part's last request overshoots its end, so a part is worth several. */
const PART_OBJECTS = 8 * PAGE_OBJECTS;
const PARTS_AT_ONCE = 16;

/** A store, and the signal that ends calls to it. */
export interface Lister {
  readonly storage: Storage;
  readonly signal: AbortSignal;
}

/**
 * Gives `take` every object below `prefix` and returns null; unless there are `many` and the store can name the folders.
 * Then it returns those that match `folderName`, in order, and `take` has had only some of their objects.
 */
export async function listUnlessLarge(
  { storage, signal }: Lister,
  prefix: string,
  folderName: RegExp,
  take: (object: StoredObject) => void,
  many = PAGE_OBJECTS,
): Promise<string[] | null> {
  let count = 0;
  for await (const object of storage.list(prefix, { signal })) {
    take(object);
    const folders = ++count === many && (await storage.folders?.(prefix, { signal }));
    if (folders) return folders.filter((name) => folderName.test(name)).sort();
  }
  return null;
}

/** Gives `take` each object in `folders`, which are neighbours below `prefix` and in order, and any that lie between. */
export async function listFolders(
  { storage, signal }: Lister,
  prefix: string,
  folders: readonly string[],
  take: (object: StoredObject) => void,
): Promise<void> {
  /** Stops at the first folder after `objectsMin`, and returns those that are left. */
  const listPart = async (part: readonly string[], objectsMin = Infinity): Promise<readonly string[]> => {
    const [first = '', last = ''] = [part[0], part.at(-1)];
    let [count, current] = [0, ''];
    for await (const object of storage.list(prefix, { signal, folders: [first, last] })) {
      const folder = object.name.slice(prefix.length, object.name.indexOf('/', prefix.length));
      if (count++ >= objectsMin && folder !== current && part.includes(folder)) return part.slice(part.indexOf(folder));
      current = folder;
      take(object);
    }
    return [];
  };
  // The first part shows how full the folders are.
  const rest = folders.length > 0 ? await listPart(folders, PART_OBJECTS / 2) : [];
  const size = 2 * Math.max(1, folders.length - rest.length);
  const parts = Array.from({ length: Math.ceil(rest.length / size) }, (_, i) => rest.slice(i * size, (i + 1) * size));
  await pLimit(PARTS_AT_ONCE).map(parts, (part) => listPart(part));
}

/** The names of the folders directly below `prefix` that hold an object, in order, but for those that are `known`. */
export async function foldersInUse(
  { storage, signal }: Lister,
  prefix: string,
  known: ReadonlySet<string> = new Set(),
): Promise<string[]> {
  const named = await storage.folders?.(prefix, { signal });
  const isWanted = (folder: string): boolean => /^\w[\w.-]*$/.test(folder) && !known.has(folder);
  const found = new Set<string>();
  for (const below of named?.filter(isWanted).map((folder) => `${prefix}${folder}/`) ?? [prefix]) {
    for await (const { name } of storage.list(below, { signal })) {
      const end = name.indexOf('/', prefix.length);
      if (end >= 0) found.add(name.slice(prefix.length, end));
      if (named) break;
    }
  }
  return [...found].filter(isWanted).sort();
}
