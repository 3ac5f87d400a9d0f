// Which of a source's histories are still in use. `restore` and `prune` both go by this.
import type { ClusterBackup, ClusterHistory } from '../../archive/cluster-history.js';
import { ArchivedTimes } from '../archived-times.js';
import type { HistoryBranch } from './branches.js';
import { Divergence } from './divergence.js';
import { isSameDirectory, placeOf } from './evidence.js';

/** How long after its replacement began a server may take to shut down. */
const SHUTDOWN_US_MAX = 60_000_000;

/**
 * - `live`: nothing has replaced it. Two such are a split.
 * - `replaced`: another began after its last commit, as in a failover or a rewind; or its primary has joined another.
 * - `replaced by a copy`: the same, but the other is a sealed copy elsewhere, and this one may only be down for a while.
 * - `idle`: it branched off, and has no commit while the other is alive; or it was given up with `forget`.
 */
export type BranchState = 'live' | 'replaced' | 'replaced by a copy' | 'idle';

export interface JudgedBranch {
  readonly branch: HistoryBranch;
  readonly state: BranchState;
}

/** In the order of `branches`, which is lower timelines first. With `timeUs`, as things stood at that time. */
export async function judgeHistories(
  history: ClusterHistory,
  branches: readonly HistoryBranch[],
  timeUs = Infinity,
): Promise<JudgedBranch[]> {
  const times = new ArchivedTimes(history);
  const setAside = new Map<HistoryBranch, BranchState>();
  for (;;) {
    const states = new Map(setAside);
    const live: HistoryBranch[] = [];
    let upset: [HistoryBranch, BranchState] | undefined;
    for (const branch of branches.filter((one) => !setAside.has(one)).reverse()) {
      for (const higher of live) {
        const loss = await contest(times, branch, higher, timeUs);
        if (loss?.[0] === higher) upset = loss;
        else if (loss) states.set(...loss);
        if (loss) break;
      }
      if (upset) break;
      if (!states.has(branch)) live.push(branch);
    }
    if (!upset) return branches.map((branch) => ({ branch, state: states.get(branch) ?? 'live' }));
    // Those that lost to it may not lose to the rest.
    setAside.set(...upset);
  }
}

export function liveBranches(histories: readonly JudgedBranch[]): HistoryBranch[] {
  return histories.flatMap(({ branch, state }) => (state === 'live' ? branch : []));
}

/** The backups of a branch, the one that reaches furthest last: a lagging standby's can be older than earlier ones. */
export function backupsOf({ evidence }: HistoryBranch): ClusterBackup[] {
  const backups: ClusterBackup[] = [];
  const ends: bigint[] = [];
  for (const { backup, stopLsn } of evidence) {
    const { role, mayLag } = backup.cluster;
    const at = mayLag || role === 'stopped' ? ends.findLastIndex((lsn) => lsn <= stopLsn) + 1 : ends.length;
    backups.splice(at, 0, backup);
    ends.splice(at, 0, stopLsn);
  }
  return backups;
}

/** The one of the two that loses, or null if both were written to after they parted. */
async function contest(
  times: ArchivedTimes,
  lower: HistoryBranch,
  higher: HistoryBranch,
  timeUs: number,
): Promise<[HistoryBranch, BranchState] | null> {
  const [low, high] = [new Divergence(times, lower, higher), new Divergence(times, higher, lower)];
  const isForgotten = ({ branch }: Divergence): boolean =>
    times.history.timelines.forgotten.has(branch.lineage.timeline);
  if (timeUs === Infinity && !isForgotten(high) && !isSealedCopy(high, low) && (await low.isEmpty()))
    if (!(await streamsOn(low, high))) return [lower, 'replaced'];

  const [lowUs, highUs] = [await low.bornUs(), await high.bornUs()];
  const [old, young, partedUs] = lowUs > highUs && lowUs < Infinity ? [high, low, lowUs] : [low, high, highUs];
  const youngIsIdle: [HistoryBranch, BranchState] = [young.branch, 'idle'];
  if (partedUs > timeUs) return youngIsIdle;
  const wentOn = (await old.lastCommitUs()) > partedUs || (await streamsOn(old, young));
  const isWritten = await young.hasCommit();
  if (!isWritten && isForgotten(young)) return youngIsIdle;
  if (!wentOn && isForgotten(old)) return [old.branch, 'replaced'];

  const archivedUs = await old.lastArchivedUs();
  // A replacement can be made ready while the original still takes commits.
  if (Math.max(archivedUs, old.lastSeenUs) > timeUs && (await young.firstCommitUs()) > timeUs) return youngIsIdle;
  if (wentOn && isWritten && (await hasJoined(old, young, timeUs))) return [old.branch, 'replaced'];
  if ((wentOn && isWritten) || (await wereSplitBefore(old, young))) return null;
  const isCopy = isSealedCopy(young, old);
  const isAlive = wentOn || old.lastSeenUs > partedUs || archivedUs > partedUs + SHUTDOWN_US_MAX;
  if (!isWritten && (isAlive || isCopy) && old.branch.evidence.length > 0) return youngIsIdle;
  // Nobody has said that the copy replaces it, and it may have commits that no push has shown yet.
  const copy = young.evidence.at(-1);
  if (isCopy && (!copy?.backup.cluster.origin?.isAlone || old.lastSeenUs > copy.atUs)) return null;
  return [old.branch, isCopy ? 'replaced by a copy' : 'replaced'];
}

/**
 * Whether the old one has streamed a commit since the young one began, which has none. Against one that has, they do not
 * count: a primary can take a few more while it is being replaced, and those are never archived.
 */
async function streamsOn(old: Divergence, young: Divergence): Promise<boolean> {
  if (!old.mayHaveStreamed || (await young.hasCommit())) return false;
  const lastUs = await old.lastStreamedUs();
  return lastUs > 0 && lastUs > (await young.bornUs());
}

/** Whether the old primary has become a standby of the new one, by pg_rewind, and so given up its last commits. */
async function hasJoined(old: Divergence, young: Divergence, timeUs: number): Promise<boolean> {
  const { evidence, lineage } = old.branch;
  const primary = evidence.findLast((one) => one.isWriter && one.lineage.timeline === lineage.timeline);
  const standby = young.evidence.findLast((one) => !one.isWriter && primary && isSameDirectory(one, primary));
  if (!standby?.startedUs) return false;
  return (await old.lastCommitUs()) < Math.min(standby.startedUs, timeUs);
}

/** Whether they were both written to on earlier timelines. A rewind to an abandoned timeline is not that. */
async function wereSplitBefore(old: Divergence, young: Divergence): Promise<boolean> {
  const periodOf = async (divergence: Divergence, timeline: number): Promise<{ bornUs: number; lastUs: number }> => ({
    bornUs: await divergence.bornUs(timeline),
    lastUs: await divergence.lastCommitUs(timeline),
  });
  const earlier = (await young.timelines()).filter((timeline) => timeline !== young.branch.lineage.timeline);
  const own = (await Promise.all(earlier.map((one) => periodOf(young, one)))).filter(({ lastUs }) => lastUs > 0);
  const others = own.length > 0 ? await Promise.all((await old.timelines()).map((one) => periodOf(old, one))) : [];
  return own.some((a) => others.some((b) => Math.max(a.bornUs, b.bornUs) < Math.min(a.lastUs, b.lastUs)));
}

function isSealedCopy({ evidence }: Divergence, original: Divergence): boolean {
  const [own, other] = [evidence.at(-1)?.backup, original.branch.evidence.at(-1)?.backup];
  return Boolean(own?.cluster.origin?.isSealed && other && placeOf(own) !== placeOf(other));
}
