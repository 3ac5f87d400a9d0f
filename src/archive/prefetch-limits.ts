// The memory that WAL takes on its way to or from an archive, where no workers carry it.
const AHEAD = { bytes: 128 * 2 ** 20, segmentsMax: 16 };
const IN_FLIGHT = { bytes: 64 * 2 ** 20, segmentsMax: 4 };

/** How many segments are kept ready ahead of replay. */
export function segmentsAhead(segmentBytes: number): number {
  return Math.min(Math.ceil(AHEAD.bytes / segmentBytes), AHEAD.segmentsMax);
}

/** How many segments are fetched or stored at once: at least one, and otherwise no more than `spareBytes` hold. */
export function segmentsInFlight(segmentBytes: number, spareBytes = Number.POSITIVE_INFINITY): number {
  const fitting = Math.floor(Math.min(IN_FLIGHT.bytes, spareBytes) / segmentBytes);
  return Math.max(1, Math.min(fitting, IN_FLIGHT.segmentsMax));
}
