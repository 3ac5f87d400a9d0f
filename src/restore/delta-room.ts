import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { linkStatus } from '../io/live-files.js';
import { isWithin } from '../io/path-bytes.js';
import { namesIn } from './delta-sweep.js';
import type { DeltaPlan } from './destination.js';

const BLOCK_BYTES = 512;

/** The space, by device, of the files that a delta restore writes over or deletes before it writes. */
export async function bytesToReuse({ dir, cluster }: DeltaPlan): Promise<Map<number, number>> {
  const bytes = new Map<number, number>();
  const visit = async (location: string): Promise<void> => {
    const stats = linkStatus(location);
    // Deleting one of a file's several names frees nothing.
    if (stats?.isFile() && stats.nlink === 1n) {
      const device = Number(stats.dev);
      bytes.set(device, (bytes.get(device) ?? 0) + Number(stats.blocks) * BLOCK_BYTES);
    }
    if (!stats?.isDirectory() || location.endsWith('/lost+found')) return;
    await nextTurn();
    for (const name of namesIn(location)) await visit(join(location, name));
  };
  await visit(dir);
  if (!cluster) return bytes;
  const spaces = [...cluster.tablespaces.map(({ location }) => location), ...cluster.obsolete];
  const outside = [...spaces.map((location) => join(location, cluster.versionName)), cluster.linkedWal ?? dir];
  for (const location of new Set(outside)) if (!isWithin(location, dir)) await visit(location);
  return bytes;
}
