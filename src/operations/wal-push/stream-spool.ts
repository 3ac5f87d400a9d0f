// wal-stream has a spool like a helper's (helper-spool.ts), but cannot know the launcher's key. It notes where it
// archives in `serves`, and a wal-push that has just archived to the very same places makes its own key the `owner`.
import { readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { readIfPresent } from '../../common/optional-file.js';
import { clusterModes } from '../../postgres/data-directory.js';
import { SPOOLS_PARENT } from '../../workers/spools.js';

export const STREAM_SPOOL_PREFIX = 'direct-backup-stream.';
export const SERVES_NOTE = 'serves';

interface Destination {
  readonly url: string;
  readonly optional: boolean;
  readonly identity: string | null;
}

export function describeDestination(source: string, repositories: readonly Destination[]): string {
  const places = repositories.map(({ url, optional, identity }) => JSON.stringify([url, optional, identity]));
  return [source, ...places.sort(), ''].join('\n');
}

/** For a command under the launcher. Never rejects, since the next segment would only take longer. */
export async function handOverToStream(key: string, destination: string): Promise<void> {
  const handOver = async (spool: string): Promise<void> => {
    if ((await readIfPresent(join(spool, SERVES_NOTE))) === destination)
      await writeFile(join(spool, 'owner'), `${key}\n`, { mode: clusterModes('.').file });
  };
  for (const entry of await readdir(SPOOLS_PARENT).catch(() => []))
    if (entry.startsWith(STREAM_SPOOL_PREFIX)) await handOver(join(SPOOLS_PARENT, entry)).catch(() => {});
}
