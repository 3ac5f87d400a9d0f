import { createHash, randomBytes } from 'node:crypto';
import type { WalStream } from '../../src/archive/stream/stream.js';

/** Stores `content` up to each of `ends` as one run of pieces, as the service would. */
export async function storePieces(
  stream: WalStream,
  segment: string,
  content: Buffer,
  ends: readonly number[],
  {
    run = randomBytes(4).toString('hex'),
    intervalMs = 1000 as number | null,
    previousMark = null as string | null,
  } = {},
) {
  for (const [i, end] of ends.entries()) {
    const start = ends[i - 1] ?? 0;
    const hash = createHash('sha256').update(content.subarray(0, end)).digest('hex');
    const info = { segmentBytes: content.length, hash, previousMark, storedAt: new Date().toISOString() };
    await stream.store({ segment, start, end, run, intervalMs }, { info, wal: content.subarray(start, end) });
  }
}
