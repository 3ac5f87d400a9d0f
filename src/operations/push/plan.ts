import { opendir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import { ALIGNMENT_BYTES, allocateAligned } from '../../io/aligned-buffer.js';
import { type IoChoice, type IoMode, openDirect } from '../../io/direct-file.js';
import { bestMode } from '../../io/io-modes.js';
import { roundUp } from '../../io/read-plan.js';
import { detectStripe } from '../../linux/stripe.js';
import { type JobTuning, type PushPlan, planPushWorkers, readsFor } from '../../workers/memory-plan.js';
import type { Source, SourceFile } from './source/source.js';

/** PostgreSQL's largest page. A read must not cut a page whose checksum is to be checked. */
const PAGE_BYTES_MAX = 32 * 1024;
const PROBE_ENTRIES_MAX = 100;
/** Less than the smallest WAL segment. */
const INCIDENTAL_BYTES_MAX = 2 ** 20 - 1;

/** How to read a source whose tablespaces may each be on a device of their own. */
export interface SourcePlan extends PushPlan {
  /** What worked for a file in the source's own directory. */
  readonly mode: IoMode;
  readonly readBuffers: { readonly capacity: number; readonly bufferBytes: number };
  readSizeFor(file: SourceFile): number;
  /** A cluster's small file on a file system that holds none of its data, such as a setting or a key on tmpfs. */
  isIncidental(file: Pick<SourceFile, 'device' | 'size'>): boolean;
}

export async function planSource(
  { dir, roots, systemId }: Pick<Source, 'dir' | 'roots' | 'systemId'>,
  tuning: JobTuning,
  repositories = 1,
): Promise<SourcePlan> {
  const rootsByDevice = new Map<bigint, string>();
  for (const root of roots) {
    // A tablespace can be dropped at any moment.
    const stats = await stat(encodePath(root), { bigint: true }).catch(() => null);
    if (stats && !rootsByDevice.has(stats.dev)) rootsByDevice.set(stats.dev, root);
  }
  const isIncidental: SourcePlan['isIncidental'] = ({ device, size }) =>
    systemId !== null && size <= INCIDENTAL_BYTES_MAX && !rootsByDevice.has(device);
  const mode = await probeMode(dir, tuning.io, isIncidental);
  const main = readsFor(tuning, await detectStripe(dir), mode);
  const readSizes = new Map<bigint, number>();
  for (const [device, root] of rootsByDevice)
    readSizes.set(device, readsFor(tuning, await detectStripe(root)).readSize);
  // Any of a worker's buffers may have to take the largest read.
  const largestRead = Math.max(main.readSize, ...readSizes.values());
  return {
    ...planPushWorkers(tuning, { ...main, readSize: largestRead }, repositories),
    readSize: main.readSize,
    mode,
    isIncidental,
    readBuffers: { capacity: main.readsInFlight + 1, bufferBytes: roundUp(largestRead, PAGE_BYTES_MAX) },
    readSizeFor: ({ device, checksums }) => roundUp(readSizes.get(device) ?? main.readSize, checksums?.pageSize ?? 1),
  };
}

// Only a real read tells. The workers find out about each file for themselves; this is to choose their number, and to
// fail `--io direct` before the server is asked for a checkpoint.
async function probeMode(
  dir: string,
  io: IoChoice | undefined,
  isIncidental: SourcePlan['isIncidental'],
): Promise<IoMode> {
  let seen = 0;
  for await (const entry of await opendir(encodePath(dir))) {
    if (++seen > PROBE_ENTRIES_MAX) break;
    if (!entry.isFile()) continue;
    try {
      const path = join(dir, entry.name);
      // A container can have a single file mounted from elsewhere.
      const { dev, size } = await stat(encodePath(path), { bigint: true });
      if (isIncidental({ device: dev, size: Number(size) })) continue;
      const file = await openDirect(path, { io });
      await file.read(allocateAligned(ALIGNMENT_BYTES), 0).finally(() => file.close());
      return file.mode;
    } catch (error) {
      if (!hasCode(error, 'ENOENT', 'EACCES')) throw error;
    }
  }
  return bestMode(io);
}

const MIB = 2 ** 20;
const PACK_SECONDS = 2;
/** Enough for a frame that does not compress, after others. */
const PACK_BYTES_MIN = 2 * MIB;
/** Far less than a worker can make, so the rate is still met. */
const BYTES_PER_SECOND_FOR_A_WORKER = 4e6;

interface Upload {
  /** To each repository. */
  readonly bytesPerSecond: number | undefined;
  /** The workers were asked for, or have much to read that they will not send. */
  readonly keepsWorkers: boolean;
}

/**
 * An interruption loses each worker's unfinished span and unsent packs. Under a low upload cap those could be all that
 * a night's push has done, so it gets fewer workers and smaller packs.
 */
export function fitToUpload<Plan extends PushPlan>(plan: Plan, { bytesPerSecond, keepsWorkers }: Upload): Plan {
  if (bytesPerSecond === undefined) return plan;
  const packBytes = Math.max(PACK_BYTES_MIN, Math.ceil((bytesPerSecond * PACK_SECONDS) / MIB) * MIB);
  const workers = Math.ceil(bytesPerSecond / BYTES_PER_SECOND_FOR_A_WORKER);
  return {
    ...plan,
    readers: keepsWorkers ? plan.readers : Math.min(plan.readers, workers),
    packBuffers: { ...plan.packBuffers, bufferBytes: Math.min(plan.packBuffers.bufferBytes, packBytes) },
  };
}
