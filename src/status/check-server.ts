// Holds a cluster's own files against what the repositories would give back.
import type { DataDirectory } from '../postgres/data-directory.js';
import { formatLsn } from '../postgres/lsn.js';
import type { Replay } from '../recovery/plan.js';
import { checkArchiving, hasArchived, type StoredWal } from './check-archiving.js';
import { checkSeal, checkSubscriptions } from './check-seal.js';
import type { Finding } from './report.js';
import { ServerWal } from './server-wal.js';
import { firstCommitFrom } from './unsaved-commits.js';

interface Comparison {
  readonly findings: readonly Finding[];
  /** Null where the server shows no more than the repositories do. */
  readonly lossSeconds: number | null;
}

/** `replay` is what a plain restore would do, unless it would be refused. */
export async function checkServer(
  cluster: DataDirectory,
  stored: readonly StoredWal[],
  replay: Replay | null,
  nowMs: number,
  signal: AbortSignal,
): Promise<Comparison> {
  const server = await ServerWal.read(cluster);
  // A standby neither archives nor subscribes until it is promoted.
  const sealed = server.isStandby ? null : await checkSeal(cluster.dir, stored.some(hasArchived));
  const findings = sealed ? [sealed.finding] : await checkSubscriptions(cluster.dir);
  if (!sealed?.holdsArchiving) findings.push(...(await checkArchiving(server, stored, nowMs, signal)));
  if (!replay || server.isStandby) return { findings, lossSeconds: null };

  const { endLsn } = replay.end.record;
  const isOwnPast = server.lineage.includes({
    timeline: replay.endTimeline,
    stopLsn: formatLsn(replay.end.record.lsn),
  });
  const partedLsn = server.lineage.sharedUntil(replay.way.lineage) ?? endLsn;
  const first = await firstCommitFrom(server, isOwnPast ? endLsn : partedLsn);
  // A server that was replaced, and has stopped with nothing of its own, is only out of date.
  if (!isOwnPast && (server.isRunning || first !== 'none')) {
    findings.push({
      check: 'other-history',
      message: `this server is on timeline ${server.lineage.timeline}, which parted at ${formatLsn(partedLsn)} from timeline ${replay.timeline}, and a plain restore gives that one`,
      hint: 'if this server is the real one, take a backup of it now; if it is a copy, run status on the original',
    });
  }
  if (first === 'unknown' || (first === 'none' && !isOwnPast)) return { findings, lossSeconds: null };
  return { findings, lossSeconds: first === 'none' ? 0 : Math.max(0.001, Math.round(nowMs - first / 1000) / 1000) };
}
