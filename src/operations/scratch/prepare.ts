import { hostname } from 'node:os';
import { join } from 'node:path';
import { isWithin, resolveExisting } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { accountId } from '../../linux/accounts.js';
import { diskSpace, inMib } from '../../linux/disk-space.js';
import type { Replay } from '../../recovery/plan.js';
import type { Summary } from '../../repository/format/manifest.js';
import { type Account, findPrograms, type Programs } from '../../server/programs.js';
import { LARGER_DISK_HINT, type Purpose, type Workspace } from './workspace.js';

const NOBODY_ID = 65534;
const DISK_CHECK_MS = 1000;

/** Where, and with what, one backup is restored. */
export interface ScratchContext {
  readonly workspace: Workspace;
  readonly programs: Programs;
  readonly tablespaceMap: Readonly<Record<string, string>>;
}

interface Needs {
  readonly pgBin: string | undefined;
  /** Programs besides the server, by its major version. */
  programs(version: number): readonly string[];
  /** The space that is known to be needed. */
  readonly bytes: number;
}

/** Refuses a restore that could touch the original or lacks its programs, and else makes its directories. */
export async function prepareScratch(
  job: Job,
  workspace: Workspace,
  summary: Summary,
  replay: Replay | null,
  needs: Needs,
): Promise<ScratchContext> {
  const { purpose } = workspace;
  const { command, unavailable } = purpose;
  const { id, postgres } = summary;
  if (!postgres || !replay)
    throw unavailable(`backup ${id} is of a plain directory`, 'check it with `direct-backup verify`');
  const { version } = postgres;
  const tablespaces = [...postgres.tablespaces, ...replay.tablespaces];
  const { real, existing } = await resolveExisting(workspace.root);
  for (const original of summary.host === hostname() ? [summary.dir, ...tablespaces.map((one) => one.location)] : []) {
    if (isWithin(real, original))
      throw unavailable(`the scratch space is inside the original's ${original}`, 'choose another with --scratch');
  }
  const programs = await findPrograms({
    version,
    pgBin: needs.pgBin,
    others: needs.programs(version),
    signal: job.signal,
  });
  if ('why' in programs)
    throw unavailable(
      programs.why,
      `install the server, clients and contrib of PostgreSQL ${version}, or name their directory with --pg-bin`,
    );
  const [created] = programs.hasInPlaceTablespaces ? [] : replay.tablespaces;
  if (created) {
    throw unavailable(
      `replay from backup ${id} would create tablespace ${created.oid} at its original path, ${created.location}`,
      `use PostgreSQL 13.8, 14.5 or later, or take a new backup and run ${command} on that`,
    );
  }
  await requireRoom(purpose, existing, needs.bytes);
  guardReserve(job, purpose, existing);
  const tablespaceMap = Object.fromEntries(tablespaces.map(({ oid }) => [oid, join(workspace.root, `ts-${oid}`)]));
  await workspace.create(process.geteuid?.() === 0 ? accountFor(summary) : null, Object.values(tablespaceMap));
  return { workspace, programs, tablespaceMap };
}

/** PostgreSQL does not run as root. */
function accountFor({ owner }: Summary): Account {
  for (const { user, group } of [owner, { user: 'postgres', group: 'postgres' }]) {
    const uid = accountId('user', user);
    if (uid) return { uid, gid: accountId('group', group) || NOBODY_ID };
  }
  return { uid: NOBODY_ID, gid: NOBODY_ID };
}

/** The scratch space may share its disk with the database, which panics when that is full. So its reserve is kept. */
export async function requireRoom({ unavailable }: Purpose, dir: string, bytes: number): Promise<void> {
  const { freeBytes, reserveBytes, isExact } = await diskSpace(dir);
  if (!isExact || freeBytes - reserveBytes >= bytes) return;
  throw unavailable(
    `it needs ${inMib(bytes)}, and the disk of ${dir} has ${inMib(freeBytes)}, of which ${inMib(reserveBytes)} must stay free`,
    LARGER_DISK_HINT,
  );
}

/** Stops the job if replay, or anything else, eats into that reserve. */
export function guardReserve(job: Job, { unavailable }: Purpose, dir: string, hint = LARGER_DISK_HINT): void {
  job.every(DISK_CHECK_MS, async () => {
    const { freeBytes, reserveBytes } = await diskSpace(dir);
    if (freeBytes < reserveBytes)
      throw unavailable(`the disk of ${dir} is nearly full, and ${inMib(reserveBytes)} must stay free`, hint);
  });
}
