import { join } from 'node:path';
import { linkStatus, realPath } from '../../common/live-files.js';
import type { IoChoice } from '../../io/direct-file.js';
import { type BlockDevice, blockDeviceOf } from '../../linux/block-device.js';
import { type DataDirectory, inspectDataDirectory } from '../../postgres/data-directory.js';
import { type Postmaster, readPostmaster } from '../../postgres/postmaster-pid.js';
import { linkedTablespaces, requireTablespaces } from '../../postgres/tablespace-links.js';
import { realDirectory } from '../push/source/open.js';

/** The directory that is examined. */
export interface Subject {
  readonly dir: string;
  /** Null for a plain directory. */
  readonly cluster: DataDirectory | null;
  readonly postmaster: Postmaster | null;
  /** The directory, its tablespaces and its WAL. */
  readonly roots: readonly string[];
  /** The first of the roots on each file system. */
  readonly places: readonly Place[];
}

export interface Place {
  readonly path: string;
  readonly device: BlockDevice | null;
}

export async function inspectSubject(given: string, io: IoChoice | undefined): Promise<Subject> {
  const dir = await realDirectory(given);
  // Whether `direct` can be had is a finding of its own.
  const cluster = await inspectDataDirectory(dir, io === 'direct' ? 'auto' : io);
  if (cluster) await requireTablespaces(cluster, new Set());
  const roots = cluster ? [dir, ...linkedTablespaces(dir), realPath(join(dir, 'pg_wal')) ?? dir] : [dir];
  const fileSystems = roots.map((root) => linkStatus(root)?.dev);
  const paths = roots.filter((_, index) => fileSystems.indexOf(fileSystems[index]) === index);
  const places = await Promise.all(paths.map(async (path) => ({ path, device: await blockDeviceOf(path) })));
  return { dir, cluster, postmaster: cluster && (await readPostmaster(dir)), roots, places };
}
