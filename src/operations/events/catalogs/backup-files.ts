import { basename, dirname } from 'node:path';
import type { MirroredBackup } from '../../../mirrors/backup.js';
import type { MirroredEntry } from '../../../mirrors/file-list.js';
import { RELATION_MAP_NAME } from '../../../postgres/relation-map.js';
import type { FileEntry } from '../../../repository/spans/file-list.js';

type File = MirroredEntry & FileEntry;

const DATABASE_DIRECTORY = /^(?:global|(?:base|pg_tblspc\/\d+\/[^/]+)\/(\d+))$/;

/** The few files of a backup that names are read from. Its list can have millions, so that is not kept. */
export class BackupFiles {
  readonly #backup: MirroredBackup;
  readonly #usual: ReadonlyMap<string, File>;
  readonly #directories = new Map<number, string>();
  /** The directory in which a catalog was last looked for that has been rewritten, and so has another name. */
  #searched: { readonly directory: string; readonly files: ReadonlyMap<string, File> } | undefined;

  /** A catalog's file is named after its OID at first. */
  static async open(backup: MirroredBackup, catalogs: readonly number[]): Promise<BackupFiles> {
    const names = new Set([RELATION_MAP_NAME, ...catalogs.map(String)]);
    const isUsual = (path: string): boolean =>
      dirname(path) === 'pg_xact' || names.has(basename(path).replace(/\.\d+$/, ''));
    return new BackupFiles(backup, await filesWhere(backup, isUsual));
  }

  private constructor(backup: MirroredBackup, usual: ReadonlyMap<string, File>) {
    this.#backup = backup;
    this.#usual = usual;
    for (const path of usual.keys()) {
      const match = basename(path) === RELATION_MAP_NAME && DATABASE_DIRECTORY.exec(dirname(path));
      if (match) this.#directories.set(Number(match[1] ?? 0), match[0]);
    }
  }

  /** Their OIDs, and 0 for the shared catalogs. */
  get databases(): number[] {
    return [...this.#directories.keys()];
  }

  relationMap(database: number): Promise<Buffer | null> {
    return this.#read(`${this.#directories.get(database)}/${RELATION_MAP_NAME}`);
  }

  commitLogSegment(name: string): Promise<Buffer | null> {
    return this.#read(`pg_xact/${name}`);
  }

  /** The pages of a relation, in order. None if the backup lacks it. */
  async *pages(database: number, fileNumber: number, pageBytes: number): AsyncGenerator<Buffer> {
    const directory = this.#directories.get(database);
    if (directory === undefined) return;
    const path = `${directory}/${fileNumber}`;
    const files = this.#usual.has(path) ? this.#usual : await this.#filesIn(directory);
    for (let segment = 1, file = files.get(path); file; file = files.get(`${path}.${segment++}`)) {
      for await (const content of this.#backup.pieces(file)) {
        for (let at = 0; at < content.length; at += pageBytes) yield content.subarray(at, at + pageBytes);
      }
    }
  }

  async #filesIn(directory: string): Promise<ReadonlyMap<string, File>> {
    if (this.#searched?.directory !== directory)
      this.#searched = { directory, files: await filesWhere(this.#backup, (path) => dirname(path) === directory) };
    return this.#searched.files;
  }

  async #read(path: string): Promise<Buffer | null> {
    const file = this.#usual.get(path);
    return file && file.size > 0 ? this.#backup.read(file) : null;
  }
}

async function filesWhere(backup: MirroredBackup, isWanted: (path: string) => boolean): Promise<Map<string, File>> {
  const files = new Map<string, File>();
  for await (const entry of backup.entries())
    if (entry.type === 'file' && isWanted(entry.path)) files.set(entry.path, entry);
  return files;
}
