import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { decodePath, encodePath } from '../io/path-bytes.js';
import { nullIfAbsent, statIfPresent, syncIfUnsettled } from './directory-root.js';
import type { StoredObject } from './storage.js';

const STATS_IN_FLIGHT = 64;

/** The files at any depth below `prefix` of `root`, each durable. A directory that is not wanted is not entered. */
export async function* walkFiles(
  root: string,
  prefix: string,
  isWanted: (name: string) => boolean,
): AsyncIterable<StoredObject> {
  const entries = await readdir(encodePath(join(root, prefix)), 'buffer').catch(nullIfAbsent);
  // A repository at the top of its own volume holds a lost+found that only root may read.
  const names = (entries ?? [])
    .map((entry) => prefix + decodePath(entry))
    .filter((name) => name !== 'lost+found' && isWanted(name));
  let isSynced = false;
  for (let at = 0; at < names.length; at += STATS_IN_FLIGHT) {
    const batch = names.slice(at, at + STATS_IN_FLIGHT);
    const found = batch.map(async (name) => ({ name, stats: await statIfPresent(join(root, name)) }));
    for (const { name, stats } of await Promise.all(found)) {
      if (stats?.isDirectory()) yield* walkFiles(root, `${name}/`, isWanted);
      if (!stats?.isFile()) continue;
      if (!isSynced) isSynced = await syncIfUnsettled(join(root, prefix), stats);
      yield { name, bytes: stats.size, modifiedAt: stats.mtime };
    }
  }
}
