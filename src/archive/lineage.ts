import { parseLsn } from '../postgres/wal/lsn.js';
import type { Ancestor } from '../postgres/wal/timeline-history.js';

/** The part of one timeline that leads here. */
interface TimelineRange {
  readonly timeline: number;
  readonly beginLsn: bigint;
  /** Where the next timeline left it; null for the last. */
  readonly endLsn: bigint | null;
}

/** A timeline and the parts of its ancestors that lead to it. */
export class Lineage {
  readonly timeline: number;
  readonly #ranges: readonly TimelineRange[];

  /** `ancestors` is oldest first, as in a history file. */
  constructor(timeline: number, ancestors: readonly Ancestor[]) {
    this.timeline = timeline;
    this.#ranges = [...ancestors, { timeline, endLsn: null }].map((range, i) => ({
      ...range,
      beginLsn: ancestors[i - 1]?.endLsn ?? 0n,
    }));
  }

  /** Where this timeline left its parent. WAL was written at least that far. */
  get forkLsn(): bigint {
    return this.#ranges.at(-1)?.beginLsn ?? 0n;
  }

  /** Whether replay from this backup can get here: it must have ended before its timeline was left. */
  includes(backup: { readonly timeline: number; readonly stopLsn: string }): boolean {
    const endLsn = this.endOf(backup.timeline);
    return endLsn !== undefined && (endLsn === null || parseLsn(backup.stopLsn) <= endLsn);
  }

  /** Where a timeline of this lineage was left: null for the last, and undefined for one that is not in it. */
  endOf(timeline: number): bigint | null | undefined {
    return this.#ranges.find((range) => range.timeline === timeline)?.endLsn;
  }

  /** The ancestors of one of its timelines. */
  ancestorsOf(timeline: number): Ancestor[] {
    return this.#ranges.flatMap((range) =>
      range.timeline < timeline && range.endLsn !== null ? { timeline: range.timeline, endLsn: range.endLsn } : [],
    );
  }

  /** How far the two have the same WAL; null if they are one. */
  sharedUntil(other: Lineage): bigint | null {
    const common = this.#ranges.findLast(({ timeline }) => other.endOf(timeline) !== undefined);
    if (!common) return 0n;
    const [own, others = null] = [common.endLsn, other.endOf(common.timeline)];
    return own === null || (others !== null && others < own) ? others : own;
  }

  /** Whose file to read for the segment that ends here. One with a fork in it is whole only on the newer timeline. */
  timelineOfSegment(endLsn: bigint): number {
    return this.#ranges.findLast(({ beginLsn }) => beginLsn < endLsn)?.timeline ?? this.timeline;
  }
}
