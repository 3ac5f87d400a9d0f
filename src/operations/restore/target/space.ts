import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { BackupError } from '../../../common/errors.js';
import { linkStatus } from '../../../common/live-files.js';
import { isWithin, resolveExisting } from '../../../common/paths.js';
import { diskSpace, inMib } from '../../../linux/disk-space.js';
import type { Entry } from '../../../repository/spans/file-list.js';
import { namesIn } from '../delta/sweep.js';
import { type DeltaPlan, directoriesOf, type RestoreDestination, tablespaceOf } from './destination.js';

const BLOCK_BYTES = 512;

/** Refuses a cluster that certainly does not fit, and warns of one that fits only if the file system compresses it. */
export async function requireFreeSpace(
  destination: RestoreDestination,
  backup: { readonly summary: { readonly bytesTotal: number }; entries(): AsyncIterable<Entry> },
  warn: (warning: string) => void,
): Promise<void> {
  const disks = await Promise.all(
    directoriesOf(destination).map(async (directory) => ({
      directory,
      ...(await diskSpace((await resolveExisting(directory)).existing)),
    })),
  );
  if (disks.every(({ writableBytes }) => writableBytes >= backup.summary.bytesTotal)) return;

  // Only the file list tells how the bytes divide among the disks.
  const deviceOf = new Map(disks.map(({ directory, device }) => [directory, device]));
  const needed = new Map<number | undefined, number>();
  for await (const entry of backup.entries()) {
    if (entry.type !== 'file') continue;
    const apart = isWithin(entry.path, 'pg_wal') ? destination.walDir : tablespaceOf(destination, entry.path)?.location;
    const device = deviceOf.get(apart ?? destination.dir);
    needed.set(device, (needed.get(device) ?? 0) + entry.size);
  }
  const reused = destination.delta ? await bytesToReuse(destination.delta) : null;
  for (const { directory, device, writableBytes, isExact } of disks) {
    const neededBytes = (needed.get(device) ?? 0) - (reused?.get(device) ?? 0);
    needed.delete(device);
    if (neededBytes <= writableBytes) continue;
    const facts = `the restore needs ${inMib(neededBytes)} on the disk of ${directory}, and ${inMib(writableBytes)} is free`;
    if (isExact) throw new BackupError('DISK_FULL', facts, { hint: 'free some space there, or choose a larger disk' });
    warn(`${facts}; it will fit only if the file system compresses it`);
  }
}

/** The space, by device, of the files that a delta restore writes over or deletes before it writes. */
async function bytesToReuse({ dir, cluster }: DeltaPlan): Promise<Map<number, number>> {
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
