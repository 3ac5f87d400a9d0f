import { basename } from 'node:path';
import pLimit from 'p-limit';
import { listArchives, WalArchive } from '../../archive/archive.js';
import type { ClusterHistory } from '../../archive/cluster-history.js';
import type { ArchivedFile } from '../../archive/folder.js';
import type { Gap, NamedSegment } from '../../archive/gaps.js';
import { type RecoverableRange, recoverableRanges } from '../../archive/recoverable.js';
import type { WalReader } from '../../archive/segment-findings.js';
import { sweep } from '../../archive/sweep.js';
import { formatTimestamp } from '../../common/time.js';
import { freeBytes } from '../../io/raw-bytes.js';
import type { Pacer } from '../../job/pacer.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { digestSegment } from '../../postgres/wal/digest.js';
import { formatLsn, parseLsn } from '../../postgres/wal/lsn.js';
import { isHistoryName, parseSegmentName } from '../../postgres/wal/segment.js';
import { DamageError, onlyDamage } from '../../repository/format/damage.js';
import type { Repository } from '../../repository/repository.js';
import type { LostTime, Problems } from './problems.js';

/** Each holds a whole segment in memory. */
const READ_BYTES_AT_ONCE = 64 * 1024 * 1024;
const READS_AT_ONCE = 4;
/** For each backup. The first is enough to ruin it. */
const MISSING_NAMED_MAX = 1000;

interface WalCheck {
  readonly quick: boolean;
  readonly isWhole: boolean;
  readonly sparesMemory: boolean;
  readonly admit: Pacer['admit'];
}

/**
 * Checks a cluster's whole archive, or just the WAL that its listed backups need. Each fault goes to `problems` with the
 * backups that it ruins and the times that it puts out of reach. Returns how many files there were to check.
 */
export async function verifyWal(history: ClusterHistory, options: WalCheck, problems: Problems): Promise<number> {
  const { timelines, backups } = history;
  const { findings, listing } = timelines;
  const clusters = backups.map(({ cluster }) => cluster);
  // By position rather than by name, since a manifest can claim a million segments.
  const needing = (name: string): string[] => backups.filter(({ cluster }) => needs(cluster, name)).map(({ id }) => id);
  const needed = (): string[] => clusters.flatMap((cluster) => timelines.neededBy(cluster).map(({ name }) => name));
  const files = options.isWhole
    ? listing.files()
    : [...new Set(needed())].sort().flatMap((name) => listing.file(name) ?? []);
  const readThrough = async (batch: readonly ArchivedFile[]): Promise<void> => {
    const segmentBytes = options.sparesMemory ? undefined : clusters[0]?.walSegmentSize;
    const onContent = (name: string, content: Buffer): void => noteSeam(history, name, content);
    for (const [name, damage] of await readWalFiles(findings.archive, batch, options.admit, segmentBytes, onContent))
      findings.note(name, { damage });
  };
  const count = await sweep(timelines, files, options.quick ? undefined : readThrough);

  const faults = new Map([...findings.damage()].filter(([name]) => options.isWhole || needing(name).length > 0));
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

  const ranges = faults.size > 0 ? await recoverableRanges(timelines, clusters) : [];
  for (const [name, error] of faults) {
    const place = places.get(name);
    const times = place ? lostTimes(history, ranges, place) : timesWithoutHistory(history, name);
    problems.set(error, needing(name), times);
  }
  return count;
}

/** WAL of clusters that have no backup yet. */
export async function verifyOtherArchives(
  repository: Repository,
  done: readonly string[],
  { quick, admit }: WalCheck,
  problems: Problems,
): Promise<number> {
  let count = 0;
  for (const { source, version, listing } of await listArchives(repository, done)) {
    for (const folder of listing.folders()) {
      const files = folder.files();
      count += files.length;
      const suspects = files.filter(({ bytes }) => !quick || bytes === 0);
      for (const error of (await readWalFiles(new WalArchive(repository, source, version), suspects, admit)).values())
        problems.set(error);
    }
  }
  return count;
}

/** Reads `files` through, and returns the damage found in each, by name. Without `segmentBytes`, one at a time. */
async function readWalFiles(
  archive: WalReader,
  files: readonly Pick<ArchivedFile, 'name' | 'bytes'>[],
  admit: Pacer['admit'],
  segmentBytes = READ_BYTES_AT_ONCE,
  onContent: (name: string, content: Buffer) => void = () => {},
): Promise<Map<string, DamageError>> {
  const damage = new Map<string, DamageError>();
  const readsAtOnce = segmentBytes * READS_AT_ONCE > READ_BYTES_AT_ONCE ? 1 : READS_AT_ONCE;
  await pLimit(readsAtOnce).map(files, async ({ name, bytes }) => {
    await admit(bytes);
    try {
      const content = await archive.read(name);
      if (!content) return;
      onContent(name, content);
      freeBytes(content);
    } catch (error) {
      damage.set(name, onlyDamage(error));
    }
  });
  return damage;
}

/** WAL from before the first backup leads nowhere, so a gap in it loses nothing. One that prune or pg_resetwal made is meant. */
function gapsOf({ timelines, backups }: ClusterHistory): Gap[] {
  const isGivenUp = (timeline: number): boolean =>
    timelines.forgotten.has(timeline) && !timelines.listing.timelines.has(timeline);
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
  const { seam, lastRecordLsn } = digestSegment(content, where);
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
function timesWithoutHistory({ source, backups }: ClusterHistory, name: string): LostTime[] {
  if (!isHistoryName(name)) return [];
  const timeline = Number.parseInt(name, 16);
  const earlier = backups.find(({ cluster }) => cluster.timeline < timeline)?.cluster;
  const own = backups.find(({ cluster }) => cluster.timeline === timeline)?.cluster;
  return earlier ? [{ source, timeline, from: earlier.stopTime, to: own?.stopTime ?? null }] : [];
}

/** On each timeline that passes through `segment`: from the end of what can be recovered before it to the start of what can after. */
function lostTimes(
  { source, timelines, backups }: ClusterHistory,
  ranges: readonly RecoverableRange[],
  segment: NamedSegment,
): LostTime[] {
  const endLsn = segment.startLsn + BigInt(backups[0]?.cluster.walSegmentSize ?? 0);
  return timelines.numbers([]).flatMap((timeline) => {
    const lineage = timelines.lineage(timeline);
    if (lineage.timelineOfSegment(endLsn) !== segment.timeline) return [];
    const ruined = backups.find(({ cluster }) => lineage.includes(cluster) && parseLsn(cluster.startLsn) < endLsn);
    const before = ranges.findLast(
      (range) =>
        lineage.includes({ timeline: range.timeline, stopLsn: formatLsn(range.fromLsn) }) && range.fromLsn < endLsn,
    );
    const after = ranges.find((range) => range.timeline === timeline && range.fromLsn >= endLsn);
    const from = before ? formatTimestamp(before.toUs) : ruined?.cluster.stopTime;
    return from === undefined ? [] : [{ source, timeline, from, to: after ? formatTimestamp(after.fromUs) : null }];
  });
}
