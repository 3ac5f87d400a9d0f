// What the files of a data directory are, by path. Paths are relative to it, with tablespaces below pg_tblspc/<oid>.

/** The server needs these to exist, and discards or rebuilds their contents when it starts. */
const EMPTIED_DIRECTORIES = new Set([
  'pg_dynshmem',
  'pg_notify',
  'pg_replslot',
  'pg_serial',
  'pg_snapshots',
  'pg_stat_tmp',
  'pg_subtrans',
  'pg_wal/archive_status',
  'pg_wal/summaries',
]);

/** What a restore keeps in the data directory while it replays, or while the server does. */
export const REPLAY_DIRECTORY = 'direct-backup.replay';
export const RECOVERY_PLAN_FILE = 'direct-backup.recovery';
/** What `serve` and `mount` keep in their directory, and the mark that `serve` puts in a tablespace's. */
export const SERVE_DIRECTORY = 'direct-backup.serve';

/** These describe the running server or an earlier restore, and would mislead the restored one. */
const SKIPPED_AT_TOP = new Set([
  REPLAY_DIRECTORY,
  RECOVERY_PLAN_FILE,
  SERVE_DIRECTORY,
  'postmaster.pid',
  'postmaster.opts',
  'postgresql.auto.conf.tmp',
  'current_logfiles.tmp',
  'backup_label',
  'backup_label.old',
  'tablespace_map',
  'backup_manifest',
  'recovery.signal',
  'standby.signal',
]);

const SKIPPED_ANYWHERE = /^(pg_internal\.init|pgsql_tmp)/;
const DATABASE_DIRECTORY = /^(base|pg_tblspc\/\d+\/PG_\d+_\d+)\/\d+$/;
const TABLESPACE_PATH = /^pg_tblspc\/([1-9]\d*)$/;
const RELATION_NAME = /^([1-9]\d*)(?:_(fsm|vm|init))?(?:\.([1-9]\d*))?$/;
const TEMPORARY_RELATION_NAME = /^t\d+_\d+(_(fsm|vm|init))?(\.\d+)?$/;
const BLOCKS_PER_FORK_MAX = 2 ** 32;
export const FIRST_USER_OID = 16_384;
const SMALL_CATALOG_BYTES_MAX = 2 * 2 ** 20;

/** Which of a directory's names belong in a backup. WAL files never do: they are chosen by position. */
export function namesToBackUp(
  directory: string,
  names: readonly string[],
  options: { readonly isRunning: boolean },
): string[] {
  if (isEmptiedDirectory(directory)) return [];
  if (directory === 'pg_wal') return names.filter((name) => isEmptiedDirectory(`pg_wal/${name}`));
  const isDatabase = DATABASE_DIRECTORY.test(directory);
  // In one pass: each copy of a million names leaves tens of MiB of garbage.
  const kept = names.filter(
    (name) => !SKIPPED_ANYWHERE.test(name) && !(isDatabase && TEMPORARY_RELATION_NAME.test(name)),
  );
  if (directory === '') return kept.filter((name) => !SKIPPED_AT_TOP.has(name));
  // Recovery resets an unlogged relation from its init fork. A stopped cluster starts without recovery.
  return isDatabase && options.isRunning ? withoutUnloggedData(kept) : kept;
}

export function isEmptiedDirectory(path: string): boolean {
  return EMPTIED_DIRECTORIES.has(path);
}

/** The oid when `path` is a tablespace's entry in pg_tblspc, else null. */
export function tablespaceOid(path: string): number | null {
  const oid = TABLESPACE_PATH.exec(path)?.[1];
  return oid === undefined ? null : Number(oid);
}

/** The block number at which a relation file starts; null for every other file, since those have no page headers. */
export function firstBlockOf(path: string, blocksPerSegment: number): number | null {
  const slash = path.lastIndexOf('/');
  const directory = path.slice(0, Math.max(slash, 0));
  const relation = RELATION_NAME.exec(path.slice(slash + 1));
  if (!relation || (directory !== 'global' && !DATABASE_DIRECTORY.test(directory))) return null;
  const firstBlock = Number(relation[3] ?? 0) * blocksPerSegment;
  return firstBlock < BLOCKS_PER_FORK_MAX ? firstBlock : null;
}

/** The database in whose directory a file lies, and the relation's file number if it has one. Null elsewhere. */
export function databaseFileOf(path: string): { readonly database: number; readonly filenode: number | null } | null {
  const slash = path.lastIndexOf('/');
  const directory = path.slice(0, Math.max(slash, 0));
  if (!DATABASE_DIRECTORY.test(directory)) return null;
  const number = RELATION_NAME.exec(path.slice(slash + 1))?.[1];
  return {
    database: Number(directory.slice(directory.lastIndexOf('/') + 1)),
    filenode: number ? Number(number) : null,
  };
}

/** Whether a file, given by any path, is among the small ones that each database begins with. */
export function isSmallCatalog(location: string, bytes: number): boolean {
  const [, name] = (bytes <= SMALL_CATALOG_BYTES_MAX && /\/(?:base|PG_\d+_\d+)\/\d+\/([^/]+)$/.exec(location)) || [];
  return name !== undefined && !(Number.parseInt(name, 10) >= FIRST_USER_OID);
}

function withoutUnloggedData(names: string[]): string[] {
  const initForks = new Set(names.filter((name) => name.endsWith('_init')));
  if (initForks.size === 0) return names;
  return names.filter((name) => {
    const relation = RELATION_NAME.exec(name);
    return !relation || relation[2] === 'init' || !initForks.has(`${relation[1]}_init`);
  });
}

// What a cluster's backup keeps of its host, beside PostgreSQL's configuration. Neither is ever taken from the disk.

/** direct-backup's own configuration and units are at this path followed by their own. */
export const SAVED_SETTINGS_DIRECTORY = 'direct-backup.settings';
/** A restore's notes on the cluster that was backed up. */
export const ORIGINAL_FILE = 'direct-backup.original';
export const UNIT_DIRECTORY = '/etc/systemd/system';
