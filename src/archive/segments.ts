// The archived segments that belong to a timeline's past.
import { parseSegmentName, segmentName } from '../postgres/wal/segment.js';
import { FOLDER_BYTES, type FolderPlace } from './folder.js';
import type { NamedSegment } from './gaps.js';
import type { Lineage } from './lineage.js';
import type { ArchiveListing } from './listing.js';

/** A part of a timeline's past. */
export interface Stretch {
  readonly lineage: Lineage;
  /** What a name means depends on this, which pg_resetwal can change. */
  readonly segmentBytes: number;
  /** It has the segments that hold WAL from here on, and before `untilLsn`. */
  readonly fromLsn: bigint;
  readonly untilLsn?: bigint | undefined;
  /** Only those on some of its timelines. */
  readonly isOn?: ((timeline: number) => boolean) | undefined;
}

/** The one that begins at `startLsn`, whether or not it is archived. */
export function segmentOn(lineage: Lineage, startLsn: bigint, segmentBytes: number): NamedSegment {
  const segment = { timeline: lineage.timelineOfSegment(startLsn + BigInt(segmentBytes)), startLsn };
  return { ...segment, name: segmentName(segment, segmentBytes) };
}

/** In order, or the last first. It lists what it needs as it goes. */
export async function* walkSegments(
  listing: ArchiveListing,
  stretch: Stretch,
  direction: 'forwards' | 'backwards' = 'forwards',
): AsyncGenerator<NamedSegment> {
  const inOrder = <Item>(items: Item[]): Item[] => (direction === 'forwards' ? items : items.reverse());
  for (const place of inOrder([...placesIn(listing, stretch)])) {
    if (!listing.isListed(place.name)) await listing.list((other) => other === place);
    yield* inOrder(segmentsAt(listing, place, stretch));
  }
}

/** The folders that may hold some of them, in order. */
export function* placesIn(listing: ArchiveListing, stretch: Stretch): Generator<FolderPlace> {
  const { lineage, segmentBytes, fromLsn, untilLsn, isOn } = stretch;
  const lowestLsn = fromLsn - FOLDER_BYTES;
  for (const place of listing.places) {
    const { timeline, startLsn } = place;
    if (startLsn <= lowestLsn) continue;
    if (untilLsn !== undefined && startLsn >= untilLsn) return;
    const mayBelong =
      lineage.timelineOfSegment(startLsn + BigInt(segmentBytes)) <= timeline &&
      timeline <= lineage.timelineOfSegment(startLsn + FOLDER_BYTES);
    if (mayBelong && (isOn?.(timeline) ?? true)) yield place;
  }
}

/** Those in one folder, which has been listed. */
export function segmentsAt(listing: ArchiveListing, place: FolderPlace, stretch: Stretch): NamedSegment[] {
  const { lineage, segmentBytes, fromLsn, untilLsn } = stretch;
  const size = BigInt(segmentBytes);
  return (listing.folder(place.name)?.names() ?? []).flatMap((name) => {
    const segment = parseSegmentName(name, segmentBytes);
    if (!segment || segment.startLsn + size <= fromLsn || segment.startLsn >= (untilLsn ?? segment.startLsn + 1n))
      return [];
    return lineage.timelineOfSegment(segment.startLsn + size) === segment.timeline ? { ...segment, name } : [];
  });
}

/** The first and last segment of a folder, if it has all between them and they all belong to the stretch. */
export function endsIfFull(
  listing: ArchiveListing,
  { name, timeline, startLsn }: FolderPlace,
  { lineage, segmentBytes, fromLsn, untilLsn }: Stretch,
): [NamedSegment, NamedSegment] | null {
  const [size, endLsn] = [BigInt(segmentBytes), startLsn + FOLDER_BYTES];
  const isWithin =
    fromLsn <= startLsn &&
    endLsn <= (untilLsn ?? endLsn) &&
    lineage.timelineOfSegment(startLsn + size) === timeline &&
    lineage.timelineOfSegment(endLsn) === timeline;
  if (!isWithin || !listing.folder(name)?.isFull(Number(FOLDER_BYTES / size))) return null;
  const at = (lsn: bigint): NamedSegment => ({
    timeline,
    startLsn: lsn,
    name: segmentName({ timeline, startLsn: lsn }, segmentBytes),
  });
  return [at(startLsn), at(endLsn - size)];
}
