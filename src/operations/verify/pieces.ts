// Checking what wal-stream has stored of the segments that are not archived. The other pieces are never read again.
import pLimit from 'p-limit';
import { WalArchive } from '../../archive/archive.js';
import type { ClusterHistory } from '../../archive/cluster-history.js';
import { previousName } from '../../archive/continuity.js';
import { walKeptFor } from '../../archive/retention.js';
import { type AssembledSegment, assembleSegment, coverOf } from '../../archive/stream/assemble.js';
import type { PieceContent } from '../../archive/stream/piece.js';
import { isSoundlyArchived, type Judged, judgePieces } from '../../archive/stream/settled.js';
import { type ListedPiece, WalStream } from '../../archive/stream/stream.js';
import type { Pacer } from '../../job/pacer.js';
import { digestSegment } from '../../postgres/wal/digest.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { joins } from '../../postgres/wal/seam.js';
import { parseSegmentName, segmentName, timelineOf } from '../../postgres/wal/segment.js';
import { DamageError, onlyDamage } from '../../repository/format/damage.js';
import { STREAM_PREFIX } from '../../repository/format/layout.js';
import type { Repository } from '../../repository/repository.js';
import { foldersInUse } from '../../storage/large-listings.js';
import type { Problems } from './problems.js';

const READS_AT_ONCE = 16;

interface PieceCheck {
  readonly quick: boolean;
  readonly admit: Pacer['admit'];
}

interface Subject {
  readonly repository: Repository;
  readonly version: number;
  readonly archive: WalArchive;
  readonly history: ClusterHistory | undefined;
}

/** Of `sources`, or with null of all. Returns how many pieces there were to check. */
export async function verifyPieces(
  repository: Repository,
  sources: readonly string[] | null,
  histories: readonly ClusterHistory[],
  { quick, admit }: PieceCheck,
  problems: Problems,
): Promise<number> {
  let count = 0;
  for (const source of sources ?? (await foldersInUse(repository, STREAM_PREFIX))) {
    const majors = await foldersInUse(repository, `${STREAM_PREFIX}${source}/`);
    for (const version of majors.filter((major) => /^[1-9]\d{0,8}$/.test(major)).map(Number)) {
      const stream = new WalStream(repository, source, version);
      const archive = new WalArchive(repository, source, version);
      const history = histories.find((one) => one.source === source && one.backups.at(-1)?.cluster.version === version);
      const subject = { repository, version, archive, history };
      for (const segment of await unarchived(subject, (await stream.open()).segments)) {
        if (await isSoundlyArchived(archive, segment)) continue;
        let listed = 0;
        const { result, damage } = await judgePieces(stream, archive, segment, async (pieces) => {
          listed = pieces.length;
          return quick ? { result: null, damage: damageByListing(pieces) } : readAll(stream, pieces, admit);
        });
        count += listed;
        const misfit = result && (await misfitOf(subject, segment, result));
        for (const one of misfit ? [...damage, misfit] : damage) problems.set(one);
      }
    }
  }
  return count;
}

/** Without those that no backup leads to, of which a prune may have deleted a part. */
async function unarchived({ archive, history }: Subject, segments: readonly string[]): Promise<string[]> {
  const listing = history?.timelines.listing ?? (await archive.list());
  const names = segments.filter((name) => !listing.has(name));
  const [segmentBytes, otherSize] = new Set(history?.backups.map(({ cluster }) => cluster.walSegmentSize));
  if (!history || !segmentBytes || otherSize) return names;
  const { timelines } = history;
  const backups = history.backups.map(({ id, cluster }) => ({
    ...cluster,
    id,
    keepsOwnWalOnly: timelines.trimmed.has(cluster),
  }));
  return walKeptFor(timelines, backups, { names, segmentBytes }, names.map(timelineOf));
}

function damageByListing(pieces: readonly ListedPiece[]): DamageError[] {
  const empty = pieces.filter(({ bytes }) => bytes === 0).map(({ object }) => new DamageError(object, 'it is empty'));
  const furthest = pieces.findLast(endsAt(pieces.reduce((most, { end }) => Math.max(most, end), 0)));
  const isReached = [...new Set(pieces.map(({ run }) => run))].some(
    (run) => coverOf(pieces.filter((piece) => piece.run === run)).at(-1)?.end === furthest?.end,
  );
  return !furthest || isReached ? empty : [new DamageError(furthest.object, 'a piece before it is missing'), ...empty];
}

function endsAt(offset: number): (piece: ListedPiece) => boolean {
  return ({ start, end }) => start < end && end === offset;
}

async function readAll(
  stream: WalStream,
  pieces: readonly ListedPiece[],
  admit: Pacer['admit'],
): Promise<Judged<AssembledSegment<ListedPiece>>> {
  const damage: DamageError[] = [];
  const unread = new Set(pieces);
  const read = async (piece: ListedPiece): Promise<PieceContent> => {
    unread.delete(piece);
    await admit(piece.bytes);
    return stream.read(piece).catch((error: unknown) => {
      damage.push(onlyDamage(error));
      throw error;
    });
  };
  const result = await assembleSegment(pieces, read).catch((error: unknown) => {
    damage.push(onlyDamage(error));
    return null;
  });
  await pLimit(READS_AT_ONCE).map([...unread], (piece) => read(piece).then(() => null, onlyDamage));
  return { result, damage: result?.tear ? [...damage, result.tear] : damage };
}

/** Why replay cannot get from the archive into a streamed segment. Damage to the archived one is reported as such. */
async function misfitOf(
  { repository, version, archive, history }: Subject,
  name: string,
  { content, info, cover }: AssembledSegment<ListedPiece>,
): Promise<DamageError | null> {
  const segment = parseSegmentName(name, content.length);
  if (!segment || segment.startLsn === 0n) return null;
  const { startLsn } = segment;
  const lineage = history?.timelines.lineage(segment.timeline);
  const before = lineage
    ? segmentName(
        { timeline: lineage.timelineOfSegment(startLsn), startLsn: startLsn - BigInt(content.length) },
        content.length,
      )
    : previousName(segment, content);
  const archived = await archive.readInfo(before).catch((error: unknown) => void onlyDamage(error));
  if (archived === null && history) {
    const present = new Set((await repository.listBackups(history.source)).map(({ id }) => id));
    const isNeeded = history.backups.some(
      ({ id, cluster }) =>
        present.has(id) &&
        !history.timelines.trimmed.has(cluster) &&
        cluster.walSegmentSize === content.length &&
        lineage?.includes(cluster) &&
        parseLsn(cluster.stopLsn) < startLsn,
    );
    return isNeeded ? new DamageError(archive.objectOf(before), 'it is missing') : null;
  }
  const previous = archived?.bytes === content.length ? archived.summary?.seam : undefined;
  const { seam } = digestSegment(content, { version, startLsn });
  if (previous?.end !== 'whole' || !seam || joins(previous, { ...seam, previousMark: info.previousMark })) return null;
  return new DamageError(cover.at(-1)?.object ?? name, `its WAL does not go on where the archived ${before} ends`);
}
