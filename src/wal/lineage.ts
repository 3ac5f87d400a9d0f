import { parseLsn } from '../postgres/lsn.js';
import type { Ancestor } from '../postgres/timeline-history.js';

/** A stretch of one timeline. */
interface Branch {
  readonly timeline: number;
  readonly beginLsn: bigint;
  /** Where the next timeline left it; null for the last. */
  readonly endLsn: bigint | null;
}

/** A timeline and the parts of its ancestors that lead to it. */
export class Lineage {
  readonly timeline: number;
  readonly #branches: readonly Branch[];

  /** `ancestors` is oldest first, as in a history file. */
  constructor(timeline: number, ancestors: readonly Ancestor[]) {
    this.timeline = timeline;
    this.#branches = [...ancestors, { timeline, endLsn: null }].map((branch, i) => ({
      ...branch,
      beginLsn: ancestors[i - 1]?.endLsn ?? 0n,
    }));
  }

  /** Where this timeline left its parent. WAL was written at least that far. */
  get forkLsn(): bigint {
    return this.#branches.at(-1)?.beginLsn ?? 0n;
  }

  /** Whether replay from this backup can get here: it must have ended before its timeline was left. */
  includes(backup: { readonly timeline: number; readonly stopLsn: string }): boolean {
    const endLsn = this.endOf(backup.timeline);
    return endLsn !== undefined && (endLsn === null || parseLsn(backup.stopLsn) <= endLsn);
  }

  /** Where a timeline of this lineage was left: null for the last, and undefined for one that is not in it. */
  endOf(timeline: number): bigint | null | undefined {
    return this.#branches.find((branch) => branch.timeline === timeline)?.endLsn;
  }

  /** The ancestors of one of its timelines. */
  ancestorsOf(timeline: number): Ancestor[] {
    return this.#branches.flatMap((branch) =>
      branch.timeline < timeline && branch.endLsn !== null ? { timeline: branch.timeline, endLsn: branch.endLsn } : [],
    );
  }

  /** How far the two have the same WAL; null if they are one. */
  sharedUntil(other: Lineage): bigint | null {
    const common = this.#branches.findLast(({ timeline }) => other.endOf(timeline) !== undefined);
    if (!common) return 0n;
    const [own, others = null] = [common.endLsn, other.endOf(common.timeline)];
    return own === null || (others !== null && others < own) ? others : own;
  }

  /** Whose file to read for the segment that ends here. One with a fork in it is whole only on the newer timeline. */
  timelineOfSegment(endLsn: bigint): number {
    return this.#branches.findLast(({ beginLsn }) => beginLsn < endLsn)?.timeline ?? this.timeline;
  }
}
