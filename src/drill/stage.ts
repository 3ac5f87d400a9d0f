import { hostname } from 'node:os';
import { join } from 'node:path';
import { resolveExisting } from '../host/resolve-existing.js';
import { accountId } from '../io/accounts.js';
import { isWithin } from '../io/path-bytes.js';
import type { Job } from '../pipeline/job.js';
import type { Replay } from '../recovery/plan.js';
import type { Summary } from '../repository/manifest.js';
import { type Account, findPrograms, type Programs } from '../server/programs.js';
import { guardDisk } from './disk-guard.js';
import { unavailable } from './failure.js';
import type { Workspace } from './workspace.js';

export const AMCHECK_SINCE_VERSION = 14;
const NOBODY_ID = 65534;

/** Where, and with what, one backup is drilled. */
export interface Stage {
  readonly workspace: Workspace;
  readonly programs: Programs;
  readonly tablespaceMap: Readonly<Record<string, string>>;
}

/** Refuses a drill that could touch the original or lacks its programs, and else makes its directories. */
export async function prepareStage(
  job: Job,
  workspace: Workspace,
  summary: Summary,
  replay: Replay | null,
  pgBin: string | undefined,
): Promise<Stage> {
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
  const others = version >= AMCHECK_SINCE_VERSION ? ['pg_amcheck'] : [];
  const programs = await findPrograms({ version, pgBin, others, signal: job.signal });
  if ('why' in programs)
    throw unavailable(
      programs.why,
      `install the server and contrib of PostgreSQL ${version}, or name their directory with --pg-bin`,
    );
  const [created] = programs.hasInPlaceTablespaces ? [] : replay.tablespaces;
  if (created) {
    throw unavailable(
      `replay from backup ${id} would create tablespace ${created.oid} at its original path, ${created.location}`,
      'use PostgreSQL 13.8, 14.5 or later, or take a new backup and drill that',
    );
  }
  await guardDisk(job, existing, summary.bytesTotal);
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
