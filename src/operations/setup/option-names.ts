// What the command line reads and setup writes. It imports nothing, because wal-push loads it for every segment.

export const RETENTION_OPTIONS = [
  'keepLast',
  'keepDaily',
  'keepWeekly',
  'keepMonthly',
  'keepWithin',
  'keepWal',
] as const;
export const BACKPRESSURE_OPTIONS = ['baseline', 'tiers', 'interval', 'floor', 'exemptUser'] as const;

/** `--keep-last` for `keepLast`. */
export function flagName(name: string): string {
  return `--${name.replace(/[A-Z]/g, '-$&').toLowerCase()}`;
}
