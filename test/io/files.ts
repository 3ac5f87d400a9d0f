import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdir, mkdtemp, readdir, readlink, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { onTestFinished } from 'vitest';
import { tempDir } from '../support/temp.js';

export const KIB = 1024;
export const MIB = 2 ** 20;

/** A file of random bytes, none of them cached. */
export async function coldFile(bytes: number, dir?: string, name = 'file') {
  const path = join(dir ?? (await tempDir()), name);
  const content = randomBytes(bytes);
  await writeFile(path, content);
  await evictOwnFile(path);
  return { path, content };
}

/** Drops a file from the page cache. The kernel would keep its dirty pages, so they are written first. */
export async function evictOwnFile(path: string) {
  await promisify(execFile)('sync', [path]);
  await promisify(execFile)('dd', [`if=${path}`, 'iflag=nocache', 'count=0']);
}

export async function tmpfsDir() {
  const dir = await mkdtemp('/dev/shm/direct-backup-test-');
  onTestFinished(() => rm(dir, { recursive: true }));
  return dir;
}

/** Writes files as the kernel shows them in /sys and /proc: one value and a newline. */
export async function writeTree(root: string, files: Record<string, string | number>) {
  for (const [name, value] of Object.entries(files)) {
    await mkdir(dirname(join(root, name)), { recursive: true });
    await writeFile(join(root, name), `${value}\n`);
  }
}

/** How many of this process's descriptors have `path` open. */
export async function descriptorsOn(path: string) {
  const fds = await readdir('/proc/self/fd');
  const targets = await Promise.all(fds.map((fd) => readlink(`/proc/self/fd/${fd}`).catch(() => '')));
  return targets.filter((target) => target === path).length;
}
