// Answers the launcher in place of wal-push, through a spool like that of its helper (../wal-push/helper-spool.ts).
import { existsSync, mkdtempSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Job, runJob } from '../../job/job.js';
import { clusterModes } from '../../postgres/data-directory.js';
import { parseSegmentName } from '../../postgres/wal/segment.js';
import { removeOwnSpool, removeSpools, SPOOLS_PARENT } from '../../workers/spools.js';
import { HELPER_PREFIX } from '../wal-push/helper-spool.js';
import { openSpoolEnds } from '../wal-push/spool-ends.js';
import { describeDestination, SERVES_NOTE, STREAM_SPOOL_PREFIX } from '../wal-push/stream-spool.js';
import { essentialOf, type Lane } from './lane.js';
import type { Reception } from './reception.js';

const CHECK_INTERVAL_MS = 1000;
const POLL_INTERVAL_MS = 10;
/** Less than the launcher waits. */
const WAIT_MS_MAX = 15_000;
/** Beyond this, wal-push does better: it archives several at once. */
const BACKLOG_SEGMENTS_MAX = 2n;

/** Until `signal` aborts. It never rejects, since without it archive_command only takes longer. */
export async function keepDesk(reception: Reception, lanes: readonly Lane[], signal: AbortSignal): Promise<void> {
  for (let waitMs = POLL_INTERVAL_MS; !signal.aborted; waitMs = Math.min(4 * waitMs, CHECK_INTERVAL_MS)) {
    if (lanes.every(({ identity }) => identity))
      await runJob({ signal }, (job) => answerLauncher(job, reception, lanes)).catch(() => {});
    await sleep(waitMs, undefined, { signal }).catch(() => {});
  }
}

async function answerLauncher(job: Job, reception: Reception, lanes: readonly Lane[]): Promise<void> {
  const { dir } = reception.cluster;
  // What another user made, root say, would be in the server's way.
  if (statSync(dir).uid !== process.getuid?.()) return;
  for (const prefix of [HELPER_PREFIX, STREAM_SPOOL_PREFIX]) await removeSpools(prefix, dir);
  const spool = mkdtempSync(join(dir, SPOOLS_PARENT, STREAM_SPOOL_PREFIX));
  job.defer(() => removeOwnSpool(spool));
  const { requests, replies } = await openSpoolEnds(spool, dir);
  for (const end of [requests, replies]) job.defer(() => end.destroy());
  const note = describeDestination(reception.source, lanes);
  writeFileSync(join(spool, SERVES_NOTE), note, { mode: clusterModes(dir).file });
  job.every(CHECK_INTERVAL_MS, () => {
    if (!existsSync(spool) || describeDestination(reception.source, lanes) !== note) throw new Error('it is outdated');
  });
  for await (const request of createInterface({ input: requests, signal: job.signal })) {
    const isArchived = await waitFor(request.slice(request.indexOf(' ') + 1), reception, lanes, job.signal);
    replies.write(isArchived ? `${request}\n` : `${request} declined\n`);
  }
}

async function waitFor(
  name: string,
  reception: Reception,
  all: readonly Lane[],
  signal: AbortSignal,
): Promise<boolean> {
  const { walSegmentSize } = reception.cluster.control;
  const segment = parseSegmentName(name, walSegmentSize);
  const { lanes, needsAll } = essentialOf(all);
  for (const untilMs = performance.now() + WAIT_MS_MAX; performance.now() < untilMs; ) {
    const verdicts = lanes.map((lane) => lane.hasArchived(reception, name));
    if (verdicts.includes(!needsAll)) return !needsAll;
    if (!verdicts.includes(null)) return needsAll;
    const { timeline, startLsn } = reception.segment;
    if (segment?.timeline !== timeline || startLsn - segment.startLsn > BACKLOG_SEGMENTS_MAX * BigInt(walSegmentSize))
      return false;
    await sleep(POLL_INTERVAL_MS, undefined, { signal });
  }
  return false;
}
