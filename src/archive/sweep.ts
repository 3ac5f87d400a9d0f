// Examining more segments than memory could hold the findings of.
import { batchesOf } from '../common/iterate.js';
import { joins } from '../postgres/wal/seam.js';
import { parseSegmentName } from '../postgres/wal/segment.js';
import type { ArchivedFile } from './folder.js';
import type { SegmentFinding } from './segment-findings.js';
import type { Timelines } from './timelines.js';

const BATCH_FILES = 2048;

/** Examines `files`, which are in order, and remembers only what can end a route. `look` sees each batch before that. */
export async function sweep(
  timelines: Timelines,
  files: Iterable<ArchivedFile>,
  look?: (batch: readonly ArchivedFile[]) => Promise<void>,
): Promise<number> {
  let [count, undecided]: [number, string[]] = [0, []];
  for (const batch of batchesOf(files, BATCH_FILES)) {
    const names = batch.map(({ name }) => name);
    await timelines.findings.examine(names);
    await look?.(batch);
    forgetOrdinary(timelines, [...undecided, ...names]);
    [count, undecided] = [count + batch.length, names.slice(-1)];
  }
  return count;
}

/** Forgets those of these examined files, which are in order, that are whole and join the segments on both sides. */
export function forgetOrdinary(timelines: Timelines, names: readonly string[]): void {
  const { findings } = timelines;
  const forkLsns = timelines.numbers([]).map((timeline) => timelines.lineage(timeline).forkLsn);
  const segments = names.flatMap((name) => {
    const finding = findings.of(name);
    const startLsn = parseSegmentName(name, finding.bytes || 1)?.startLsn;
    return startLsn === undefined ? [] : { name, finding, startLsn, size: BigInt(finding.bytes ?? 0) };
  });
  const isJoined = segments.map((segment, i) => {
    const next = segments[i + 1];
    const isNext = next?.startLsn === segment.startLsn + segment.size && next.name.startsWith(segment.name.slice(0, 8));
    return isNext && leadsTo(segment.finding, next.finding);
  });
  for (const [i, { name, startLsn, size }] of segments.entries()) {
    // There a segment has a neighbour on another timeline too.
    const isAtFork = forkLsns.some((lsn) => lsn > 0n && lsn >= startLsn - size && lsn <= startLsn + 2n * size);
    if (isJoined[i - 1] && isJoined[i] && !isAtFork) findings.forget(name);
  }
}

function leadsTo(before: SegmentFinding, after: SegmentFinding): boolean {
  const isPlain = ({ damage, minimalLsn, seam }: SegmentFinding): boolean =>
    !damage && !minimalLsn && (seam?.end ?? 'whole') === 'whole';
  const isSeamless = !before.seam || !after.seam || joins(before.seam, after.seam);
  return isPlain(before) && isPlain(after) && before.bytes === after.bytes && isSeamless;
}
