import { hostname } from 'node:os';
import { join } from 'node:path';
import { resolveExisting } from '../host/resolve-existing.js';
import { accountId } from '../io/accounts.js';
import { isWithin } from '../io/path-bytes.js';
import type { Job } from '../pipeline/job.js';
import type { Summary } from '../repository/manifest.js';
import type { Replay } from '../restore/recovery-plan.js';
import { guardDisk } from './disk-guard.js';
import { unavailable } from './failure.js';
import { findPrograms } from './programs.js';
import type { Account, Workspace } from './workspace.js';

const NOBODY_ID = 65534;

/** Where, and with what, one backup is drilled. */
export interface Stage {
  readonly workspace: Workspace;
  readonly version: number;
  readonly binDir: string;
  readonly tablespaceMap: Readonly<Record<string, string>>;
  /** The archived segments to replay, when no target stops the server; otherwise null. */
  readonly segments: readonly string[] | null;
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
  const [created] = postgres.newTablespaces;
  if (created) {
    throw unavailable(
      `replay from backup ${id} would create tablespace ${created.oid} at its original path, ${created.location}`,
      'take a new backup and drill that, or choose a target before the tablespace was created',
    );
  }
  const { version, tablespaces } = postgres;
  const { real, existing } = await resolveExisting(workspace.root);
  for (const original of summary.host === hostname() ? [summary.dir, ...tablespaces.map((one) => one.location)] : []) {
    if (isWithin(real, original))
      throw unavailable(`the scratch space is inside the original's ${original}`, 'choose another with --scratch');
  }
  const binDir = await findPrograms(version, pgBin, job.signal);
  await guardDisk(job, existing, summary.bytesTotal);
  const tablespaceMap = Object.fromEntries(tablespaces.map(({ oid }) => [oid, join(workspace.root, `ts-${oid}`)]));
  await workspace.create(process.geteuid?.() === 0 ? accountFor(summary) : null, Object.values(tablespaceMap));
  const segments = replay.stopAt.kind === 'end' ? replay.segments.map(({ name }) => name) : null;
  return { workspace, version, binDir, tablespaceMap, segments };
}

/** PostgreSQL does not run as root. */
function accountFor({ owner }: Summary): Account {
  for (const { user, group } of [owner, { user: 'postgres', group: 'postgres' }]) {
    const uid = accountId('user', user);
    if (uid) return { uid, gid: accountId('group', group) || NOBODY_ID };
  }
  return { uid: NOBODY_ID, gid: NOBODY_ID };
}
