// When to store again what could have been inherited, so that no backup needs much more than a full one would.
import { crc32c } from '../../../common/crc32c.js';
import { PACK_KINDS } from '../../../repository/format/layout.js';
import type { Contents } from '../../../repository/format/manifest.js';
import type { Layer } from '../../../repository/spans/file-list.js';

/** Each layer costs a restore at least two requests. */
export const LAYERS_WRITTEN_MAX = 12;
/** A span falls due somewhere between these shares of superseded pages, so that not all do on one night. */
const SUPERSEDED_SHARE_MIN = 0.25;
const SUPERSEDED_SHARE_MAX = 0.4;
/** A file that has come to rest is worth storing afresh only when it is this wasteful. */
const SUPERSEDED_SHARE_AT_REST = 0.75;
/** A layer is left out of a merge when it is this many times as large as all newer ones together. */
const MERGE_RATIO = 2;
/** The bytes that a backup's packs may hold for others, as a share of those that it uses. */
const UNUSED_SHARE_MAX = 0.2;
/** Packs fall due from this share of their greatest age on, for the same reason as spans. */
const PACK_AGE_SHARE_MIN = 0.75;

interface SpanState {
  /** Names the span among all others. */
  readonly key: string;
  readonly pages: number;
  readonly layers: readonly Pick<Layer, 'pages'>[];
  readonly isAtRest: boolean;
}

/** How many of a span's layers, oldest first, the next backup keeps. It may add one more. */
export function layersToKeep({ key, pages, layers, isAtRest }: SpanState): number {
  const pagesFrom = (first: number): number => layers.slice(first).reduce((sum, layer) => sum + layer.pages, 0);
  const superseded = pagesFrom(0) - pages;
  if (
    superseded > 0 &&
    superseded >=
      pages * (isAtRest ? SUPERSEDED_SHARE_AT_REST : between(SUPERSEDED_SHARE_MIN, SUPERSEDED_SHARE_MAX, key))
  )
    return 0;
  if (layers.length < LAYERS_WRITTEN_MAX) return layers.length;
  // Merging only the small, recent layers stores a page again a few times in all, rather than at every merge.
  const first = layers.findIndex((layer, i) => i > 0 && layer.pages <= MERGE_RATIO * pagesFrom(i + 1));
  return Math.min(first < 0 ? layers.length : first, LAYERS_WRITTEN_MAX - 2);
}

export function isTooOld(packId: string, ageMs: number, ageMaxMs: number): boolean {
  return ageMs >= ageMaxMs * between(PACK_AGE_SHARE_MIN, 1, packId);
}

/** Spread evenly over keys, and always the same for one. */
function between(min: number, max: number, key: string): number {
  return min + (max - min) * (crc32c(Buffer.from(key)) / 2 ** 32);
}

/** The emptiest of a backup's packs: as many as the next backup must move out of to bring the waste within bounds. */
export function packsToRetire({ packs, unused }: Pick<Contents, 'packs' | 'unused'>): string[] {
  const all = PACK_KINDS.flatMap((kind) =>
    Object.entries(packs[kind]).map(([id, bytes]) => ({ id, bytes, unusedBytes: unused[id] ?? 0 })),
  );
  let unusedBytes = all.reduce((sum, pack) => sum + pack.unusedBytes, 0);
  const allowedBytes = (all.reduce((sum, pack) => sum + pack.bytes, 0) - unusedBytes) * UNUSED_SHARE_MAX;
  const retired: string[] = [];
  for (const pack of all.sort((a, b) => b.unusedBytes / b.bytes - a.unusedBytes / a.bytes)) {
    if (unusedBytes <= allowedBytes) break;
    retired.push(pack.id);
    unusedBytes -= pack.unusedBytes;
  }
  return retired;
}
