// Copying what wal-stream has stored of the segments that are not archived yet.
import { WalArchive } from '../../archive/archive.js';
import { previousName } from '../../archive/continuity.js';
import { type AssembledSegment, assembleSegment } from '../../archive/stream/assemble.js';
import type { PieceContent } from '../../archive/stream/piece.js';
import { type Judged, judgePieces } from '../../archive/stream/settled.js';
import { type ListedPiece, WalStream } from '../../archive/stream/stream.js';
import { hasCode } from '../../common/errors.js';
import { parseSegmentName, segmentName, timelineOf } from '../../postgres/wal/segment.js';
import { historyName } from '../../postgres/wal/timeline-history.js';
import type { Repository } from '../../repository/repository.js';
import { type CopyContext, Fault } from './context.js';
import type { WalCopier, WalOffer } from './wal-copier.js';

interface Streamed extends AssembledSegment<ListedPiece> {
  /** Of each piece of the cover, by object. */
  readonly infos: ReadonlyMap<string, PieceContent['info']>;
}

/** To call once `wal` has sent the archived files of `offer`. */
export async function copyPieces(
  context: CopyContext,
  source: string,
  offer: WalOffer,
  wal: WalCopier,
): Promise<Fault[]> {
  const { from, to } = context;
  const { version, listing } = offer;
  const { segments } = await new WalStream(from, source, version).open();
  const faults: Fault[] = [];
  const read = async (repository: Repository, segment: string): Promise<Judged<Streamed>> => {
    const found = await readStreamed(repository, source, version, segment);
    faults.push(...found.damage.map((damage) => new Fault(repository, damage)));
    return found;
  };
  let last: { readonly segment: string; readonly bytes: number } | undefined;
  for (const segment of segments.filter((name) => !listing.has(name) && !wal.has(name) && wal.wants(name))) {
    // The one before has been archived since the WAL was listed, and the destination would have a gap.
    if (last && segment === nameAfter(last.segment, last.bytes)) {
      last = { ...last, segment };
      continue;
    }
    const { result: ours } = await read(from, segment);
    const place = ours && parseSegmentName(segment, ours.content.length);
    if (!ours || !place) continue;
    last = { segment, bytes: ours.content.length };
    const before = place.startLsn > 0n ? [previousName(place, ours.content)] : [];
    if ([...before, historyName(timelineOf(segment))].some((name) => wal.owes(name))) continue;

    const { result: theirs, damage } = await read(to, segment);
    if (!theirs && damage.length > 0) continue;
    const shared = Math.min(ours.end, theirs?.end ?? 0);
    if (theirs && ours.content.compare(theirs.content, 0, shared, 0, shared) !== 0) {
      const message = `${segment} is streamed there with other content, so another copy of the cluster streams as the same source`;
      faults.push(new Fault(to, { object: theirs.cover.at(-1)?.object ?? segment, message }));
    } else if (shared < ours.end && (await wal.isOfSameCluster())) {
      await send(context, new WalStream(to, source, version), ours, theirs);
    }
  }
  return faults;
}

/** In order, so that a copy which is killed leaves no hole. */
async function send({ sent }: CopyContext, target: WalStream, ours: Streamed, theirs: Streamed | null): Promise<void> {
  for (const piece of ours.cover) {
    const info = ours.infos.get(piece.object);
    if (!info || (theirs?.cover[0]?.run === piece.run && piece.end <= theirs.end)) continue;
    // With an interval, `status` would expect a service to go on streaming to the destination.
    const place = { ...piece, intervalMs: null };
    try {
      sent.bytes += await target.store(place, { info, wal: ours.content.subarray(piece.start, piece.end) });
      sent.pieces++;
    } catch (error) {
      // Another copy came first.
      if (!hasCode(error, 'OBJECT_EXISTS')) throw error;
    }
  }
}

function readStreamed(
  repository: Repository,
  source: string,
  version: number,
  segment: string,
): Promise<Judged<Streamed>> {
  const stream = new WalStream(repository, source, version);
  return judgePieces(stream, new WalArchive(repository, source, version), segment, async (pieces) => {
    const infos = new Map<string, PieceContent['info']>();
    const found = await assembleSegment(pieces, async (piece) => {
      const content = await stream.read(piece);
      infos.set(piece.object, content.info);
      return content;
    });
    return { result: found && { ...found, infos }, damage: found?.tear ? [found.tear] : [] };
  });
}

function nameAfter(name: string, segmentBytes: number): string | null {
  const segment = parseSegmentName(name, segmentBytes);
  return segment && segmentName({ ...segment, startLsn: segment.startLsn + BigInt(segmentBytes) }, segmentBytes);
}
