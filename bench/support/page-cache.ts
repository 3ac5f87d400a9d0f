import { execFileSync, spawn } from 'node:child_process';
import { successOf } from '../../test/support/servers/processes.js';

const PAGE_BYTES = Number(execFileSync('getconf', ['PAGESIZE'], { encoding: 'utf8' }));

/** Drops the files under `dirs`, and no others, from the page cache. */
export async function evict(dirs: string[]): Promise<void> {
  // The kernel keeps dirty pages, and writing them later would slow whatever is measured next.
  await successOf(spawn('sync', ['--file-system', ...dirs]));
  await successOf(spawn('vmtouch', ['-e', ...dirs]));
}

export async function warm(files: string[]): Promise<void> {
  await successOf(spawn('vmtouch', ['-t', ...files]));
}

/** Asks vmtouch rather than the library, so that the tool under test does not mark its own work. */
export async function cachedBytesUnder(dirs: string[], { skip }: { skip?: string } = {}): Promise<number> {
  const { stdout } = await successOf(spawn('vmtouch', [...(skip ? ['-i', skip] : []), ...dirs]));
  const pages = /Resident Pages: (\d+)/.exec(stdout)?.[1];
  if (pages === undefined) throw new Error(`cannot read vmtouch's output: ${stdout}`);
  return Number(pages) * PAGE_BYTES;
}
