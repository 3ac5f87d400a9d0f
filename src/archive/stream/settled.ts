// Judging a segment's pieces while the service adds to them, and a prune may take them away.
import { type DamageError, onlyDamage } from '../../repository/format/damage.js';
import type { WalArchive } from '../archive.js';
import type { ListedPiece, WalStream } from './stream.js';

export interface Judged<Result> {
  readonly result: Result | null;
  readonly damage: readonly DamageError[];
}

/** Damage that `judge` finds or throws counts only if a second listing bears it out, and the segment is still not archived. */
export async function judgePieces<Result>(
  stream: WalStream,
  archive: WalArchive,
  segment: string,
  judge: (pieces: readonly ListedPiece[]) => Promise<Judged<Result>>,
): Promise<Judged<Result>> {
  const attempt = (pieces: readonly ListedPiece[]): Promise<Judged<Result>> =>
    judge(pieces).catch((error: unknown) => ({ result: null, damage: [onlyDamage(error)] }));
  const listed = await stream.list(segment);
  const first = await attempt(listed);
  if (first.damage.length === 0) return first;
  // A listing is no snapshot: it can show a new piece and miss the one that was stored just before.
  const end = listed.reduce((most, piece) => Math.max(most, piece.end), 0);
  const second = await attempt((await stream.list(segment)).filter((piece) => piece.end <= end));
  const isArchived = second.damage.length > 0 && (await isSoundlyArchived(archive, segment));
  return isArchived ? { result: null, damage: [] } : second;
}

/** By its first frame, so one that is empty or offline is not. */
export async function isSoundlyArchived(archive: WalArchive, segment: string): Promise<boolean> {
  return Boolean(await archive.readInfo(segment).catch((error: unknown) => void onlyDamage(error)));
}
