import { pagesIn } from '../../../repository/format/layout.js';
import { extentsOf, type Layer } from '../../../repository/spans/file-list.js';
import type { Range } from '../worker/read-span.js';
import type { EarlierSpan } from '../worker/task.js';
import { layersToKeep } from './compaction.js';
import type { PackHealth } from './pack-health.js';
import { bytesBeyond } from './reread.js';

/** How one span gets into a backup. */
export interface SpanOrigin extends EarlierSpan {
  /** An `inherited` span can be taken over as it is, unread. So could one that is read for `rereading`. */
  readonly cause: 'inherited' | 'rereading' | 'change' | 'compaction' | 'healing' | 'resuming';
  /** The part of `changed` that is only there to be checked. */
  readonly bytesReread?: number;
}

export const FROM_SCRATCH: SpanOrigin = { cause: 'change', inheritance: null, changed: null };

/** An earlier copy of a span, and what is known of the file since. */
export interface EarlierCopy {
  readonly key: string;
  readonly layers: Layer[];
  /** The span's length then and now. */
  readonly bytesBefore: number;
  readonly bytes: number;
  readonly changed: readonly Range[] | null;
  readonly isAtRest: boolean;
}

export function originOf(copy: EarlierCopy, health: PackHealth): SpanOrigin {
  const { key, bytesBefore, bytes } = copy;
  const packs = new Set(copy.layers.flatMap(extentsOf).map(([pack]) => pack));
  const abandoned = [...packs].filter((pack) => health.isAbandoned(pack));
  // Without its index, nothing tells which pages a layer held.
  const layers = copy.layers.filter(({ index }) => !health.isLost(index[0]));
  const changed = layers.length === copy.layers.length ? copy.changed : null;
  const isUnchanged = changed?.length === 0 && bytes === bytesBefore;
  const layersKept = layersToKeep({ key, pages: pagesIn(bytesBefore), layers, isAtRest: copy.isAtRest || isUnchanged });
  const keepsAll = abandoned.length === 0 && layersKept === layers.length;
  const usual = isUnchanged ? 'inherited' : 'change';
  const upkeep = abandoned.some((pack) => health.isLost(pack)) ? 'healing' : 'compaction';
  return {
    cause: keepsAll ? usual : upkeep,
    inheritance: layersKept > 0 ? { layers, layersKept, abandoned } : null,
    changed,
  };
}

/** The same origin, but that `ranges` are read and compared too. */
export function withReread(origin: SpanOrigin, ranges: readonly Range[]): SpanOrigin {
  const { cause, changed, inheritance } = origin;
  if (!changed || !inheritance || ranges.length === 0) return origin;
  return {
    cause: cause === 'inherited' ? 'rereading' : cause,
    inheritance,
    changed: [...changed, ...ranges],
    bytesReread: bytesBeyond(ranges, changed),
  };
}

/** An index is worth its download while it is small, or small beside what has changed. */
const READ_INDEX = { bytes: 16 * 1024, shareOfChange: 0.125 };

/** The same origin, but that the oldest layers are built on unseen if their indexes are large and the change is known. */
export function withoutLargeIndexes(origin: SpanOrigin): SpanOrigin {
  const { changed, inheritance } = origin;
  if (!changed || !inheritance || inheritance.abandoned.length > 0) return origin;
  const changedBytes = changed.reduce((sum, [, bytes]) => sum + bytes, 0);
  const bytesMax = Math.max(READ_INDEX.bytes, changedBytes * READ_INDEX.shareOfChange);
  const kept = inheritance.layers.slice(0, inheritance.layersKept);
  const layersUnseen = kept.findLastIndex(({ index }) => index[2] > bytesMax) + 1;
  return layersUnseen > 0 ? { ...origin, inheritance: { ...inheritance, layersUnseen } } : origin;
}
