import { basename, dirname } from 'node:path';
import { BackupError } from '../errors.js';
import { CONTROL_FILE_PATH, type ControlFile, parseControlFile } from '../postgres/control-file.js';
import type { CarriedWal } from '../recovery/way.js';
import type { FileEntry } from '../repository/file-list.js';
import type { JointBackup } from './joint-backup.js';
import type { JointEntry } from './joint-list.js';

/** Of the files that a backup read after its tree, pg_control and the WAL that it carries. */
export class ClosingFiles {
  readonly #files: ReadonlyMap<string, JointEntry & FileEntry>;
  readonly #backup: JointBackup;

  static async of(backup: JointBackup): Promise<ClosingFiles> {
    const files = new Map<string, JointEntry & FileEntry>();
    for await (const entry of backup.entriesIn(['closing']))
      if (entry.type === 'file' && isWanted(entry)) files.set(entry.path, entry);
    return new ClosingFiles(files, backup);
  }

  private constructor(files: ReadonlyMap<string, JointEntry & FileEntry>, backup: JointBackup) {
    this.#files = files;
    this.#backup = backup;
  }

  get wal(): FileEntry[] {
    return [...this.#files.values()].filter(({ path }) => dirname(path) === 'pg_wal');
  }

  async control(): Promise<ControlFile> {
    const control = parseControlFile((await this.read(CONTROL_FILE_PATH)) ?? Buffer.alloc(0));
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

function isWanted({ path }: FileEntry): boolean {
  return path === CONTROL_FILE_PATH || dirname(path) === 'pg_wal';
}
