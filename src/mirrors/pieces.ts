// The streamed pieces of several repositories, as if one held them all.
import { type ListedPiece, type PieceStore, WalStream } from '../archive/stream/stream.js';
import type { Repositories } from './first-answer.js';

/** `onMiss` is called when a repository fails between two parts of the listing. */
export async function openPieces(
  repositories: Repositories,
  source: string,
  version: number,
  onMiss: () => void = () => {},
): Promise<PieceStore> {
  const { failover, answering } = repositories;
  const streams = repositories.opened.map(({ repository }) => new WalStream(repository, source, version));
  const streamAt = (number: number): WalStream => streams[number] as WalStream;
  const copies = await failover.each(answering, (number) => streamAt(number).open());
  const holders = new Map<string, Set<number>>();
  const pool = async (
    segment: string,
    list: (number: number) => Promise<ListedPiece[]> | undefined,
  ): Promise<ListedPiece[]> => {
    const asked = [...copies].flatMap(([number, { segments }]) => (segments.includes(segment) ? number : []));
    if (asked.length === 0) return [];
    const listed = await failover.each(asked, async (number) => (await list(number)) ?? []);
    if (listed.size < asked.length) onMiss();
    const pieces = new Map<string, ListedPiece>();
    for (const [number, own] of listed) {
      for (const piece of own) {
        if (!pieces.has(piece.object)) pieces.set(piece.object, piece);
        holders.set(piece.object, (holders.get(piece.object) ?? new Set()).add(number));
      }
    }
    return [...pieces.values()];
  };
  return {
    segments: [...new Set([...copies.values()].flatMap(({ segments }) => segments))].sort(),
    piecesOf: (segment) => pool(segment, (number) => copies.get(number)?.piecesOf(segment)),
    list: (segment) => pool(segment, (number) => streamAt(number).list(segment)),
    read: (piece) => failover.first([...(holders.get(piece.object) ?? [])], (number) => streamAt(number).read(piece)),
  };
}
