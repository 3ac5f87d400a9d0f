// `--if-role prefer-standby`. In doubt a node backs up: a second backup costs little, and a missing one may cost much.
import { readFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseWait, readDuration } from '../../../common/duration.js';
import { messageOf } from '../../../common/errors.js';
import type { Job } from '../../../job/job.js';
import { connect } from '../../../postgres/client/connect.js';
import { isCaughtUp, judgeStandbys } from '../../../postgres/client/replication.js';
import { checkServer } from '../../../postgres/client/server-checks.js';
import { type DataDirectory, inspectDataDirectory } from '../../../postgres/data-directory.js';
import { readPostmaster } from '../../../postgres/postmaster-pid.js';
import type { Summary } from '../../../repository/format/manifest.js';
import { identifySource } from '../../../repository/format/source-identity.js';
import { hostStatePath, STATE_HINT, saveHostState } from '../../../repository/host-state.js';
import { type RepositoryInput, resolveRepository } from '../../../repository/input.js';
import { openRepository } from '../../../repository/open.js';
import { localDirectoryOf } from '../../../storage/open.js';
import { RETRY_POLICIES } from '../../../storage/retry.js';
import type { PushIfRoleOptions } from '../options.js';
import { realDirectory } from '../source/open.js';
import { Round } from './round.js';

const LOOK_INTERVAL_MS = { first: 500, max: 30_000 };

/** Why this node skips the backup, or else whether its backup is to make the others skip theirs. */
export type Verdict = { readonly skipReason: string } | { readonly elected: boolean };

interface Node {
  readonly cluster: DataDirectory;
  readonly role: 'primary' | 'standby';
  /** For a primary, that of its best standby. */
  readonly replication: 'none' | 'behind' | 'caught up';
}

const BUSY = { skipReason: 'another node is taking this backup' };

/** Decides whether the running server in `options.dir` is the one of its cluster to back up now. */
export async function elect(job: Job, options: PushIfRoleOptions): Promise<Verdict> {
  const waitMs = readDuration('standbyWait', options.standbyWait ?? 0, parseWait);
  let round: Round | undefined;
  for (let pauseMs = LOOK_INTERVAL_MS.first; ; pauseMs = Math.min(2 * pauseMs, LOOK_INTERVAL_MS.max)) {
    const node = await lookAtServer(job, options);
    if (!node) return { skipReason: 'its server has stopped' };
    if (node.role === 'standby' && node.replication !== 'caught up')
      return { skipReason: 'its server is a standby that is not caught up' };
    try {
      round ??= await openRound(job, options, node.cluster);
      if (node.role === 'standby') return await asStandby(round);
      const verdict = await asPrimary(round, node, job.seconds * 1000 >= waitMs && waitMs > 0);
      if (verdict) return verdict;
      if (waitMs === 0) return await leaveToStandbys(job, round, node.cluster);
    } catch (error) {
      if (job.signal.aborted) throw error;
      job.warn(`cannot tell whether another node takes this backup, so this one does: ${messageOf(error)}`);
      return { elected: true };
    }
    if (pauseMs === LOOK_INTERVAL_MS.first) job.warn('waiting for a standby to take this backup');
    await sleep(pauseMs, undefined, { signal: job.signal });
  }
}

async function asStandby(round: Round): Promise<Verdict> {
  // Only after taking the lease, since a rival gives up its own once it has committed.
  const isOurs = await round.take();
  return madeBy(await round.findBackup()) ?? (isOurs ? { elected: true } : BUSY);
}

/** Null while a standby is at it, or may yet be. */
async function asPrimary(round: Round, { cluster, replication }: Node, hasWaited: boolean): Promise<Verdict | null> {
  const isOurs = (replication !== 'caught up' || hasWaited) && (await round.take());
  if (replication === 'none') return { elected: true };
  const made = madeBy(await round.findBackup(cluster.control.checkpointAt));
  return made ?? (isOurs ? { elected: true } : null);
}

/** A primary that does not wait notes what it left to the standbys, and looks at its next run whether one did it. */
async function leaveToStandbys(job: Job, round: Round, { dir, control }: DataDirectory): Promise<Verdict> {
  const withoutNote = (error: unknown): Verdict => {
    job.warn(`cannot note what is left to the standbys, so the primary backs up: ${messageOf(error)}; ${STATE_HINT}`);
    return { elected: false };
  };
  let note: string;
  try {
    note = hostStatePath('left-to-standbys', `${control.systemId} ${dir}`);
  } catch (error) {
    return withoutNote(error);
  }
  const [checkpointAt, newestId] = (await readFile(note, 'utf8').catch(() => '')).split(' ');
  if (checkpointAt && (await round.backupsAfter(newestId ?? '', new Date(checkpointAt))).length === 0) {
    job.warn('no standby took the last backup that was left to them, so the primary backs up until one does');
    // A standby whose timer comes later must still get to show that it works.
    return { elected: false };
  }
  const text = `${control.checkpointAt.toISOString()} ${await round.newestId()}`;
  try {
    await saveHostState(note, text);
  } catch (error) {
    return withoutNote(error);
  }
  return { skipReason: 'its server is a primary, and leaves this backup to a standby' };
}

function madeBy(backup: Summary | undefined): Verdict | null {
  return backup ? { skipReason: `${backup.host} has just made backup ${backup.id}` } : null;
}

async function lookAtServer(
  { signal, warn }: Job,
  { dir: given, io, dbname }: PushIfRoleOptions,
): Promise<Node | null> {
  const dir = await realDirectory(given);
  const [cluster, postmaster] = [await inspectDataDirectory(dir, io), await readPostmaster(dir)];
  if (!cluster || !postmaster) return null;
  const session = await connect({ dir, postmaster, dbname, signal, warn });
  try {
    const { role } = await checkServer(session, cluster, postmaster);
    if (role === 'primary') return { cluster, role, replication: await judgeStandbys(session, signal) };
    return { cluster, role, replication: (await isCaughtUp(session, signal)) ? 'caught up' : 'behind' };
  } finally {
    await session.close();
  }
}

/** In the first repository that is no directory, since a directory may be each node's own. */
async function openRound(job: Job, options: PushIfRoleOptions, { dir, control }: DataDirectory): Promise<Round> {
  const { repos = [] } = options;
  const isRemote = (input: RepositoryInput): boolean => {
    const { place } = resolveRepository(input, options);
    return typeof place !== 'string' || localDirectoryOf(place) === null;
  };
  const input = repos.find(isRemote) ?? repos[0];
  const { repository } = await openRepository(job, input, options, RETRY_POLICIES.election);
  const source = identifySource({ systemId: control.systemId, dir }, hostname(), options.source);
  return new Round(job, repository, source.id, dir);
}
