import { hostname } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, hasCode } from '../../../common/errors.js';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { exists, readIfPresent } from '../../../common/optional-file.js';
import { resolveExisting } from '../../../common/paths.js';
import { ownMountPoints } from '../../../fuse/mounts.js';
import type { IoChoice } from '../../../io/direct-file.js';
import type { ClusterInfo } from '../../../postgres/cluster-info.js';
import { CONTROL_FILE_PATH, type ControlFile, readControlFile } from '../../../postgres/control-file.js';
import { REPLAY_DIRECTORY, SERVE_DIRECTORY } from '../../../postgres/file-classes.js';
import { readPostmaster, visiblePid } from '../../../postgres/postmaster-pid.js';
import { serverProcesses } from '../../../postgres/running-servers.js';
import type { Summary } from '../../../repository/format/manifest.js';
import { signalAll } from '../../../throttle/duty-cycle.js';
import { SERVE_HINT } from '../target/destination.js';
import {
  isLockedForReplay,
  type LockEntry,
  readMarker,
  refuseRunning,
  UNFINISHED_MARKER,
} from '../target/unfinished-marker.js';

const QUIT_WAIT_MS = 30_000;
const QUIT_POLL_MS = 50;

/** A directory that a delta restore may overwrite. */
export interface DeltaTarget {
  /** Its real path. */
  readonly dir: string;
  /** Null when it is missing or damaged. */
  readonly control: ControlFile | null;
  /** The restore that was interrupted here, unless a server could have run since. */
  readonly unfinished: LockEntry | null;
}

/** A delta restore deletes, so this refuses a directory that is in use or does not show itself to be the right one. */
export async function inspectTarget(dirAsGiven: string, summary: Summary, io: IoChoice): Promise<DeltaTarget> {
  const { real: dir } = await resolveExisting(dirAsGiven);
  refuseUnfilled(dir);
  const marker = await readMarker(dir);
  refuseRunning(dir, marker);
  await refuseServer(dir);
  const hasControl = await exists(join(dir, CONTROL_FILE_PATH));
  // The marker in a tablespace names another directory.
  const entry = marker?.entries.findLast((each) => each.dir === dir) ?? null;
  const unfinished = hasControl && summary.postgres && !(await isLockedForReplay(dir)) ? null : entry;
  const control = hasControl ? await readIfSound(dir, io) : null;

  const cluster = summary.postgres;
  const found = control ?? unfinished;
  if (found && found.systemId !== (cluster?.systemId ?? null)) refuseOther(dir, found.systemId, cluster);
  if (!unfinished && !holdsNoFiles(dir)) {
    if (cluster) await requireVersion(dir, cluster);
    else requireOriginal(dir, summary);
  }
  return { dir, control, unfinished };
}

/**
 * Fails if `dir` holds postmaster.pid. A server in another container looks dead from here, so any is refused, except
 * that of a restore which was killed while it replayed. Call it only when no restore is running there.
 */
export async function refuseServer(dir: string): Promise<void> {
  if ((await isAbandonedReplay(dir)) && (await outlastServer(dir))) return;
  const postmaster = await readPostmaster(dir);
  if (!postmaster) return;
  const message = `cannot restore into ${dir}: it holds postmaster.pid, so a server may be running`;
  throw new BackupError('TARGET_IN_USE', message, {
    hint: visiblePid(postmaster)
      ? `stop the server (process ${postmaster.pid}) first`
      : `its process is not to be seen from here; if no other host or container runs the server either, the file is stale: remove ${join(dir, 'postmaster.pid')}`,
  });
}

/** What `serve --fill` left may hold commits that are nowhere else, and has no pg_control to tell of them. */
function refuseUnfilled(dir: string): void {
  if (!linkStatus(join(dir, SERVE_DIRECTORY))) return;
  if (!ownMountPoints().includes(join(dir, 'global')) && linkStatus(join(dir, CONTROL_FILE_PATH))) return;
  throw new BackupError(
    'TARGET_IN_USE',
    `cannot restore over ${dir}: \`direct-backup serve\` is running there, or was killed`,
    {
      hint: SERVE_HINT,
    },
  );
}

// A delta restore that was killed in its turn may have replaced the lock, but has removed pg_control before that.
async function isAbandonedReplay(dir: string): Promise<boolean> {
  if (await isLockedForReplay(dir)) return true;
  return (await exists(join(dir, REPLAY_DIRECTORY))) && !(await exists(join(dir, CONTROL_FILE_PATH)));
}

/** A supervised server quits when its restore dies, but not at once. False if it has not gone in time. */
export async function outlastServer(dir: string): Promise<boolean> {
  for (const untilMs = performance.now() + QUIT_WAIT_MS; performance.now() < untilMs; await sleep(QUIT_POLL_MS)) {
    const pids = serverProcesses().flatMap((one) => (one.dir === dir ? one.pid : []));
    if (pids.length === 0) return true;
    // A restore that yields stops them now and then. If their postmaster was killed with it, nothing else wakes them.
    signalAll(pids, 'SIGCONT');
  }
  return false;
}

export function refuseOther(dir: string, systemId: string | null, cluster: ClusterInfo | null): never {
  const describe = (id: string | null): string =>
    id === null ? 'a plain directory' : `the cluster with system identifier ${id}`;
  return refuse(dir, `it holds ${describe(systemId)}, and the backup is of ${describe(cluster?.systemId ?? null)}`);
}

// A restore makes the directory of a tablespace, which may lie inside, before it has written its marker.
function holdsNoFiles(dir: string): boolean {
  return (listNames(dir) ?? [])
    .filter((name) => name !== 'lost+found' && name !== UNFINISHED_MARKER)
    .every((name) => linkStatus(join(dir, name))?.isDirectory() && holdsNoFiles(join(dir, name)));
}

async function requireVersion(dir: string, { version }: ClusterInfo): Promise<void> {
  const text = (await readIfPresent(join(dir, 'PG_VERSION')))?.trim();
  if (text === undefined) refuse(dir, 'it is not empty, and holds neither PG_VERSION nor an unfinished restore');
  // Each database's directory has a PG_VERSION too.
  if (!(await exists(join(dir, 'global')))) refuse(dir, 'it has PG_VERSION but no global, so it is no data directory');
  if (text !== String(version)) {
    refuse(dir, `its PG_VERSION says ${JSON.stringify(text.slice(0, 20))}, and the backup is of PostgreSQL ${version}`);
  }
}

// Nothing in a plain directory tells a copy of the backup from somebody's home.
function requireOriginal(dir: string, summary: Summary): void {
  if (summary.dir === dir && summary.host === hostname()) return;
  const original = `the directory that was backed up (${summary.dir} on ${summary.host})`;
  refuse(dir, `it is not empty, and is neither ${original} nor an unfinished restore`);
}

// A damaged pg_control is a good reason for a restore.
function readIfSound(dir: string, io: IoChoice): Promise<ControlFile | null> {
  return readControlFile(dir, io).catch((error: unknown) =>
    hasCode(error, 'CONTROL_FILE_DAMAGED') ? null : Promise.reject(error),
  );
}

function refuse(dir: string, why: string): never {
  const hint = 'check the path; to replace what is there, move it aside and restore into an empty directory';
  throw new BackupError('TARGET_NOT_EMPTY', `cannot restore over ${dir}: ${why}`, { hint });
}
