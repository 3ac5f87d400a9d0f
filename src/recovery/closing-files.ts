import { basename, dirname } from 'node:path';
import { BackupError } from '../common/errors.js';
import type { MirroredBackup } from '../mirrors/backup.js';
import type { MirroredEntry } from '../mirrors/file-list.js';
import { CONTROL_FILE_PATH, type ControlFile, parseControlFile } from '../postgres/control-file.js';
import type { FileEntry } from '../repository/spans/file-list.js';
import type { CarriedWal } from './wal-path.js';

/** Of the files that a backup read after its tree, pg_control and the WAL that it carries. */
export class ClosingFiles {
  readonly #files: ReadonlyMap<string, MirroredEntry & FileEntry>;
  readonly #backup: MirroredBackup;

  static async of(backup: MirroredBackup): Promise<ClosingFiles> {
    const files = new Map<string, MirroredEntry & FileEntry>();
    for await (const entry of backup.entriesIn(['closing']))
      if (entry.type === 'file' && (entry.path === CONTROL_FILE_PATH || dirname(entry.path) === 'pg_wal'))
        files.set(entry.path, entry);
    return new ClosingFiles(files, backup);
  }

  private constructor(files: ReadonlyMap<string, MirroredEntry & FileEntry>, backup: MirroredBackup) {
    this.#files = files;
    this.#backup = backup;
  }

  get wal(): FileEntry[] {
    return [...this.#files.values()].filter(({ path }) => dirname(path) === 'pg_wal');
  }

  async control(): Promise<ControlFile> {
    const bytes = (await this.read(CONTROL_FILE_PATH)) ?? Buffer.alloc(0);
    const control = parseControlFile(bytes, `the backup's ${CONTROL_FILE_PATH}`);
    if (control) return control;
    throw new BackupError('OBJECT_DAMAGED', `the backup has no sound ${CONTROL_FILE_PATH}`, {
      hint: 'use another backup',
    });
  }

  async carriedWal(): Promise<CarriedWal> {
    return {
      control: await this.control(),
      names: this.wal.map(({ path }) => basename(path)),
      read: async (name) => (await this.read(`pg_wal/${name}`)) as Buffer,
      modifiedUs: (name) =>
        Math.floor(Number(BigInt(this.#files.get(`pg_wal/${name}`)?.mtimeNs ?? 0) / 1_000_000n)) * 1000,
    };
  }

  /** The whole file, checked; null when the backup has none at `path`. */
  async read(path: string): Promise<Buffer | null> {
    const file = this.#files.get(path);
    return file ? this.#backup.read(file) : null;
  }
}
