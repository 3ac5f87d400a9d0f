import { access, constants, readdir } from 'node:fs/promises';
import { isAbsolute, join, relative, resolve } from 'node:path';
import { BackupError, fileError, hasCode } from '../errors.js';
import { resolveExisting } from '../host/resolve-existing.js';
import { encodePath, isWithin } from '../io/path-bytes.js';
import type { Tablespace } from '../postgres/cluster-info.js';
import type { Entry, FileEntry } from '../repository/file-list.js';
import type { Summary } from '../repository/manifest.js';
import { UNFINISHED_MARKER } from './unfinished-marker.js';

const PINNED_HINT =
  "that tablespace was created during the backup, and PostgreSQL's replay will use its original location whatever --tablespace-map says; restore a later backup, or on a host where that location is free";

/** Where a restore writes. */
export interface Destination {
  readonly dir: string;
  readonly tablespaces: readonly Tablespace[];
  /** Null unless it is a delta restore. */
  readonly delta: DeltaPlan | null;
}

/** What a delta restore may overwrite and delete. Every path is real. */
export interface DeltaPlan {
  readonly dir: string;
  /** The backup's tree, without what was read after it. */
  tree(): AsyncIterable<Entry>;
  /** Null for a plain directory. */
  readonly cluster: {
    /** The one subdirectory of a tablespace that is this cluster's. */
    readonly versionName: string;
    readonly tablespaces: readonly Tablespace[];
    /** Tablespaces of the cluster that the backup has no files for. */
    readonly obsolete: readonly string[];
    /** Where a link at pg_wal leads, if it stays. */
    readonly linkedWal: string | null;
    readonly carriedWal: readonly FileEntry[];
  } | null;
}

/** How a delta restore takes directories that are not empty. */
export interface Occupant {
  /** Where its tablespaces are now. They stay there unless they are mapped elsewhere. */
  readonly tablespaces: readonly Tablespace[];
  /** Fails unless a tablespace may be restored over what is at `location`. */
  requireOwn(location: string, hint: string): Promise<void>;
}

/** Works out every directory that the restore will write to, and checks them all. Changes nothing. */
export async function chooseDestination(
  dirAsGiven: string,
  summary: Summary,
  tablespaceMap: Readonly<Record<string, string>>,
  occupant?: Occupant,
): Promise<Destination> {
  const dir = resolve(dirAsGiven);
  const pinned = summary.postgres?.newTablespaces ?? [];
  for (const tablespace of pinned) requireAbsolute(tablespace);
  const movable = (summary.postgres?.tablespaces ?? []).filter(({ oid }) => !pinned.some((other) => other.oid === oid));
  const moves = new Map(
    Object.entries(tablespaceMap).map(([old, to]) => [findTablespace([...movable, ...pinned], old), checkAbsolute(to)]),
  );
  for (const tablespace of pinned) refuseToMove(tablespace, moves.get(tablespace));

  const taken = new Set<string>();
  const take = async (location: string, hint: string): Promise<void> => {
    if (!occupant) await requireEmpty(location, hint);
    else if (taken.size > 0) await occupant.requireOwn(location, hint);
    const real = await requireWritable(location);
    if (taken.has(real))
      throw new BackupError('USAGE', `two parts of the backup would be restored into ${location}`, { hint });
    taken.add(real);
  };
  await take(dir, 'choose an empty directory, or add --delta to restore over an earlier state of the same data');
  // Two of them share a location when one was dropped to make way for the other.
  for (const location of new Set(pinned.map((tablespace) => tablespace.location))) await take(location, PINNED_HINT);
  const tablespaces = [...pinned];
  for (const tablespace of movable) {
    // One that lay inside the data directory moves with it.
    const { oid, location: old } = tablespace;
    const location =
      moves.get(tablespace) ??
      occupant?.tablespaces.find((current) => current.oid === oid)?.location ??
      (isWithin(old, summary.dir) ? join(dir, relative(summary.dir, old)) : old);
    await take(location, `give that tablespace an empty directory of its own with --tablespace-map ${old}=NEW`);
    tablespaces.push({ oid, location });
  }
  return { dir, tablespaces, delta: null };
}

/** The directory itself, then those of its tablespaces. */
export function directoriesOf({ dir, tablespaces }: Destination): string[] {
  return [...new Set([dir, ...tablespaces.map(({ location }) => location)])];
}

/** The linked tablespace that holds the entry at `path` of the backup, if one does. */
export function tablespaceOf({ tablespaces }: Destination, path: string): Tablespace | undefined {
  return tablespaces.find(({ oid }) => isWithin(path, `pg_tblspc/${oid}`));
}

/** Where the entry at `path` of the backup goes. */
export function locate(destination: Destination, path: string): string {
  const tablespace = tablespaceOf(destination, path);
  if (!tablespace) return join(destination.dir, path);
  return tablespace.location + path.slice(`pg_tblspc/${tablespace.oid}`.length);
}

// It may come from archived WAL, and PostgreSQL accepts no other kind.
function requireAbsolute({ oid, location }: Tablespace): void {
  if (isAbsolute(location) && !location.includes('\0')) return;
  throw new BackupError(
    'OBJECT_DAMAGED',
    `the WAL creates tablespace ${oid} at ${JSON.stringify(location)}, which is no absolute path`,
    {
      hint: 'the repository was damaged or altered; recover to an earlier point, or from a later backup',
    },
  );
}

function refuseToMove({ oid, location }: Tablespace, to = location): void {
  if (to === location) return;
  throw new BackupError('USAGE', `cannot move tablespace ${oid} away from ${location}`, { hint: PINNED_HINT });
}

function findTablespace(tablespaces: readonly Tablespace[], old: string): Tablespace {
  const found = tablespaces.find(
    ({ oid, location }) => String(oid) === old || (isAbsolute(old) && location === resolve(old)),
  );
  if (found) return found;
  const known = tablespaces.map(({ oid, location }) => `${location} (${oid})`).join(', ');
  throw new BackupError('USAGE', `the backup has no tablespace at ${old}`, {
    hint: known
      ? `name one of these by its path or OID: ${known}`
      : 'it has no tablespaces, so leave out --tablespace-map',
  });
}

function checkAbsolute(location: string): string {
  if (isAbsolute(location)) return resolve(location);
  throw new BackupError('USAGE', `the tablespace location ${JSON.stringify(location)} is not an absolute path`, {
    hint: `give the whole path, such as ${resolve(location)}`,
  });
}

async function requireEmpty(dir: string, hint: string): Promise<void> {
  const found = await readdir(encodePath(dir)).catch((error: unknown) => {
    if (hasCode(error, 'ENOENT')) return [];
    throw fileError(error, `restore into ${dir}`);
  });
  refuseOccupied(dir, found, hint);
}

/** Requires a directory that this user can write to or make. Returns its real path. */
async function requireWritable(dir: string): Promise<string> {
  const { existing, real } = await resolveExisting(dir);
  await access(encodePath(existing), constants.W_OK | constants.X_OK).catch((error: unknown) => {
    throw fileError(error, existing === real ? `restore into ${dir}` : `make ${dir} in ${existing}`);
  });
  return real;
}

/** Fails unless the names `found` in `dir` leave it free for a restore. */
export function refuseOccupied(dir: string, found: readonly string[], hint: string): void {
  // A freshly made file system has this and nothing else.
  const names = found.filter((name) => name !== 'lost+found');
  if (names.length === 0) return;
  if (names.includes('postmaster.pid')) {
    throw new BackupError(
      'TARGET_IN_USE',
      `cannot restore into ${dir}: it holds postmaster.pid, so a server may be running`,
      {
        hint: 'choose an empty directory, or stop the server and add --delta to restore over it',
      },
    );
  }
  if (names.includes(UNFINISHED_MARKER)) {
    throw new BackupError(
      'TARGET_NOT_EMPTY',
      `cannot restore into ${dir}: another restore is running there, or did not finish`,
      {
        hint: 'add --delta to resume it, or empty the directory and its tablespaces once no restore is running',
      },
    );
  }
  const count = names.length === 1 ? '1 entry' : `${names.length} entries`;
  throw new BackupError('TARGET_NOT_EMPTY', `cannot restore into ${dir}: it is not empty (${count})`, { hint });
}
