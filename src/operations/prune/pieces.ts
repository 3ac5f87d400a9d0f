// The pieces that wal-stream has stored, a segment at a time: there can be more of them than memory would hold.
import { emptyContent, parsePieceName, pieceName } from '../../archive/stream/piece.js';
import { type ListedPiece, WalStream } from '../../archive/stream/stream.js';
import { isSegmentName } from '../../postgres/wal/segment.js';
import { onlyDamage } from '../../repository/format/damage.js';
import { STREAM_PREFIX, streamPrefix } from '../../repository/format/layout.js';
import type { Repository } from '../../repository/repository.js';

/** What was listed of one segment's pieces. */
export interface PieceFolder {
  /** What the names of its objects begin with. */
  readonly name: string;
  readonly version: number;
  readonly segment: string;
  readonly count: number;
  readonly bytes: number;
  readonly newest: ListedPiece;
  /** When the last piece that holds WAL was stored; 0 if none does. */
  readonly activeMs: number;
}

/** A folder whose pieces are to go. */
export interface SpentFolder extends PieceFolder {
  /** As for archived WAL: where it ends, for the jobs that say how much they need. */
  readonly endLsn?: bigint;
  /** `status` tells by its newest piece whether streaming has stopped. So that stays, or an empty one does. */
  readonly leaves?: 'newest' | 'empty';
}

export async function surveyPieces(repository: Repository, source: string): Promise<PieceFolder[]> {
  const folders = new Map<string, PieceFolder>();
  for await (const { folder, version, piece } of listPieces(repository, source)) {
    const known = folders.get(folder);
    folders.set(folder, {
      name: folder,
      version,
      segment: piece.segment,
      count: (known?.count ?? 0) + 1,
      bytes: (known?.bytes ?? 0) + piece.bytes,
      newest: known && byAge(known.newest, piece) > 0 ? known.newest : piece,
      activeMs: Math.max(known?.activeMs ?? 0, piece.start < piece.end ? piece.modifiedAt.getTime() : 0),
    });
  }
  return [...folders.values()];
}

/** The one with the source's newest piece. */
export function newestFolder(folders: readonly PieceFolder[]): PieceFolder | undefined {
  return folders.toSorted((a, b) => byAge(a.newest, b.newest)).at(-1);
}

/** The pieces of `folders` that go, in batches. Any that has come since the survey stays. */
export async function* spentPieces(
  repository: Repository,
  source: string,
  folders: readonly SpentFolder[],
  batchSize: number,
): AsyncGenerator<ListedPiece[]> {
  if (folders.length === 0) return;
  const byName = new Map(folders.map((folder) => [folder.name, folder]));
  const batch: ListedPiece[] = [];
  for await (const { folder: name, piece } of listPieces(repository, source)) {
    const folder = byName.get(name);
    if (!folder || byAge(piece, folder.newest) > 0) continue;
    if (folder.leaves === 'newest' && piece.object === folder.newest.object) continue;
    if (folder.leaves === 'empty' && piece.object === folder.name + standInName(folder)) continue;
    if (batch.push(piece) === batchSize) yield batch.splice(0);
  }
  if (batch.length > 0) yield batch;
}

/** Stores an empty piece in place of the newest, whose WAL would look unarchived once its segment has been pruned. */
export async function storeStandIn(repository: Repository, source: string, folder: SpentFolder): Promise<void> {
  const stream = new WalStream(repository, source, folder.version);
  const newest = await stream.read(folder.newest).catch((error: unknown) => void onlyDamage(error));
  if (!newest) return;
  await stream.store({ ...folder.newest, start: 0, end: 0 }, emptyContent(newest.info));
}

/** Removes the folders that a killed put or a killed prune left with no piece, in a store that has such. */
export async function removeEmptyFolders(
  { storage, signal }: Repository,
  source: string,
  surveyed: readonly PieceFolder[],
): Promise<void> {
  const newest = newestFolder(surveyed);
  if (!newest) return;
  const prefix = streamPrefix(source, newest.version);
  const inUse = new Set(surveyed.map(({ segment }) => segment));
  // The service may be about to write into a later one.
  const empty = ((await storage.folders?.(prefix, { signal })) ?? []).filter(
    (segment) => isSegmentName(segment) && segment < newest.segment && !inUse.has(segment),
  );
  // A store removes a folder only along with an object, and no object has this name.
  const names = empty.map((segment) => `${prefix}${segment}/none`);
  if (names.length > 0) await storage.delete(names, { signal, removesFolders: true });
}

function standInName({ newest }: PieceFolder): string {
  return pieceName({ ...newest, start: 0, end: 0 }).slice(`${newest.segment}/`.length);
}

async function* listPieces(
  { storage, signal }: Repository,
  source: string,
): AsyncGenerator<{ folder: string; version: number; piece: ListedPiece }> {
  const prefix = `${STREAM_PREFIX}${source}/`;
  for await (const { name, bytes, modifiedAt } of storage.list(prefix, { signal })) {
    // A copy of the name, since a part of a string keeps all of the store's reply in memory.
    const object = Buffer.from(name).toString();
    const [, major, rest = ''] = /^([1-9]\d{0,8})\/(.*)$/.exec(object.slice(prefix.length)) ?? [];
    const place = parsePieceName(rest);
    if (!place) continue;
    const folder = object.slice(0, object.lastIndexOf('/') + 1);
    yield { folder, version: Number(major), piece: { ...place, object, bytes, modifiedAt } };
  }
}

/** A store's clock may tell only seconds. */
function byAge(a: ListedPiece, b: ListedPiece): number {
  const isRetired = ({ intervalMs }: ListedPiece): number => Number(intervalMs === null);
  return (
    a.modifiedAt.getTime() - b.modifiedAt.getTime() ||
    Number(a.segment > b.segment) - Number(a.segment < b.segment) ||
    isRetired(a) - isRetired(b) ||
    a.end - b.end
  );
}
