interface SegmentLimit {
  readonly bytes: number;
  readonly segmentsMax: number;
}

/** How much WAL is kept ready ahead of replay. */
export const PREFETCH_DEFAULT: SegmentLimit = { bytes: 128 * 2 ** 20, segmentsMax: 16 };
/** How much of that is fetched at once. */
export const PREFETCH_IN_FLIGHT: SegmentLimit = { bytes: 64 * 2 ** 20, segmentsMax: 4 };

/** At least one. */
export function segmentsWithin({ bytes, segmentsMax }: SegmentLimit, segmentBytes: number): number {
  return Math.min(Math.ceil(bytes / segmentBytes), segmentsMax);
}
