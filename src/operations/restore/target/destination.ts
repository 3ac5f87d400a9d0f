import { access, chmod, constants, readdir, stat } from 'node:fs/promises';
import { isAbsolute, join, relative, resolve } from 'node:path';
import { BackupError, fileError, hasCode, usageError } from '../../../common/errors.js';
import { encodePath, isWithin, resolveExisting } from '../../../common/paths.js';
import type { Tablespace } from '../../../postgres/cluster-info.js';
import { SERVE_DIRECTORY } from '../../../postgres/file-classes.js';
import type { Summary } from '../../../repository/format/manifest.js';
import type { Entry, FileEntry } from '../../../repository/spans/file-list.js';
import { checkWalDirectory } from '../cluster/wal-directory.js';
import { refuseInsideCluster } from './other-clusters.js';
import { UNFINISHED_MARKER } from './unfinished-marker.js';

export const SERVE_HINT =
  'choose another directory, or run that serve command again: it resumes a --fill, and clears away what any other left';

/** Where a restore writes. */
export interface RestoreDestination {
  readonly dir: string;
  readonly tablespaces: readonly Tablespace[];
  /** The OIDs of those that replay has to create elsewhere than its WAL says. */
  readonly redirected: readonly number[];
  /** Where pg_wal is to link to, if the restore was told. */
  readonly walDir: string | null;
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
    /** Where the link at pg_wal leads, or is to. */
    readonly linkedWal: string | null;
    readonly carriedWal: readonly FileEntry[];
  } | null;
}

/** Where tablespaces and the WAL are to go. */
export interface Placement {
  readonly walDir: string | null;
  /** From a tablespace's old location, or its OID, to its new location. */
  readonly map: Readonly<Record<string, string>>;
  /** Those that replay creates, each with the location in its record. */
  readonly created: readonly Tablespace[];
  /** Why these can go nowhere else; null if they can. */
  readonly whyPinned: string | null;
}

/** How a delta restore takes directories that are not empty. */
export interface ExistingCluster {
  /** Where its tablespaces are now. They stay there unless they are mapped elsewhere. */
  readonly tablespaces: readonly Tablespace[];
  /** Where its linked pg_wal leads, if that is its own. */
  linkedWal(): string | null;
  /** Fails unless a tablespace may be restored over what is at `location`. */
  requireOwn(location: string, hint: string): Promise<void>;
}

/** Works out every directory that the restore will write to, and checks them all. Changes nothing. */
export async function chooseDestination(
  dirAsGiven: string,
  summary: Summary,
  { map, created, whyPinned, walDir: walDirAsGiven }: Placement,
  existing?: ExistingCluster,
): Promise<RestoreDestination> {
  const dir = resolve(dirAsGiven);
  for (const tablespace of created) requireAbsolute(tablespace);
  const copied = summary.postgres?.tablespaces ?? [];
  const moves = new Map(
    Object.entries(map).flatMap(([old, to]) =>
      findTablespaces([...copied, ...created], old).map(({ oid }) => [oid, checkAbsolute(to)]),
    ),
  );

  /** From the real path of each place to the old location of what goes there. */
  const taken = new Map<string, string>();
  const take = async (location: string, old: string, hint: string): Promise<void> => {
    const { real } = await resolveExisting(location);
    // Those that shared a place still can: one was dropped to make way for the other, or it is the data directory.
    if (taken.get(real) === old) return;
    if (!existing) await requireEmpty(location, [...taken.keys()], hint);
    else if (taken.size > 0) await existing.requireOwn(location, hint);
    // A plain directory may have been part of a cluster, as its logs are, and may go back.
    if (summary.postgres || real !== summary.dir)
      await refuseInsideCluster(location, dir, taken.size > 0 ? hint : 'choose a directory outside it');
    await requireWritable(location);
    if (taken.has(real)) throw usageError(`two parts of the backup would be restored into ${location}`, hint);
    taken.set(real, old);
  };
  await take(
    dir,
    summary.dir,
    'choose an empty directory, or add --delta to restore over an earlier state of the same data',
  );
  const [tablespaces, redirected]: [Tablespace[], number[]] = [[], []];
  for (const [oid, old] of new Map([...created, ...copied].map(({ oid, location }) => [oid, location]))) {
    const recorded = created.find((tablespace) => tablespace.oid === oid)?.location;
    const pinned = whyPinned === null ? undefined : recorded;
    const hint =
      pinned === undefined
        ? `give that tablespace an empty directory of its own with --tablespace-map ${old}=NEW`
        : `replay creates tablespace ${oid}, and can put it nowhere else because ${whyPinned}; let restore do the recovery, with --tablespace-map ${old}=NEW, or choose a later backup or an earlier target`;
    if (pinned !== undefined && (moves.get(oid) ?? pinned) !== pinned)
      throw usageError(`cannot move tablespace ${oid} away from ${pinned}`, hint);
    // One that lay inside the data directory moves with it.
    const location =
      pinned ??
      moves.get(oid) ??
      existing?.tablespaces.find((current) => current.oid === oid)?.location ??
      (isWithin(old, summary.dir) ? join(dir, relative(summary.dir, old)) : old);
    await take(location, old, hint);
    tablespaces.push({ oid, location });
    if (recorded !== undefined && recorded !== location) redirected.push(oid);
  }
  if (walDirAsGiven === null) return { dir, tablespaces, walDir: null, redirected, delta: null };
  if (!summary.postgres) {
    throw usageError(`backup ${summary.id} is of a plain directory, which has no WAL`, 'leave out --wal-dir');
  }
  const walDir = await checkWalDirectory(walDirAsGiven, {
    dir: (await resolveExisting(dir)).real,
    others: [...taken.keys()],
    linked: existing?.linkedWal() ?? null,
  });
  await refuseInsideCluster(walDir, dir, 'give --wal-dir a directory outside it');
  await requireWritable(walDir);
  return { dir, tablespaces, walDir, redirected, delta: null };
}

/** The directory itself, then those of its tablespaces and its WAL. */
export function directoriesOf({ dir, tablespaces, walDir }: RestoreDestination): string[] {
  return [...new Set([dir, ...tablespaces.map(({ location }) => location), walDir ?? dir])];
}

/** The linked tablespace that holds the entry at `path` of the backup, if one does. */
export function tablespaceOf(
  { tablespaces }: Pick<RestoreDestination, 'tablespaces'>,
  path: string,
): Tablespace | undefined {
  return tablespaces.find(({ oid }) => isWithin(path, `pg_tblspc/${oid}`));
}

/** Where the entry at `path` of the backup goes. */
export function locate(destination: Pick<RestoreDestination, 'dir' | 'tablespaces'>, path: string): string {
  const tablespace = tablespaceOf(destination, path);
  if (!tablespace) return join(destination.dir, path);
  return tablespace.location + path.slice(`pg_tblspc/${tablespace.oid}`.length);
}

// It may come from archived WAL, and PostgreSQL accepts no other kind.
function requireAbsolute({ oid, location }: Tablespace): void {
  if (isAbsolute(location) && !location.includes('\0')) return;
  const message = `the WAL creates tablespace ${oid} at ${JSON.stringify(location)}, which is no absolute path`;
  throw new BackupError('OBJECT_DAMAGED', message, {
    hint: 'the repository was damaged or altered; recover to an earlier point, or from a later backup',
  });
}

function findTablespaces(tablespaces: readonly Tablespace[], old: string): Tablespace[] {
  const found = tablespaces.filter(
    ({ oid, location }) => String(oid) === old || (isAbsolute(old) && location === resolve(old)),
  );
  if (found.length > 0) return found;
  const known = tablespaces.map(({ oid, location }) => `${location} (${oid})`).join(', ');
  throw usageError(
    `the backup has no tablespace at ${old}`,
    known ? `name one of these by its path or OID: ${known}` : 'it has no tablespaces, so leave out --tablespace-map',
  );
}

function checkAbsolute(location: string): string {
  if (isAbsolute(location)) return resolve(location);
  throw usageError(
    `the tablespace location ${JSON.stringify(location)} is not an absolute path`,
    `give the whole path, such as ${resolve(location)}`,
  );
}

/** It may hold the way to `others`, as a tablespace does that has the data directory inside it. */
async function requireEmpty(dir: string, others: readonly string[], hint: string): Promise<void> {
  const found = await readdir(encodePath(dir)).catch((error: unknown) => {
    if (hasCode(error, 'ENOENT')) return [];
    throw fileError(error, `restore into ${dir}`);
  });
  const { real } = await resolveExisting(dir);
  const strangers = found.filter((name) => !others.some((other) => isWithin(other, join(real, name))));
  refuseOccupied(dir, strangers, hint);
}

/** Requires a directory that this user can make, or can write to and set the mode of. */
async function requireWritable(dir: string): Promise<void> {
  const { existing, real } = await resolveExisting(dir);
  await access(encodePath(existing), constants.W_OK | constants.X_OK).catch((error: unknown) => {
    throw fileError(error, existing === real ? `restore into ${dir}` : `make ${dir} in ${existing}`);
  });
  if (existing !== real) return;
  const { uid, mode } = await stat(encodePath(real));
  if ([0, uid].includes(process.geteuid?.() ?? 0)) return;
  // A file system that maps users may allow it all the same.
  await chmod(encodePath(real), mode).catch((error: unknown) => {
    throw new BackupError(
      'PERMISSION_DENIED',
      `cannot restore into ${dir}: it belongs to user ${uid}, so this user cannot set its mode`,
      {
        hint: `name a new directory inside it, such as ${join(dir, 'data')}, or give it to this user with chown`,
        cause: error,
      },
    );
  });
}

/** Fails unless the names `found` in `dir` leave it free for a restore. */
export function refuseOccupied(dir: string, found: readonly string[], hint: string): void {
  // A freshly made file system has this and nothing else.
  const names = found.filter((name) => name !== 'lost+found');
  if (names.length === 0) return;
  const refusal = (code: BackupError['code'], why: string, advice: string): BackupError =>
    new BackupError(code, `cannot restore into ${dir}: ${why}`, { hint: advice });
  if (names.includes(SERVE_DIRECTORY))
    throw refusal('TARGET_IN_USE', '`direct-backup serve` is running there, or was killed', SERVE_HINT);
  if (names.includes('postmaster.pid')) {
    const advice = 'choose an empty directory, or stop the server and add --delta to restore over it';
    throw refusal('TARGET_IN_USE', 'it holds postmaster.pid, so a server may be running', advice);
  }
  if (names.includes(UNFINISHED_MARKER)) {
    const advice = 'add --delta to resume it, or empty the directory and its tablespaces once no restore is running';
    throw refusal('TARGET_NOT_EMPTY', 'another restore is running there, or did not finish', advice);
  }
  const count = names.length === 1 ? '1 entry' : `${names.length} entries`;
  throw refusal('TARGET_NOT_EMPTY', `it is not empty (${count})`, hint);
}
