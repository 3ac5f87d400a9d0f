import { execFile } from 'node:child_process';
import { chmodSync, constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { clusterModes } from '../../postgres/data-directory.js';

/** Makes the FIFOs that helper-spool.ts describes, in a spool of the cluster in `dir`. */
export async function openSpoolEnds(spool: string, dir: string): Promise<Record<'requests' | 'replies', Socket>> {
  const modes = clusterModes(dir);
  chmodSync(spool, modes.directory);
  await promisify(execFile)('mkfifo', ['-m', modes.file.toString(8), 'requests', 'replies'], { cwd: spool });
  // With both ends, it neither waits for the launcher nor sees an end of file between two of them.
  const open = (name: string, readable: boolean): Socket =>
    new Socket({ fd: openSync(join(spool, name), constants.O_RDWR | constants.O_NONBLOCK), readable });
  return { requests: open('requests', true), replies: open('replies', false) };
}
