import { basename } from 'node:path';
import pLimit from 'p-limit';
import { freeBytes } from '../io/raw-bytes.js';
import type { Pacer } from '../pipeline/pacer.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { formatLsn, parseLsn } from '../postgres/lsn.js';
import { summarizeSegment } from '../postgres/wal-scan.js';
import { isHistoryName, parseSegmentName, timelineOf } from '../postgres/wal-segment.js';
import { DamageError } from '../repository/damage.js';
import type { ClusterHistory } from '../wal/cluster-history.js';
import type { Gap, NamedSegment } from '../wal/gaps.js';
import { formatMoment } from '../wal/moments.js';
import { recoverableStretches, type Stretch } from '../wal/recoverable.js';
import type { WalReader } from '../wal/segment-findings.js';
import type { ArchivedFile } from '../wal/wal-archive.js';
import type { LostTime, Problems } from './problems.js';

/** Each holds a whole segment in memory. */
const READ_BYTES_AT_ONCE = 64 * 1024 * 1024;
const READS_AT_ONCE = 4;
/** For each backup. The first is enough to ruin it. */
const MISSING_NAMED_MAX = 1000;

/** Reads `files` through, and returns the damage found in each, by name. Without `segmentBytes`, one at a time. */
export async function readWalFiles(
  archive: WalReader,
  files: readonly Pick<ArchivedFile, 'name' | 'bytes'>[],
  admit: Pacer['admit'],
  segmentBytes = READ_BYTES_AT_ONCE,
  onContent: (name: string, content: Buffer) => void = () => {},
): Promise<Map<string, DamageError>> {
  const damage = new Map<string, DamageError>();
  await pLimit(segmentBytes * READS_AT_ONCE > READ_BYTES_AT_ONCE ? 1 : READS_AT_ONCE).map(
    files,
    async ({ name, bytes }) => {
      await admit(bytes);
      try {
        const content = await archive.read(name);
        if (!content) return;
        onContent(name, content);
        freeBytes(content);
      } catch (error) {
        if (!(error instanceof DamageError)) throw error;
        damage.set(name, error);
      }
    },
  );
  return damage;
}

/**
 * Checks a cluster's whole archive, or just the WAL that its listed backups need. Each fault goes to `problems` with the
 * backups that it ruins and the times that it puts out of reach. Returns how many files there were to check.
 */
export async function verifyWal(
  history: ClusterHistory,
  options: {
    readonly quick: boolean;
    readonly isWhole: boolean;
    readonly sparesMemory?: boolean;
    readonly admit: Pacer['admit'];
  },
  problems: Problems,
): Promise<number> {
  const { source, timelines, backups } = history;
  const { findings } = timelines;
  const clusters = backups.map(({ cluster }) => cluster);
  // By position rather than by name, since a manifest can claim a million segments.
  const needing = (name: string): string[] => backups.filter(({ cluster }) => needs(cluster, name)).map(({ id }) => id);
  const files = timelines.files.filter(({ name }) => options.isWhole || needing(name).length > 0);

  await findings.examine(files.map(({ name }) => name));
  if (!options.quick) {
    const segmentBytes = options.sparesMemory ? undefined : clusters[0]?.walSegmentSize;
    const onContent = (name: string, content: Buffer): void => noteSeam(history, name, content);
    for (const [name, damage] of await readWalFiles(findings.archive, files, options.admit, segmentBytes, onContent))
      findings.note(name, { damage });
  }
  const faults = new Map<string, DamageError>();
  for (const { name } of files) {
    const { damage } = findings.of(name);
    if (damage) faults.set(name, damage);
  }
  for (const damage of options.isWhole ? timelines.damagedHistories : []) faults.set(basename(damage.object), damage);
  for (const name of options.isWhole
    ? clusters.flatMap(({ timeline }) => timelines.historiesMissingAbove(timeline))
    : [])
    faults.set(name, new DamageError(findings.archive.objectOf(name), 'it is missing'));
  const places = new Map<string, NamedSegment>();
  const ruinous = clusters.flatMap((cluster) => timelines.missingFor(cluster).slice(0, MISSING_NAMED_MAX));
  for (const gap of [...(options.isWhole ? gapsOf(history) : []), ...ruinous]) {
    if (!faults.has(gap.first.name)) faults.set(gap.first.name, timelines.damageAt(gap));
    places.set(gap.first.name, gap.first);
  }

  const stretches = faults.size > 0 ? await recoverableStretches(timelines, clusters) : [];
  for (const [name, error] of faults) {
    const place = places.get(name);
    const times = place ? lostTimes(history, stretches, place) : timesWithoutHistory(clusters, name);
    problems.addWal(
      error,
      needing(name),
      times.map((time) => ({ source, ...time })),
    );
  }
  return files.length;
}

/** WAL from before the first backup leads nowhere, so a gap in it loses nothing. One that prune or pg_resetwal made is meant. */
function gapsOf({ timelines, backups }: ClusterHistory): Gap[] {
  const isGivenUp = (timeline: number): boolean =>
    timelines.forgotten.has(timeline) &&
    !timelines.files.some(({ name }) => !isHistoryName(name) && timelineOf(name) === timeline);
  return timelines.numbers([]).flatMap((timeline) => {
    if (isGivenUp(timeline)) return [];
    const lineage = timelines.lineage(timeline);
    const leading = backups.filter(({ cluster }) => lineage.includes(cluster) && !timelines.trimmed.has(cluster));
    const firstOfEachSize = new Map(leading.toReversed().map(({ cluster }) => [cluster.walSegmentSize, cluster]));
    return [...firstOfEachSize.values()]
      .flatMap((cluster) => timelines.gapsAfter(cluster, lineage))
      .filter(({ cause }) => cause !== 'resized');
  });
}

/** For a segment that was stored without one. */
function noteSeam({ timelines: { findings }, backups }: ClusterHistory, name: string, content: Buffer): void {
  const segment = !findings.of(name).seam && parseSegmentName(name, content.length);
  if (!segment) return;
  const where = { version: backups[0]?.cluster.version ?? 0, startLsn: segment.startLsn };
  const { seam, lastRecordLsn } = summarizeSegment(content, where);
  findings.note(name, { seam, lastRecordLsn });
}

function needs({ timeline, startLsn, archivedUntilLsn, walSegmentSize }: ClusterInfo, name: string): boolean {
  const segment = archivedUntilLsn !== null && parseSegmentName(name, walSegmentSize);
  if (!segment || segment.timeline !== timeline) return false;
  return (
    segment.startLsn + BigInt(walSegmentSize) > parseLsn(startLsn) && segment.startLsn < parseLsn(archivedUntilLsn)
  );
}

/** Without its history file, a timeline can be reached only from its own backups. */
function timesWithoutHistory(clusters: readonly ClusterInfo[], name: string): Omit<LostTime, 'source'>[] {
  if (!isHistoryName(name)) return [];
  const timeline = Number.parseInt(name, 16);
  const earlier = clusters.find((cluster) => cluster.timeline < timeline);
  const own = clusters.find((cluster) => cluster.timeline === timeline);
  return earlier ? [{ timeline, from: earlier.stopTime, to: own?.stopTime ?? null }] : [];
}

/** On each timeline that passes through `segment`: from the end of what can be recovered before it to the start of what can after. */
function lostTimes(
  { timelines, backups }: ClusterHistory,
  stretches: readonly Stretch[],
  segment: NamedSegment,
): Omit<LostTime, 'source'>[] {
  const endLsn = segment.startLsn + BigInt(backups[0]?.cluster.walSegmentSize ?? 0);
  return timelines.numbers([]).flatMap((timeline) => {
    const lineage = timelines.lineage(timeline);
    if (lineage.timelineOfSegment(endLsn) !== segment.timeline) return [];
    const ruined = backups.find(({ cluster }) => lineage.includes(cluster) && parseLsn(cluster.startLsn) < endLsn);
    const before = stretches.findLast(
      (stretch) =>
        lineage.includes({ timeline: stretch.timeline, stopLsn: formatLsn(stretch.fromLsn) }) &&
        stretch.fromLsn < endLsn,
    );
    const after = stretches.find((stretch) => stretch.timeline === timeline && stretch.fromLsn >= endLsn);
    const from = before ? formatMoment(before.toUs) : ruined?.cluster.stopTime;
    return from === undefined ? [] : [{ timeline, from, to: after ? formatMoment(after.fromUs) : null }];
  });
}
