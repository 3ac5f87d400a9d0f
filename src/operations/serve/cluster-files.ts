// A cluster's files, as holes of their full sizes. Only its large directories get a mount, so the WAL, the settings, the
// socket and the lock file are as fast and as safe as ever. `global` always does: its pg_control lies beneath under
// another name, and so nothing can start or read the cluster without the mounts.
import { dirname, join } from 'node:path';
import { linkStatus } from '../../common/live-files.js';
import { isWithin } from '../../common/paths.js';
import type { Appearance } from '../../lazy/lazy-backing.js';
import { type LazyFile, SpanTable } from '../../lazy/span-table.js';
import type { MirroredEntry } from '../../mirrors/file-list.js';
import { CONTROL_FILE_PATH } from '../../postgres/control-file.js';
import { isSmallCatalog } from '../../postgres/file-classes.js';
import { locationUntilFinished } from '../restore/cluster/finisher.js';
import { locate, type RestoreDestination } from '../restore/target/destination.js';
import { UNFINISHED_MARKER } from '../restore/target/unfinished-marker.js';

/** A smaller directory is fetched whole before the server starts. */
const MOUNTED_BYTES_MIN = 4 * 2 ** 20;

/** Real paths. */
export type Locations = Pick<RestoreDestination, 'dir' | 'tablespaces'>;

/** The same backup and locations give the same table each time. `visit` is told where a file that is kept lies. */
export async function tableOf(
  entries: AsyncIterable<MirroredEntry>,
  locations: Locations,
  workDir: string,
  visit?: (entry: MirroredEntry, location: string | null) => void,
): Promise<SpanTable> {
  const table = new SpanTable(workDir);
  try {
    for await (const entry of entries) {
      const isKept = entry.type === 'file' && entry.path !== UNFINISHED_MARKER;
      const location = isKept ? locationUntilFinished(entry.path, locate(locations, entry.path)) : null;
      visit?.(entry, location);
      if (isKept && location !== null) table.add(location, entry);
    }
  } catch (error) {
    table.close();
    throw error;
  }
  return table;
}

export function choosePoints(files: readonly LazyFile[], { dir, tablespaces }: Locations): string[] {
  const apart = tablespaces.map(({ location }) => location).filter((location) => !isWithin(dir, location));
  const bytesIn = new Map([[join(dir, 'global'), Number.POSITIVE_INFINITY]]);
  for (const { location, size } of files) {
    const tablespace = apart.find((one) => isWithin(location, one));
    const [top = '', below] = isWithin(location, dir) ? location.slice(dir.length + 1).split('/') : [];
    if (tablespace) bytesIn.set(tablespace, Number.POSITIVE_INFINITY);
    else if (below && top !== 'pg_wal') bytesIn.set(join(dir, top), (bytesIn.get(join(dir, top)) ?? 0) + size);
  }
  const large = [...bytesIn].flatMap(([point, bytes]) => (bytes >= MOUNTED_BYTES_MIN ? point : []));
  return large.filter((point) => !large.some((other) => other !== point && isWithin(point, other)));
}

/** Every server reads most of these, and the restore itself some. */
export function isNeededAtOnce({ location, size }: LazyFile, dir: string): boolean {
  return dirname(location) === join(dir, 'global') && size < MOUNTED_BYTES_MIN;
}

/** The directory of the largest database, if there is one. */
export function likelyDatabases(files: readonly LazyFile[]): string[] {
  const databases = files.filter(({ location, size }) => isSmallCatalog(location, size));
  const bytesIn = new Map(databases.map(({ location }) => [dirname(location), 0]));
  for (const { location, size } of files) {
    const before = bytesIn.get(dirname(location));
    if (before !== undefined) bytesIn.set(dirname(location), before + size);
  }
  return [...bytesIn.keys()].sort((a, b) => (bytesIn.get(b) ?? 0) - (bytesIn.get(a) ?? 0)).slice(0, 1);
}

export function clusterAppearance(dir: string): Appearance {
  const shown = join(dir, CONTROL_FILE_PATH);
  const stored = locationUntilFinished(CONTROL_FILE_PATH, shown) as string;
  return { aliases: new Map(linkStatus(stored) ? [[shown, stored]] : []), hidden: new Set(), attributes: new Map() };
}
