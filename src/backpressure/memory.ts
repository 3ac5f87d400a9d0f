// What one pass leaves for the next, which under a timer is another process.
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { hostStatePath } from '../repository/host-state.js';
import type { Controller } from './controller.js';
import type { Usage } from './service.js';
import type { WalBacklog } from './wal-backlog.js';

/** Raised whenever the shape changes. What does not match is forgotten, which costs one interval's knowledge. */
const VERSION = 1;

export interface Memory {
  readonly atMs: number;
  readonly backlog: WalBacklog;
  readonly usage: Usage | null;
  readonly cgroupDirectory: string | null;
  readonly controller: Controller;
}

export async function recall(dir: string): Promise<Memory | null> {
  try {
    const { version, memory } = JSON.parse(await readFile(hostStatePath('backpressure', dir), 'utf8'));
    return version === VERSION ? memory : null;
  } catch {
    return null;
  }
}

export async function remember(dir: string, memory: Memory): Promise<void> {
  const path = hostStatePath('backpressure', dir);
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await writeFile(`${path}.new`, JSON.stringify({ version: VERSION, dir, memory }), { mode: 0o600 });
  await rename(`${path}.new`, path);
}
