import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { decodePath, encodePath } from '../io/path-bytes.js';
import { nullIfAbsent, statIfPresent, syncIfUnsettled } from './directory-entries.js';
import { LOST_AND_FOUND, requirePart, requireReachable, signpostedFolder } from './directory-parts.js';
import type { StoredObject } from './storage.js';

const STATS_IN_FLIGHT = 64;

/**
 * The files at any depth below `prefix` of `root`, each durable. A directory that is not wanted is not entered.
 * It fails rather than leave out a part that is out of reach.
 */
export async function* walkFiles(
  root: string,
  prefix: string,
  isWanted: (name: string) => boolean,
): AsyncIterable<StoredObject> {
  const listed = await readdir(encodePath(join(root, prefix)), 'buffer').catch(nullIfAbsent);
  const entries = (listed ?? []).map((entry) => decodePath(entry)).filter((entry) => entry !== LOST_AND_FOUND);
  if (entries.length === 0) await requireReachable(root, prefix);
  for (const folder of entries.map(signpostedFolder)) {
    if (folder && isWanted(prefix + folder)) await requirePart(join(root, prefix, folder));
  }
  const names = entries.map((entry) => prefix + entry).filter(isWanted);
  let isSynced = false;
  for (let at = 0; at < names.length; at += STATS_IN_FLIGHT) {
    const batch = names.slice(at, at + STATS_IN_FLIGHT);
    const found = batch.map(async (name) => ({ name, stats: await statIfPresent(join(root, name)) }));
    for (const { name, stats } of await Promise.all(found)) {
      if (!stats) await requireReachable(root, name);
      if (stats?.isDirectory()) yield* walkFiles(root, `${name}/`, isWanted);
      if (!stats?.isFile()) continue;
      if (!isSynced) isSynced = await syncIfUnsettled(join(root, prefix), stats);
      yield { name, bytes: stats.size, modifiedAt: stats.mtime };
    }
  }
}
