import { mkdir, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hash128 } from '../codec/hash.js';
import { clusterModes } from '../postgres/cluster-modes.js';

/** Relative, since a command under the launcher runs in the data directory. No copy of the cluster inherits it. */
const DIRECTORY = 'pg_stat_tmp/direct-backup-laggards';
const REMEMBERED_MS = 60_000;

/**
 * The repositories that lately kept a command waiting, so that the next ones need not find that out again. This decides
 * only whom to wait for and whom to ask first, so a note that is lost or wrong costs nothing but time.
 */
export class Laggards {
  readonly #urls = new Set<string>();
  readonly #isShared: boolean;

  /** Without `isShared`, nothing is read from or left for other commands. */
  static async load(all: readonly { readonly url: string }[], isShared: boolean): Promise<Laggards> {
    const laggards = new Laggards(isShared && all.length > 1);
    for (const { url } of laggards.#isShared ? all : []) {
      const note = await stat(noteOf(url)).catch(() => null);
      if (note && Math.abs(Date.now() - note.mtimeMs) < REMEMBERED_MS) laggards.#urls.add(url);
    }
    return laggards;
  }

  private constructor(isShared: boolean) {
    this.#isShared = isShared;
  }

  has(url: string): boolean {
    return this.#urls.has(url);
  }

  /** One that is known already keeps its time, and so gets a fair chance again once that is up. */
  async add(url: string): Promise<void> {
    if (this.#urls.has(url)) return;
    this.#urls.add(url);
    if (!this.#isShared) return;
    const modes = clusterModes('.');
    await mkdir(DIRECTORY, { recursive: true, mode: modes.directory })
      .then(() => writeFile(noteOf(url), '\n', { mode: modes.file }))
      .catch(() => {});
  }

  async delete(url: string): Promise<void> {
    if (this.#urls.delete(url) && this.#isShared) await rm(noteOf(url), { force: true }).catch(() => {});
  }
}

function noteOf(url: string): string {
  return join(DIRECTORY, hash128(Buffer.from(url)).toString('hex'));
}
