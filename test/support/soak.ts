import { appendFileSync } from 'node:fs';

/** Whether this is the long run, `npm run soak`, rather than the slice of it that `npm test` takes. */
export const IS_SOAK = Boolean(process.env.DIRECT_BACKUP_TEST_SOAK);

/** One run is made for each. A failure names its seed, so that the run can be repeated. */
export const SEEDS = (process.env.DIRECT_BACKUP_TEST_SEEDS || '1').split(',').map(Number);

/** The size of a test: a count of rounds, files or inputs, or a time limit. */
export function sized<T>(sizes: { slice: T; soak: T }): T {
  return IS_SOAK ? sizes.soak : sizes.slice;
}

/** Adds what a test has counted to the table that the long run ends with, such as `tally('kill -9', { push: 200 })`. */
export function tally(subject: string, counts: Record<string, number>): void {
  const file = process.env.DIRECT_BACKUP_TEST_SOAK;
  if (file) appendFileSync(file, `${JSON.stringify({ subject, counts })}\n`);
}
