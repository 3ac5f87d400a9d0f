import { basename } from 'node:path';
import pLimit from 'p-limit';
import { freeBytes } from '../io/raw-bytes.js';
import type { Pacer } from '../pipeline/pacer.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { formatLsn, parseLsn } from '../postgres/lsn.js';
import { historyName } from '../postgres/timeline-history.js';
import { isHistoryName, parseSegmentName } from '../postgres/wal-segment.js';
import { DamageError } from '../repository/damage.js';
import type { ClusterHistory } from '../wal/cluster-history.js';
import { formatMoment } from '../wal/moments.js';
import { recoverableStretches, type Stretch } from '../wal/recoverable.js';
import { describeGap, type NamedSegment, type WalReader } from '../wal/timelines.js';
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
): Promise<Map<string, DamageError>> {
  const damage = new Map<string, DamageError>();
  await pLimit(segmentBytes * READS_AT_ONCE > READ_BYTES_AT_ONCE ? 1 : READS_AT_ONCE).map(
    files,
    async ({ name, bytes }) => {
      await admit(bytes);
      try {
        const content = await archive.read(name);
        if (content) freeBytes(content);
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
  const { archive } = timelines;
  const clusters = backups.map(({ cluster }) => cluster);
  // By position rather than by name, since a manifest can claim a million segments.
  const needing = (name: string): string[] => backups.filter(({ cluster }) => needs(cluster, name)).map(({ id }) => id);
  const files = timelines.files.filter(({ name }) => options.isWhole || needing(name).length > 0);

  const faults = options.quick
    ? new Map<string, DamageError>()
    : await readWalFiles(archive, files, options.admit, options.sparesMemory ? undefined : clusters[0]?.walSegmentSize);
  for (const damage of options.isWhole ? timelines.damagedHistories : []) faults.set(basename(damage.object), damage);
  const places = new Map<string, NamedSegment>();
  const lack = (segment: NamedSegment, why: string): void => {
    if (!faults.has(segment.name)) faults.set(segment.name, new DamageError(archive.objectOf(segment.name), why));
    places.set(segment.name, segment);
  };
  for (const timeline of options.isWhole ? timelines.numbers([]) : []) {
    const lineage = timelines.lineage(timeline);
    for (const segment of timelines.segmentsOf(lineage))
      if (faults.has(segment.name)) places.set(segment.name, segment);
    // WAL from before the first backup leads nowhere, so a hole in it loses nothing. One that prune made is meant.
    const first = clusters.find((cluster) => lineage.includes(cluster) && !timelines.trimmed.has(cluster));
    for (const gap of first ? timelines.holes(lineage, parseLsn(first.stopLsn)) : [])
      lack(gap.first, `it is missing: the archive lacks ${describeGap(gap)}`);
    const name = historyName(timeline);
    if (
      timeline > 1 &&
      !timelines.files.some((file) => file.name === name) &&
      clusters.some((cluster) => cluster.timeline < timeline)
    ) {
      faults.set(name, new DamageError(archive.objectOf(name), 'it is missing'));
    }
  }
  for (const { cluster } of backups)
    for (const segment of timelines.missingFor(cluster).slice(0, MISSING_NAMED_MAX)) lack(segment, 'it is missing');

  timelines.forget(new Set(faults.keys()));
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
