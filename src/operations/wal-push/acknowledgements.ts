import { mkdir, readdir, readFile, rm, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { encodePath } from '../../common/paths.js';
import { clusterModes } from '../../postgres/data-directory.js';

/** Backup tools and pg_rewind skip what is in pg_stat_tmp, so no copy of the cluster inherits these. */
const DIRECTORY = 'pg_stat_tmp/direct-backup-archived';
const EARLIER_SUFFIX = '-earlier';
/** File times pass through a double and are cut to microseconds. */
const TIME_SLACK_MS = 0.01;

/**
 * Notes that tell the launcher (bin/direct-backup) which files are already archived. `NAME` holds the key. A shell can
 * only ask which of two files is newer, so its time and that of `NAME-earlier` enclose the time of the file as it was
 * read. Losing a note costs only time, so none is synced.
 */
export class Acknowledgements {
  readonly #directory: string;
  readonly #line: string;
  readonly #modes: ReturnType<typeof clusterModes>;

  constructor(dataDirectory: string, key: string) {
    this.#directory = join(dataDirectory, DIRECTORY);
    this.#line = `${key}\n`;
    this.#modes = clusterModes(dataDirectory);
  }

  /** Deletes every note but those of this key for the `waiting` files, and returns the names that keep theirs. */
  async sweep(waiting: readonly string[]): Promise<Set<string>> {
    const notes = new Set(await readdir(this.#path(''), 'utf8').catch(() => []));
    const kept = new Set<string>();
    for (const name of waiting) {
      if (notes.has(name) && (await readFile(this.#path(name), 'utf8')) === this.#line) kept.add(name);
    }
    const stale = kept.size === 0 ? [''] : [...notes].filter((note) => !kept.has(note.replace(EARLIER_SUFFIX, '')));
    await Promise.all(stale.map((note) => rm(this.#path(note), { recursive: true, force: true })));
    return kept;
  }

  /** Call it only once the file is durable in the archive. */
  async add(name: string, modifiedAtMs: number): Promise<void> {
    await mkdir(this.#path(''), { recursive: true, mode: this.#modes.directory });
    await this.#write(name + EARLIER_SUFFIX, '', modifiedAtMs - TIME_SLACK_MS);
    await this.#write(name, this.#line, modifiedAtMs + TIME_SLACK_MS);
  }

  async #write(note: string, text: string, timeMs: number): Promise<void> {
    await writeFile(this.#path(note), text, { mode: this.#modes.file });
    await utimes(this.#path(note), timeMs / 1000, timeMs / 1000);
  }

  #path(note: string): ReturnType<typeof encodePath> {
    return encodePath(join(this.#directory, note));
  }
}
