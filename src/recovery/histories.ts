// Which of a source's histories are still in use. `restore` and `prune` both go by this.
import type { ClusterBackup, ClusterHistory } from '../wal/cluster-history.js';
import { ArchivedTimes } from './archived-times.js';
import type { Line } from './lines.js';
import { Side } from './side.js';
import { placeOf } from './sighting.js';

/** How long after its replacement began a server may take to shut down. */
const SHUTDOWN_US_MAX = 60_000_000;

/**
 * - `live`: nothing has replaced it. Two such are a split.
 * - `replaced`: another began after its last commit, as in a failover or a rewind.
 * - `replaced by a copy`: the same, but the other is a sealed copy elsewhere, and this one may only be down for a while.
 * - `idle`: it branched off, and has no commit while the other is alive; or it was given up with `forget`.
 */
export type Standing = 'live' | 'replaced' | 'replaced by a copy' | 'idle';

export interface History {
  readonly line: Line;
  readonly standing: Standing;
}

/** In the order of `lines`, which is lower timelines first. With `timeUs`, as things stood for that moment. */
export async function judgeHistories(
  history: ClusterHistory,
  lines: readonly Line[],
  timeUs = Infinity,
): Promise<History[]> {
  const times = new ArchivedTimes(history);
  const setAside = new Map<Line, Standing>();
  for (;;) {
    const standings = new Map(setAside);
    const live: Line[] = [];
    let upset: [Line, Standing] | undefined;
    for (const line of lines.filter((one) => !setAside.has(one)).reverse()) {
      for (const higher of live) {
        const loss = await contest(times, line, higher, timeUs);
        if (loss?.[0] === higher) upset = loss;
        else if (loss) standings.set(...loss);
        if (loss) break;
      }
      if (upset) break;
      if (!standings.has(line)) live.push(line);
    }
    if (!upset) return lines.map((line) => ({ line, standing: standings.get(line) ?? 'live' }));
    // Those that lost to it may not lose to the rest.
    setAside.set(...upset);
  }
}

export function liveLines(histories: readonly History[]): Line[] {
  return histories.flatMap(({ line, standing }) => (standing === 'live' ? line : []));
}

/** The backups of a line, the one that reaches furthest last: a lagging standby's can be older than earlier ones. */
export function backupsOf({ sightings }: Line): ClusterBackup[] {
  const backups: ClusterBackup[] = [];
  const ends: bigint[] = [];
  for (const { backup, stopLsn } of sightings) {
    const { role, mayLag } = backup.cluster;
    const at = mayLag || role === 'stopped' ? ends.findLastIndex((lsn) => lsn <= stopLsn) + 1 : ends.length;
    backups.splice(at, 0, backup);
    ends.splice(at, 0, stopLsn);
  }
  return backups;
}

/** The one of the two that gives way, or null if both were written to after they parted. */
async function contest(
  times: ArchivedTimes,
  lower: Line,
  higher: Line,
  timeUs: number,
): Promise<[Line, Standing] | null> {
  const [low, high] = [new Side(times, lower, higher), new Side(times, higher, lower)];
  const isForgotten = ({ line }: Side): boolean => times.history.timelines.forgotten.has(line.lineage.timeline);
  if (low.isEmpty && timeUs === Infinity && !isForgotten(high) && !isSealedCopy(high, low)) return [lower, 'replaced'];

  const [lowUs, highUs] = [await low.bornUs(), await high.bornUs()];
  const [old, young, partedUs] = lowUs > highUs && lowUs < Infinity ? [high, low, lowUs] : [low, high, highUs];
  const givesWay: [Line, Standing] = [young.line, 'idle'];
  if (partedUs > timeUs) return givesWay;
  const wentOn = (await old.lastCommitUs()) > partedUs;
  const isWritten = (await young.lastCommitUs()) > 0;
  if (!isWritten && isForgotten(young)) return givesWay;
  if (!wentOn && isForgotten(old)) return [old.line, 'replaced'];

  const archivedUs = await old.lastArchivedUs();
  // A replacement can be made ready while the original still takes commits.
  if (Math.max(archivedUs, old.lastSeenUs) > timeUs && (await young.firstCommitUs()) > timeUs) return givesWay;
  if ((wentOn && isWritten) || (await wereSplitBefore(old, young))) return null;
  const isCopy = isSealedCopy(young, old);
  const isAlive = wentOn || old.lastSeenUs > partedUs || archivedUs > partedUs + SHUTDOWN_US_MAX;
  if (!isWritten && (isAlive || isCopy) && old.line.sightings.length > 0) return givesWay;
  // Nobody has said that the copy replaces it, and it may have commits that no push has shown yet.
  const copy = young.sightings.at(-1);
  if (isCopy && (!copy?.backup.cluster.origin?.isAlone || old.lastSeenUs > copy.atUs)) return null;
  return [old.line, isCopy ? 'replaced by a copy' : 'replaced'];
}

/** Whether they were both written to on earlier timelines. A rewind to an abandoned timeline is not that. */
async function wereSplitBefore(old: Side, young: Side): Promise<boolean> {
  const stintsOf = (side: Side, timelines: readonly number[]): Promise<{ bornUs: number; lastUs: number }[]> =>
    Promise.all(
      timelines.map(async (one) => ({ bornUs: await side.bornUs(one), lastUs: await side.lastCommitUs(one) })),
    );
  const earlier = young.timelines.filter((timeline) => timeline !== young.line.lineage.timeline);
  const own = (await stintsOf(young, earlier)).filter(({ lastUs }) => lastUs > 0);
  const others = own.length > 0 ? await stintsOf(old, old.timelines) : [];
  return own.some((a) => others.some((b) => Math.max(a.bornUs, b.bornUs) < Math.min(a.lastUs, b.lastUs)));
}

function isSealedCopy({ sightings }: Side, original: Side): boolean {
  const [own, other] = [sightings.at(-1)?.backup, original.line.sightings.at(-1)?.backup];
  return Boolean(own?.cluster.origin?.isSealed && other && placeOf(own) !== placeOf(other));
}
