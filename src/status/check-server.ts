// Holds a cluster's own files against what the repositories would give back.
import type { DataDirectory } from '../postgres/data-directory.js';
import { formatLsn } from '../postgres/lsn.js';
import { adoptCommandFor, readSeal } from '../postgres/seal.js';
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
  if (!replay || findings.some(({ check }) => check === 'wal-clash')) return { findings, lossSeconds: null };

  const { endLsn } = replay.end.record;
  const [own, planned] = [server.lineage, replay.way.lineage];
  // Two restores can take one number.
  const isNamesake = own.timeline === planned.timeline && planned.forkLsn > 0n && own.forkLsn !== planned.forkLsn;
  const isOwnPast =
    !isNamesake && own.includes({ timeline: replay.endTimeline, stopLsn: formatLsn(replay.end.record.lsn) });
  const partedLsn = own.sharedUntil(planned) ?? own.forkLsn;
  const parted = (hint: string): Finding => ({
    check: 'other-history',
    message: `this server is on timeline ${own.timeline}, which parted at ${formatLsn(partedLsn)} from timeline ${replay.timeline}, and a plain restore gives that one`,
    hint,
  });
  if (server.isStandby) {
    const isBehind = planned.includes({ timeline: own.timeline, stopLsn: formatLsn(cluster.control.minRecoveryLsn) });
    if (isNamesake || !(isOwnPast || isBehind)) findings.push(parted('do not fail over to this standby; rebuild it'));
    return { findings, lossSeconds: null };
  }
  const first = await firstCommitFrom(server, isOwnPast ? endLsn : partedLsn);
  // A server that was replaced, and has stopped with nothing of its own, is only out of date.
  if (!isOwnPast && (server.isRunning || first !== 'none')) {
    const adopting = (await readSeal(cluster.dir)) ? `run \`${adoptCommandFor(cluster.dir)}\` and ` : '';
    findings.push(
      parted(`if this server is the real one, ${adopting}take a backup; if it is a copy, check the original`),
    );
  }
  if (first === 'unknown' || (first === 'none' && !isOwnPast)) return { findings, lossSeconds: null };
  return { findings, lossSeconds: first === 'none' ? 0 : Math.max(0.001, Math.round(nowMs - first / 1000) / 1000) };
}
