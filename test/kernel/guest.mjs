import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { allocateAligned } from '../../dist/io/aligned-buffer.js';
import { openDirect } from '../../dist/io/direct-file.js';

export const MIB = 2 ** 20;
export const PATIENCE_MS = 90_000;
const BLOCK_BYTES = 8 * MIB;
const MOUNT_POINT = '/run/checked';

/** Runs a program and returns its output. A failure throws with what it wrote to standard error. */
export function run(program, ...args) {
  return execFileSync(program, args, { encoding: 'utf8', stdio: 'pipe', env: { ...process.env, MDADM_NO_UDEV: '1' } });
}

/** Drops a file from the page cache. */
export function evictOwnFile(path) {
  run('sync', path);
  run('dd', `if=${path}`, 'iflag=nocache', 'count=0');
}

/** Writes a file without caching it. The text compresses quickly, which the emulated CPU needs. */
export async function writeColdFile(path, bytes) {
  const block = allocateAligned(BLOCK_BYTES).fill(`${path}\n`);
  const file = await openDirect(path, { access: 'create', io: 'direct' });
  try {
    for (let at = 0; at < bytes; at += BLOCK_BYTES) await file.write(block.subarray(0, bytes - at), at);
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Gives `use` the mount point, for as long as it runs. */
export async function mounted(mountArguments, use) {
  run('mount', '--mkdir', ...mountArguments, MOUNT_POINT);
  try {
    return await use(MOUNT_POINT);
  } finally {
    run('umount', MOUNT_POINT);
  }
}

export async function until(holds) {
  for (const startedAtMs = performance.now(); !holds(); await sleep(200)) {
    assert(performance.now() - startedAtMs < PATIENCE_MS, `it never came to hold: ${holds}`);
  }
}
