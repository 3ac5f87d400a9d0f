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
/** Less than the smallest WAL segment. */
const INCIDENTAL_BYTES_MAX = 2 ** 20 - 1;

/** How to read a source whose tablespaces may each be on a device of their own. */
export interface SourcePlan extends LanePlan {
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
  const planFor = async (root: string): Promise<LanePlan> =>
    planLanes(tuning, await detectStripe(root), mode, repositories);
  const main = await planFor(dir);
  const byDevice = new Map<bigint, LanePlan>();
  for (const [device, root] of rootsByDevice) byDevice.set(device, await planFor(root));
  const plans = [main, ...byDevice.values()];
  const largestRead = Math.max(...plans.map((plan) => plan.readSize));
  return {
    ...main,
    mode,
    isIncidental,
    readers: Math.min(...plans.map((plan) => plan.readers)),
    spareBytes: Math.min(...plans.map((plan) => plan.spareBytes)),
    packBuffers: plans.reduce((a, b) => (b.packBuffers.bufferBytes < a.packBuffers.bufferBytes ? b : a)).packBuffers,
    readBuffers: { capacity: main.readsInFlight + 1, bufferBytes: roundUp(largestRead, PAGE_BYTES_MAX) },
    readSizeFor: ({ device, checksums }) => roundUp((byDevice.get(device) ?? main).readSize, checksums?.pageSize ?? 1),
  };
}

// Only a real read tells. The lanes find out about each file for themselves; this is to choose their number, and to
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
