// The directory of the helper that archives while WAL is busy, which it shares with the launcher (bin/direct-backup):
//   owner     the launcher's key
//   requests  a FIFO from the launcher: "TOKEN NAME"
//   replies   a FIFO to it: "warning: ..." lines, then the request itself once the file is archived
// A failure has no reply. The helper ends, which ends the FIFO, and the launcher runs the command, which says why.
// It does the same after 25 s without a reply, and when wal-stream, which has such a spool too, adds " declined".
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { readIfPresent } from '../../common/optional-file.js';
import { clusterModes } from '../../postgres/data-directory.js';
import { leaveBehind, removeSpools, SPOOLS_PARENT } from '../../workers/spools.js';
import { bundledProgram } from '../../workers/threads.js';
import type { WalPushOptions } from './wal-push.js';

export const HELPER_PREFIX = 'direct-backup-helper.';
export const HELPER_SPOOL_PREFIX = join(SPOOLS_PARENT, HELPER_PREFIX);
const STARTS_NOTE = join(SPOOLS_PARENT, 'direct-backup-starts');
const OPTIONS_VARIABLE = 'DIRECT_BACKUP_HELPER_OPTIONS';
/** WAL is busy when Node had to start this often within the time that a helper waits. */
const BUSY_STARTS = 3;
export const HELPER_IDLE_MS = 30_000;

export type HelperOptions = Omit<WalPushOptions, 'path' | 'signal' | 'onWarning' | 'onProgress'>;

/** For a command under the launcher that has just archived its file everywhere. It replaces any earlier helper. */
export async function startHelperIfBusy(options: HelperOptions): Promise<void> {
  if (!(await noteStart())) return;
  await removeSpools(HELPER_PREFIX);
  // A postmaster that is a container's first process adopts the helper, and takes any exit code but 0 for a crash of
  // its own. The shell hides even a kill for want of memory.
  const args = ['-c', '"$@"; exit 0', 'sh', process.execPath, bundledProgram('wal-helper')];
  await leaveBehind('/bin/sh', args, { [OPTIONS_VARIABLE]: JSON.stringify(options) });
}

/** In the helper: what it was started with. */
export function readHelperOptions(): HelperOptions {
  return JSON.parse(process.env[OPTIONS_VARIABLE] ?? '');
}

/** Returns whether WAL is busy, and if so counts afresh. */
async function noteStart(): Promise<boolean> {
  const nowMs = Date.now();
  const earlier = ((await readIfPresent(STARTS_NOTE)) ?? '').split(' ').map(Number);
  const starts = [...earlier.filter((atMs) => Math.abs(nowMs - atMs) < HELPER_IDLE_MS), nowMs];
  const isBusy = starts.length >= BUSY_STARTS;
  await writeFile(STARTS_NOTE, isBusy ? '' : starts.join(' '), { mode: clusterModes('.').file });
  return isBusy;
}
