// What a restored directory needs in pg_wal, beyond what the backup carries.
import { BackupError } from '../../../common/errors.js';
import { CONTROL_FILE_PATH, inArchiveRecovery } from '../../../postgres/control-file.js';
import { statusPathOf } from '../../../postgres/wal/archive-status.js';
import { parseLsn } from '../../../postgres/wal/lsn.js';
import { parseSegmentName, segmentName } from '../../../postgres/wal/segment.js';
import { branchAfter } from '../../../postgres/wal/timeline-branch.js';
import { formatHistory, historyName } from '../../../postgres/wal/timeline-history.js';
import type { Replay } from '../../../recovery/plan.js';
import { contentOf, followedTimeline, isFetched, plannedSegments } from '../../../recovery/planned-wal.js';
import { editsWithin, redirect } from '../../../server/tablespace-redirect.js';
import type { RecoverySetup } from './setup.js';

const EMPTY = Buffer.alloc(0);
/** Each costs an empty file while recovery lasts. */
const TIMELINES_SKIPPED_MAX = 100_000;

/** A file by its path in the directory. With no content, it is to be removed. */
export interface RecoveryFile {
  readonly path: string;
  readonly content: Buffer | null;
}

/** What the method of recovery needs, in the order in which it is to be written. */
export async function* recoveryFiles(setup: RecoverySetup, keepsArchiving: boolean): AsyncGenerator<RecoveryFile> {
  if (setup.method.kind === 'new timeline') yield* filesForNewTimeline(setup.replay, keepsArchiving);
  else if (setup.method.kind !== 'as it is') yield* filesForReplay(setup);
}

/** For a server that is to replay the plan. */
async function* filesForReplay({ replay, method, edits, report }: RecoverySetup): AsyncGenerator<RecoveryFile> {
  const { timelines, walPath, backup, end } = replay;
  const isStandby = report.standby;
  // With the backup's archived WAL in place the directory is a whole backup, as pg_verifybackup expects.
  const withOwnWal = method.kind === 'server';
  const { walSegmentSize } = backup.cluster;
  for (const { name } of withOwnWal ? timelines.neededBy(backup.cluster) : [])
    yield* archived(name, await timelines.findings.content(name));
  for (const name of walPath.carried.names) {
    const segment = parseSegmentName(name, walSegmentSize);
    if (!segment) continue;
    if (!isStandby && !replay.hasRecords && segment.startLsn >= end.record.endLsn)
      yield { path: `pg_wal/${name}`, content: null };
    // What is unfinished must never be archived as a segment, and what the archive has would only clash.
    const isUnfinished = !isStandby && segment.startLsn + BigInt(walSegmentSize) > end.record.endLsn;
    if (isUnfinished || timelines.has(name)) yield* markedDone(name);
  }
  for (const segment of plannedSegments(replay, isStandby)) {
    const { name, stored, cutLsn } = segment;
    const isEdited = editsWithin(edits, stored.startLsn, walSegmentSize).length > 0;
    const isAsCarried = stored.isCarried && !stored.standIn && cutLsn === null && !isEdited;
    if (isFetched(segment) || isAsCarried) continue;
    yield { path: `pg_wal/${name}`, content: redirect(await contentOf(replay, segment), stored.startLsn, edits) };
    if (!stored.isCarried || name !== stored.name) yield* markedDone(name);
  }
  if (withOwnWal) yield* forkSegments(replay, isStandby);
  yield* historyFiles(replay, followedTimeline(replay, isStandby));
  if (!isStandby) yield* reservations(replay);
  else if (walPath.carried.control.state === 'in production') {
    // Patroni before 4.0.9 takes that state for a crashed primary's, and its crash recovery forks the standby's WAL.
    const { startLsn, timeline } = backup.cluster;
    yield {
      path: CONTROL_FILE_PATH,
      content: inArchiveRecovery(walPath.carried.control, parseLsn(startLsn), timeline),
    };
  }
  yield { path: isStandby ? 'standby.signal' : 'recovery.signal', content: EMPTY };
}

/** For a cleanly stopped cluster, which is put on a new timeline as it is. */
async function* filesForNewTimeline(replay: Replay, keepsArchiving: boolean): AsyncGenerator<RecoveryFile> {
  const { walPath, end, endTimeline, highestTimeline, backup } = replay;
  const { walSegmentSize } = backup.cluster;
  const timeline = highestTimeline + 1;
  const walked = await walPath.walked(end.index);
  const { control, segments } = branchAfter(walPath.carried.control, end.record, walked, timeline);
  for (const name of walPath.carried.names) {
    const startLsn = parseSegmentName(name, walSegmentSize)?.startLsn;
    if (startLsn === undefined) continue;
    // The WAL summarizer would start from the oldest, and the new timeline has all that the server needs.
    const isUnfinished = startLsn + BigInt(walSegmentSize) > end.record.endLsn;
    if (isUnfinished || replay.timelines.has(name)) {
      yield { path: `pg_wal/${name}`, content: null };
      for (const status of ['ready', 'done'] as const) yield { path: statusPathOf(name, status), content: null };
    }
  }
  for (const { startLsn, content } of segments)
    yield { path: `pg_wal/${segmentName({ timeline, startLsn }, walSegmentSize)}`, content };
  yield* historyFiles(replay, endTimeline);
  const ancestors = [...walPath.lineage.ancestorsOf(endTimeline), { timeline: endTimeline, endLsn: end.record.endLsn }];
  yield {
    path: `pg_wal/${historyName(timeline)}`,
    content: Buffer.from(formatHistory(ancestors, 'reached consistency')),
  };
  if (keepsArchiving) yield { path: statusPathOf(historyName(timeline), 'ready'), content: EMPTY };
  yield { path: CONTROL_FILE_PATH, content: control };
}

/** Replay reads a segment with a fork in it under the new timeline's name, but the WAL summarizer under the parent's. */
async function* forkSegments(replay: Replay, isStandby: boolean): AsyncGenerator<RecoveryFile> {
  const { walPath, backup } = replay;
  const { walSegmentSize } = backup.cluster;
  const planned = plannedSegments(replay, isStandby);
  for (const { timeline, endLsn } of walPath.lineage.ancestorsOf(followedTimeline(replay, isStandby))) {
    const startLsn = endLsn - (endLsn % BigInt(walSegmentSize));
    const name = segmentName({ timeline, startLsn }, walSegmentSize);
    const segment = planned.find(({ stored }) => stored.startLsn === startLsn);
    if (!segment || segment.name <= name || startLsn === endLsn || walPath.carried.names.includes(name)) continue;
    if (timeline >= backup.cluster.timeline)
      yield* archived(name, await contentOf(replay, { ...segment, cutLsn: endLsn }));
  }
}

/** That of the timeline to follow, unless the backup carries it. */
async function* historyFiles(
  { timelines, walPath, isForeign }: Replay,
  timeline: number,
): AsyncGenerator<RecoveryFile> {
  const name = historyName(timeline);
  const ancestors = walPath.lineage.ancestorsOf(timeline);
  if (ancestors.length === 0) return;
  if (timelines.has(name) && !isForeign) yield* archived(name, await timelines.findings.content(name));
  else if (!walPath.carried.names.includes(name))
    yield { path: `pg_wal/${name}`, content: Buffer.from(formatHistory(ancestors)) };
}

/** The server takes the first number after its target's for which it finds no history file, however empty. */
function* reservations({ walPath, endTimeline, highestTimeline }: Replay): Generator<RecoveryFile> {
  if (highestTimeline - endTimeline > TIMELINES_SKIPPED_MAX) {
    throw new BackupError(
      'LIMIT_EXCEEDED',
      `the repository knows timeline ${highestTimeline}, which is more than ${TIMELINES_SKIPPED_MAX} after timeline ${endTimeline}`,
      { hint: 'find out who stored that timeline, and move it out of the repository' },
    );
  }
  for (let timeline = endTimeline + 1; timeline <= highestTimeline; timeline++)
    if (!walPath.carried.names.includes(historyName(timeline)))
      yield { path: `pg_wal/${historyName(timeline)}`, content: EMPTY };
}

function* archived(name: string, content: Buffer): Generator<RecoveryFile> {
  yield { path: `pg_wal/${name}`, content };
  yield* markedDone(name);
}

function* markedDone(name: string): Generator<RecoveryFile> {
  yield { path: statusPathOf(name, 'ready'), content: null };
  yield { path: statusPathOf(name, 'done'), content: EMPTY };
}
