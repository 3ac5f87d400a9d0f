// Putting the beginning of a segment together from its pieces.
import { createHash } from 'node:crypto';
import pLimit from 'p-limit';
import { DamageError, onlyDamage } from '../../repository/format/damage.js';
import type { PieceContent } from './piece.js';
import type { ListedPiece } from './stream.js';

const READS_AT_ONCE = 32;

type Read<Piece> = (piece: Piece) => Promise<PieceContent>;

export interface AssembledSegment<Piece> {
  /** As long as a whole segment, with zeros from `end` on. */
  readonly content: Buffer;
  readonly end: number;
  /** Of the piece that ends there. */
  readonly info: PieceContent['info'];
  /** The pieces that it was made of, in order. By themselves they give the same content. */
  readonly cover: readonly Piece[];
  /** Why it stops short of WAL that was stored. */
  readonly tear: DamageError | null;
}

/** The fewest pieces of one run that reach as far as possible from the first byte, in order. */
export function coverOf<Piece extends ListedPiece>(pieces: readonly Piece[]): Piece[] {
  const cover: Piece[] = [];
  let [reach, best]: [number, Piece | undefined] = [0, undefined];
  for (const piece of pieces.toSorted((a, b) => a.start - b.start)) {
    if (piece.start > reach && best) [reach, best] = [best.end, void cover.push(best)];
    if (piece.start > reach) break;
    if (piece.end > (best?.end ?? reach)) best = piece;
  }
  return best ? [...cover, best] : cover;
}

/**
 * `pieces` are all of one segment, and may come from several repositories. A damaged one is passed over where others
 * hold its WAL. Null if none holds any WAL. Throws damage if no beginning can be read, or if two runs disagree.
 */
export async function assembleSegment<Piece extends ListedPiece>(
  pieces: readonly Piece[],
  read: Read<Piece>,
): Promise<AssembledSegment<Piece> | null> {
  const runs = new Map<string, Piece[]>();
  for (const piece of pieces.filter(({ start, end }) => start < end).sort((a, b) => b.end - a.end))
    if (!runs.get(piece.run)?.push(piece)) runs.set(piece.run, [piece]);
  const lasts = [...runs.values()].map(([last]) => last as Piece);
  const [furthest] = lasts;
  if (!furthest) return null;

  const damage: DamageError[] = [];
  let best: Omit<AssembledSegment<Piece>, 'tear'> | null = null;
  for (const last of lasts) {
    if (best && best.end >= last.end) break;
    const found = await assembleRun(runs.get(last.run) ?? [], read, damage);
    if (found && found.end > (best?.end ?? 0)) best = found;
  }
  const tear = damage[0] ?? new DamageError(furthest.object, 'a piece before it is missing');
  if (!best) throw tear;

  const { content, end, cover } = best;
  const others = lasts.filter((last) => last.run !== cover[0]?.run && last.end <= end);
  await pLimit(READS_AT_ONCE).map(others, async (last) => {
    const theirs = await read(last).catch((error: unknown) => void onlyDamage(error));
    if (!theirs || theirs.info.hash === hashOf(content.subarray(0, last.end))) return;
    throw new DamageError(
      last.object,
      `it holds other WAL than ${cover.at(-1)?.object}`,
      undefined,
      'two servers stream as one source, or one was put back to a snapshot; stop the wrong one, and run ' +
        'SELECT pg_switch_wal() on the right one, or delete the pieces of the wrong run',
    );
  });
  return { ...best, tear: end < furthest.end ? tear : null };
}

async function assembleRun<Piece extends ListedPiece>(
  pieces: readonly Piece[],
  read: Read<Piece>,
  damage: DamageError[],
): Promise<Omit<AssembledSegment<Piece>, 'tear'> | null> {
  const usable = new Set(pieces);
  const infos = new Map<Piece, PieceContent['info']>();
  let content: Buffer | undefined;
  const take = async (piece: Piece): Promise<void> => {
    try {
      const { info, wal } = await read(piece);
      content ??= Buffer.alloc(info.segmentBytes);
      wal.copy(content, piece.start);
      infos.set(piece, info);
    } catch (error) {
      damage.push(onlyDamage(error));
      usable.delete(piece);
    }
  };
  let cover = coverOf(pieces);
  for (let unread = cover; unread.length > 0; unread = cover.filter((piece) => !infos.has(piece))) {
    await pLimit(READS_AT_ONCE).map(unread, take);
    cover = coverOf([...usable]);
  }
  const last = cover.at(-1);
  const info = last && infos.get(last);
  if (!last || !info || !content) return null;
  if (hashOf(content.subarray(0, last.end)) === info.hash)
    return { content: content.fill(0, last.end), end: last.end, info, cover };
  damage.push(new DamageError(last.object, 'the pieces before it do not add up to its hash'));
  return null;
}

function hashOf(wal: Buffer): string {
  return createHash('sha256').update(wal).digest('hex');
}
