import { mkdir, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hash128 } from '../codec/hash.js';
import { clusterModes } from '../postgres/data-directory.js';

interface Notes {
  /** Relative, since a command under the launcher runs in the data directory. No copy of the cluster inherits it. */
  readonly directory: string;
  readonly rememberedMs: number;
}

const SLOW: Notes = { directory: 'pg_stat_tmp/direct-backup-laggards', rememberedMs: 60_000 };
/** As long as a standby waits before it asks again. */
const DOWN: Notes = { directory: 'pg_stat_tmp/direct-backup-down', rememberedMs: 5000 };

type Named = readonly { readonly url: string }[];

/**
 * The repositories that lately kept a command waiting, so that the next ones need not find that out again. This decides
 * only whom to wait for and whom to ask first, so a note that is lost or wrong costs nothing but time.
 */
export class SlowRepositories {
  readonly #urls = new Set<string>();
  readonly #notes: Notes | null;

  /** Without `isShared`, nothing is read from or left for other commands. */
  static load(all: Named, isShared: boolean): Promise<SlowRepositories> {
    return new SlowRepositories(isShared && all.length > 1 ? SLOW : null).#read(all);
  }

  /** Those that a standby has just given up on. */
  static loadDown(all: Named): Promise<SlowRepositories> {
    return new SlowRepositories(DOWN).#read(all);
  }

  private constructor(notes: Notes | null) {
    this.#notes = notes;
  }

  has(url: string): boolean {
    return this.#urls.has(url);
  }

  /** One that is known already keeps its time, and so gets a fair chance again once that is up. */
  async add(url: string): Promise<void> {
    if (this.#urls.has(url)) return;
    this.#urls.add(url);
    const notes = this.#notes;
    if (!notes) return;
    const modes = clusterModes('.');
    await mkdir(notes.directory, { recursive: true, mode: modes.directory })
      .then(() => writeFile(noteOf(notes, url), '\n', { mode: modes.file }))
      .catch(() => {});
  }

  async delete(url: string): Promise<void> {
    if (this.#urls.delete(url) && this.#notes) await rm(noteOf(this.#notes, url), { force: true }).catch(() => {});
  }

  async #read(all: Named): Promise<this> {
    if (!this.#notes) return this;
    for (const { url } of all) {
      const note = await stat(noteOf(this.#notes, url)).catch(() => null);
      if (note && Math.abs(Date.now() - note.mtimeMs) < this.#notes.rememberedMs) this.#urls.add(url);
    }
    return this;
  }
}

function noteOf({ directory }: Notes, url: string): string {
  return join(directory, hash128(Buffer.from(url)).toString('hex'));
}
