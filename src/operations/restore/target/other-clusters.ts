// A restore keeps out of other clusters, even of their empty directories: a server trips over what it finds there.
import { basename, dirname, join } from 'node:path';
import { usageError } from '../../../common/errors.js';
import { linkStatus } from '../../../common/live-files.js';
import { isWithin, resolveExisting } from '../../../common/paths.js';
import { unlessHidden } from '../../../postgres/running-servers.js';

/** A tablespace's location can be shared; only this subdirectory is a cluster's. */
const VERSION_DIRECTORY = /^PG_\d+(\.\d)?_\d{9}$/;

/** Fails if the absolute path `place`, of a restore into `dir`, lies in another cluster, as written or through links. */
export async function refuseInsideCluster(place: string, dir: string, hint: string): Promise<void> {
  const [{ real }, { real: own }] = [await resolveExisting(place), await resolveExisting(dir)];
  for (const outer of new Set([real, ...parentsOf(real), ...parentsOf(place)])) {
    const what = partOfCluster(outer, outer !== real);
    if (what === null) continue;
    const { real: found } = await resolveExisting(outer);
    // A delta restore leaves a cluster where it already is.
    if (isWithin(own, found) ? isDataDirectory(own) : isWithin(found, own)) continue;
    throw usageError(`cannot restore into ${place}: it is inside ${outer}, another cluster's ${what}`, hint);
  }
}

// What the place itself holds is for the checks that it is empty, or the restore's own.
function partOfCluster(path: string, byContent: boolean): string | null {
  if (VERSION_DIRECTORY.test(basename(path))) return 'tablespace';
  if (!byContent) return null;
  if (isDataDirectory(path)) return 'data directory';
  return has(path, 'archive_status') ? 'WAL directory' : null;
}

function isDataDirectory(path: string): boolean {
  return has(path, 'PG_VERSION') && has(path, 'global');
}

function has(path: string, name: string): boolean {
  return unlessHidden(() => linkStatus(join(path, name))) !== null;
}

function parentsOf(path: string): string[] {
  const parent = dirname(path);
  return parent === path ? [] : [parent, ...parentsOf(parent)];
}
