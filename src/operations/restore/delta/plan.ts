import { basename, dirname, join } from 'node:path';
import { BackupError } from '../../../common/errors.js';
import { linkStatus, realPath } from '../../../common/live-files.js';
import { isWithin, resolveExisting } from '../../../common/paths.js';
import type { IoChoice } from '../../../io/direct-file.js';
import type { Job } from '../../../job/job.js';
import type { MirroredBackup } from '../../../mirrors/backup.js';
import { versionDirectoryName } from '../../../postgres/tablespace-links.js';
import { ClosingFiles } from '../../../recovery/closing-files.js';
import type { OpenedRepository } from '../../../repository/open.js';
import type { Entry } from '../../../repository/spans/file-list.js';
import { localDirectoryOf } from '../../../storage/open.js';
import { chooseDestination, type Placement, type RestoreDestination } from '../target/destination.js';
import { inspectTarget } from './inspect.js';
import { TargetLinks } from './links.js';
import { outOfPlace } from './sweep.js';
import { checkTargetWal } from './wal.js';

interface DeltaOptions {
  readonly dir: string;
  readonly io?: IoChoice | undefined;
  readonly discardWal?: boolean | undefined;
}

/** Chooses the destination of a delta restore, and checks that nothing there must be kept. Changes nothing. */
export async function planDelta(
  job: Job,
  backup: MirroredBackup,
  placement: Placement,
  options: DeltaOptions,
): Promise<RestoreDestination> {
  const { io = 'auto', discardWal = false } = options;
  const { repositories, summary } = backup;
  const { opened } = repositories;
  const { postgres } = summary;
  const target = await inspectTarget(options.dir, summary, io);
  const { dir } = target;
  const tree = (): AsyncIterable<Entry> => backup.entriesIn(['tree']);
  // A damaged list or a lost pack must come to light while the directory is still whole.
  const tablespacePaths = new Set(postgres?.tablespaces.map(({ oid }) => `pg_tblspc/${oid}`));
  const versionPaths: string[] = [];
  let wasBackedUp = false;
  for await (const entry of backup.entries()) {
    const { path } = entry;
    if (path === 'PG_VERSION') wasBackedUp = dir === summary.dir && isSameFile(entry, join(dir, path));
    job.signal.throwIfAborted();
    if (tablespacePaths.has(dirname(path))) versionPaths.push(path);
  }
  await backup.requirePacks();
  if (!postgres) {
    const nowhere = { tablespaces: [], linkedWal: () => null, requireOwn: async (): Promise<void> => {} };
    const destination = await chooseDestination(options.dir, summary, placement, nowhere);
    await refuseRepositoryOrKeyIn([dir], opened);
    return { ...destination, delta: { dir, tree, cluster: null } };
  }

  const closing = await ClosingFiles.of(backup);
  const control = await closing.control();
  const expected = { dir, version: postgres.version, control, io };
  const versionName = versionDirectoryName(expected);
  // Any other directory in a tablespace's location is another cluster's.
  const foreign = versionPaths.find((path) => basename(path) !== versionName);
  if (foreign !== undefined) throw outOfPlace(foreign);
  const named = Object.values(placement.map).flatMap((location) => realPath(location) ?? []);
  const walDir = placement.walDir ?? target.unfinished?.walDir ?? null;
  const namedWal = walDir === null ? null : (await resolveExisting(walDir)).real;
  const links = new TargetLinks(target, { versionName, original: summary.dir, wasBackedUp, named, namedWal });
  const destination = await chooseDestination(options.dir, summary, { ...placement, walDir }, links);
  const placed = await Promise.all(
    destination.tablespaces.map(async ({ oid, location }) => ({
      oid,
      location: (await resolveExisting(location)).real,
    })),
  );
  const tablespaces = placed.filter(({ oid }) => postgres.tablespaces.some((copied) => copied.oid === oid));
  const left = links.leftBehind(placed);
  // Replay of CREATE TABLESPACE would adopt whatever files it finds.
  const obsolete = [...placed.map(({ location }) => location), ...(left.areOurs ? left.locations : [])].filter(
    (location) => !tablespaces.some((copied) => copied.location === location),
  );
  for (const location of left.areOurs ? [] : left.locations) {
    job.warn(`${join(location, versionName)} is left as it is, and the restored cluster does not use it`);
  }
  const spaces = [...tablespaces.map(({ location }) => location), ...obsolete];
  await refuseRepositoryOrKeyIn([dir, ...spaces.map((location) => join(location, versionName))], opened);

  const linkedWal = links.linkedWal();
  if (!target.unfinished && (linkedWal !== null || linkStatus(join(dir, 'pg_wal'))?.isDirectory())) {
    await checkTargetWal(job, { target, expected, repositories, summary, closing, discardWal });
  }
  const cluster = { versionName, tablespaces, obsolete, linkedWal: namedWal ?? linkedWal, carriedWal: closing.wal };
  return { ...destination, delta: { dir, tree, cluster } };
}

function isSameFile(entry: Entry, location: string): boolean {
  const stats = linkStatus(location);
  return entry.type === 'file' && entry.inode === String(stats?.ino) && entry.mtimeNs === String(stats?.mtimeNs);
}

async function refuseRepositoryOrKeyIn(
  directories: readonly string[],
  opened: readonly OpenedRepository[],
): Promise<void> {
  const refuse = async (path: string, what: string, code: BackupError['code']): Promise<void> => {
    const { real } = await resolveExisting(path);
    const directory = directories.find((each) => isWithin(real, each));
    if (directory === undefined) return;
    throw new BackupError(code, `a delta restore into ${directory} would delete ${what} ${path}`, {
      hint: `move ${what} out of that directory first`,
    });
  };
  for (const { description, repository } of opened) {
    const { secret } = repository;
    const path = description && localDirectoryOf(description.url);
    if (path) await refuse(path, 'the repository', 'REPOSITORY_UNSUITABLE');
    if (secret && 'keyFile' in secret) await refuse(secret.keyFile, 'the key file', 'KEY_UNUSABLE');
  }
}
