import { alignUp, allocateAligned } from '../../io/aligned-buffer.js';
import { type IoMode, openDirect } from '../../io/direct-file.js';
import { bytesOf, type FileRange, unlessGone } from './sample.js';

/** One way of reading. */
export interface BenchCase {
  readonly io: 'direct' | 'buffered';
  readonly readSize: number;
  readonly readers: number;
  /** For each reader. */
  readonly readsInFlight: number;
}

interface Timing {
  readonly mode: IoMode;
  readonly bytesRead: number;
  readonly seconds: number;
  readonly cpuSeconds: number;
}

const REPORT_INTERVAL_MS = 250;

/** Reads `ranges` once and discards the data. The CPU time is the whole process's, the kernel's share included. */
export async function timeReads(
  { io, readSize, readers, readsInFlight }: BenchCase,
  ranges: readonly FileRange[],
  job: { readonly signal: AbortSignal | undefined; readonly report: (bytesRead: number) => void },
): Promise<Timing> {
  const pieces = splitAmong(ranges, readers, readSize).values();
  // Touched now, so that the row does not pay for their page faults.
  const buffersByReader = Array.from({ length: readers }, () =>
    Array.from({ length: readsInFlight }, () => allocateAligned(readSize).fill(1)),
  );
  let mode: IoMode = io;
  let bytesRead = 0;
  let reportedAtMs = performance.now();

  const readPiece = async (piece: FileRange, buffers: readonly Buffer[]): Promise<void> => {
    const file = await unlessGone(openDirect(piece.path, { io: io === 'direct' ? 'auto' : io }));
    if (!file) return;
    const stop = piece.position + piece.bytes;
    let next = piece.position;
    await allFinished(buffers, async (buffer) => {
      while (next < stop) {
        job.signal?.throwIfAborted();
        const position = next;
        next += readSize;
        const bytes = await file.read(buffer.subarray(0, alignUp(stop - position)), position);
        bytesRead += Math.min(bytes, stop - position);
        if (performance.now() - reportedAtMs < REPORT_INTERVAL_MS) continue;
        reportedAtMs = performance.now();
        job.report(bytesRead);
      }
    }).finally(() => file.close());
    if (file.mode !== io) mode = file.mode;
  };

  const cpuBefore = process.cpuUsage();
  const startedAtMs = performance.now();
  await allFinished(buffersByReader, async (buffers) => {
    for (const piece of pieces) await readPiece(piece, buffers);
  });
  const seconds = (performance.now() - startedAtMs) / 1000;
  const { user, system } = process.cpuUsage(cpuBefore);
  job.report(bytesRead);
  return { mode, bytesRead, seconds, cpuSeconds: (user + system) / 1e6 };
}

/** Cuts ranges so that every reader has a run of its own to read, even within one large file. */
function splitAmong(ranges: readonly FileRange[], readers: number, readSize: number): FileRange[] {
  const pieceBytes = Math.ceil(bytesOf(ranges) / readers / readSize) * readSize;
  return ranges.flatMap(({ path, position, bytes }) =>
    Array.from({ length: Math.ceil(bytes / pieceBytes) }, (_, i) => ({
      path,
      position: position + i * pieceBytes,
      bytes: Math.min(pieceBytes, bytes - i * pieceBytes),
    })),
  );
}

/** Unlike `Promise.all`, leaves nothing running behind a failure. */
async function allFinished<T>(items: readonly T[], work: (item: T) => Promise<void>): Promise<void> {
  const failure = (await Promise.allSettled(items.map(work))).find((result) => result.status === 'rejected');
  if (failure) throw failure.reason;
}
