import { opendir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../errors.js';
import { ALIGNMENT_BYTES, allocateAligned } from '../io/aligned-buffer.js';
import { type IoChoice, type IoMode, openDirect } from '../io/direct-file.js';
import { encodePath } from '../io/path-bytes.js';
import { roundUp } from '../io/read-plan.js';
import { detectStripe } from '../io/stripe.js';
import { type JobTuning, type LanePlan, planLanes } from '../pipeline/budget.js';
import { bestMode } from '../pipeline/io-modes.js';
import type { Source, SourceFile } from './source.js';

/** PostgreSQL's largest page. A read must not cut a page whose checksum is to be checked. */
const PAGE_BYTES_MAX = 32 * 1024;
const PROBE_ENTRIES_MAX = 100;

/** How to read a source whose tablespaces may each be on a device of their own. */
export interface SourcePlan extends LanePlan {
  /** What worked for a file in the source's own directory. */
  readonly mode: IoMode;
  readonly readBuffers: { readonly capacity: number; readonly bufferBytes: number };
  readSizeFor(file: SourceFile): number;
}

export async function planSource(
  { dir, roots }: Pick<Source, 'dir' | 'roots'>,
  tuning: JobTuning,
  repositories = 1,
): Promise<SourcePlan> {
  const mode = await probeMode(dir, tuning.io);
  const planFor = async (root: string): Promise<LanePlan> =>
    planLanes(tuning, await detectStripe(root), mode, repositories);
  const main = await planFor(dir);
  const byDevice = new Map<bigint, LanePlan>();
  for (const root of roots) {
    // A tablespace can be dropped at any moment.
    const stats = await stat(encodePath(root), { bigint: true }).catch(() => null);
    if (stats && !byDevice.has(stats.dev)) byDevice.set(stats.dev, await planFor(root));
  }
  const plans = [main, ...byDevice.values()];
  const largestRead = Math.max(...plans.map((plan) => plan.readSize));
  return {
    ...main,
    mode,
    readers: Math.min(...plans.map((plan) => plan.readers)),
    spareBytes: Math.min(...plans.map((plan) => plan.spareBytes)),
    packBuffers: plans.reduce((a, b) => (b.packBuffers.bufferBytes < a.packBuffers.bufferBytes ? b : a)).packBuffers,
    readBuffers: { capacity: main.readsInFlight + 1, bufferBytes: roundUp(largestRead, PAGE_BYTES_MAX) },
    readSizeFor: ({ device, checksums }) => roundUp((byDevice.get(device) ?? main).readSize, checksums?.pageSize ?? 1),
  };
}

// Only a real read tells. The lanes find out about each file for themselves; this is to choose their number, and to
// fail `--io direct` before the server is asked for a checkpoint.
async function probeMode(dir: string, io: IoChoice | undefined): Promise<IoMode> {
  let seen = 0;
  for await (const entry of await opendir(encodePath(dir))) {
    if (++seen > PROBE_ENTRIES_MAX) break;
    if (!entry.isFile()) continue;
    try {
      const file = await openDirect(join(dir, entry.name), { io });
      await file.read(allocateAligned(ALIGNMENT_BYTES), 0).finally(() => file.close());
      return file.mode;
    } catch (error) {
      if (!hasCode(error, 'ENOENT', 'EACCES')) throw error;
    }
  }
  return bestMode(io);
}
