// While a restore replays WAL, the directory has its pg_control, and yet no other server may start from it. Every server
// reads postgresql.auto.conf, wherever its other files are, so until the very end that names a library which none can load.
import { join } from 'node:path';
import { readIfPresent } from '../io/optional-file.js';
import { formatSetting } from '../postgres/config-syntax.js';
import { AUTO_FILE } from '../postgres/seal.js';

export const REPLAY_LOCK = formatSetting(
  'shared_preload_libraries',
  '"this restore has not finished; run direct-backup restore again with --delta"',
);

export async function isLockedForReplay(dir: string): Promise<boolean> {
  return (await readIfPresent(join(dir, AUTO_FILE))) === REPLAY_LOCK;
}
