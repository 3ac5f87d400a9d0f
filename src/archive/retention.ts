import type { ClusterInfo } from '../postgres/cluster-info.js';
import { parseLsn } from '../postgres/wal/lsn.js';
import { parseSegmentName, type WalSegment } from '../postgres/wal/segment.js';
import { FOLDER_BYTES } from './folder.js';
import type { Lineage } from './lineage.js';
import type { Timelines } from './timelines.js';

/** A segment, or the `.partial` or `.backup` file that is named after one. */
const NAMED_AFTER_SEGMENT = /^([0-9A-F]{24})(\.partial|\.[0-9A-F]{8}\.backup)?$/;

export interface KeptBackup extends Pick<ClusterInfo, 'timeline' | 'startLsn' | 'stopLsn'> {
  readonly id: string;
  readonly keepsOwnWalOnly: boolean;
}

export interface WalInput {
  readonly names: readonly string[];
  readonly segmentBytes: number;
  /** Of every timeline that a file or a backup names. One whose history is not known has no ancestors. */
  readonly lineages: readonly Lineage[];
  /** Timelines that are still being archived. */
  readonly inUse: ReadonlySet<number>;
  readonly backups: readonly KeptBackup[];
}

export interface WalPlan {
  /** Earliest first. */
  readonly unneeded: readonly string[];
  /** The backups from which replay could have reached one of those. */
  readonly cutOff: readonly string[];
}

/** Which of one cluster's archived files can go. Positions and histories decide, never names or ages. */
export function planWal({ names, segmentBytes, lineages, inUse, backups }: WalInput): WalPlan {
  const anchors = backups.filter(({ keepsOwnWalOnly }) => !keepsOwnWalOnly);
  if (anchors.length === 0) return { unneeded: [], cutOff: [] };
  const size = BigInt(segmentBytes);
  const endOf = ({ startLsn }: WalSegment): bigint => startLsn + size;
  const isOn = (lineage: Lineage, segment: WalSegment): boolean =>
    segment.timeline === lineage.timeline || segment.timeline === lineage.timelineOfSegment(endOf(segment));

  const followed = lineages.filter((lineage) => anchors.some((anchor) => lineage.includes(anchor)));
  // From where each timeline's WAL stays: with its ancestors' on the way to it, or only the files that bear its number.
  const floors = lineages.flatMap((lineage) => {
    const { timeline } = lineage;
    const isPlaced = timeline === 1 || lineage.forkLsn > 0n;
    // Without its history, a timeline may descend from any lower one.
    const leading = anchors.filter((anchor) => (isPlaced ? lineage.includes(anchor) : anchor.timeline <= timeline));
    const [lsn] = leading.map(({ startLsn }) => parseLsn(startLsn)).sort((a, b) => Number(a - b));
    const isUnknown = !isPlaced && !followed.some((other) => other.includes({ timeline, stopLsn: '0/0' }));
    if (isUnknown || (lsn === undefined && inUse.has(timeline))) return [{ lineage, lsn: 0n, isOwnOnly: true }];
    return lsn === undefined ? [] : [{ lineage, lsn, isOwnOnly: false }];
  });
  const ranges = backups.map((backup) => ({
    ...backup,
    from: parseLsn(backup.startLsn),
    to: parseLsn(backup.stopLsn),
  }));
  const isOwn = ownWalOf(ranges, size);
  const isNeeded = (segment: WalSegment): boolean =>
    floors.some(
      ({ lineage, lsn, isOwnOnly }) =>
        endOf(segment) > lsn && (isOwnOnly ? segment.timeline === lineage.timeline : isOn(lineage, segment)),
    ) || isOwn(segment);

  const unneeded = names
    .flatMap((name) => {
      const segment = parseSegmentName(NAMED_AFTER_SEGMENT.exec(name)?.[1] ?? '', segmentBytes);
      return segment && !isNeeded(segment) ? [{ ...segment, name }] : [];
    })
    .sort((a, b) => Number(a.startLsn - b.startLsn));
  const lastToGo = lineages.map((lineage) => ({ lineage, last: unneeded.findLast((one) => isOn(lineage, one)) }));
  const cutOff = ranges.filter(
    (backup) =>
      backup.keepsOwnWalOnly &&
      lastToGo.some(({ lineage, last }) => last && endOf(last) > backup.to && lineage.includes(backup)),
  );
  return { unneeded: unneeded.map(({ name }) => name), cutOff: cutOff.map(({ id }) => id) };
}

interface OwnWal {
  readonly timeline: number;
  readonly from: bigint;
  readonly to: bigint;
}

/** Tells whether a segment lies in any of `ranges`, by looking only at those that reach into its folder. */
function ownWalOf(ranges: readonly OwnWal[], size: bigint): (segment: WalSegment) => boolean {
  const byFolder = new Map<bigint, OwnWal[]>();
  return ({ timeline, startLsn }) => {
    const folderLsn = startLsn - (startLsn % FOLDER_BYTES);
    const near =
      byFolder.get(folderLsn) ?? ranges.filter(({ from, to }) => from < folderLsn + FOLDER_BYTES && to >= folderLsn);
    byFolder.set(folderLsn, near);
    return near.some((range) => range.timeline === timeline && startLsn + size > range.from && startLsn <= range.to);
  };
}

/** Those of `names` that a prune would keep for `backups`. `moreTimelines` are any that the archive does not have yet. */
export function walKeptFor(
  timelines: Timelines,
  backups: readonly (ClusterInfo & KeptBackup)[],
  { names, segmentBytes }: Pick<WalInput, 'names' | 'segmentBytes'>,
  moreTimelines: readonly number[] = [],
): string[] {
  const numbers = new Set([...timelines.numbers(backups), ...moreTimelines]);
  const lineages = [...numbers].map((timeline) => timelines.lineage(timeline));
  const unneeded = new Set(planWal({ names, segmentBytes, lineages, inUse: new Set(), backups }).unneeded);
  return names.filter((name) => !unneeded.has(name));
}
