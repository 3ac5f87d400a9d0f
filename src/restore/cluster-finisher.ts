import { rename } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { crc32c } from '../io/crc32c.js';
import type { IoChoice } from '../io/direct-file.js';
import { encodePath, isWithin } from '../io/path-bytes.js';
import { readWholeFile, syncDirectory } from '../io/whole-file.js';
import type { Attributes } from '../pipeline/span-output.js';
import { BackupManifestEncoder } from '../postgres/backup-manifest.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import {
  CONTROL_FILE_MAX_BYTES,
  CONTROL_FILE_PATH,
  type ControlFile,
  parseControlFile,
} from '../postgres/control-file.js';
import { BULK } from '../repository/outline.js';
import { planClusterSettings } from './cluster-settings.js';
import { GeneratedFile } from './generated-file.js';
import { aimAtBackupEnd } from './recovery-backup-end.js';
import type { RecoverySetup } from './recovery-setup.js';
import type { PlacedFile, WrittenFile } from './write-files.js';

const WAITING_SUFFIX = '.unfinished';

type ManifestLine = Parameters<BackupManifestEncoder['file']>[0];

interface ClusterFinisherOptions {
  readonly dir: string;
  readonly sourceDir: string;
  readonly cluster: ClusterInfo;
  readonly keepArchiving: boolean;
  readonly recovery: RecoverySetup;
  readonly io: IoChoice;
  /** For the files that the restore makes up itself. */
  readonly attributes: Attributes;
}

/** What a cluster needs beyond its files: its WAL, safe settings, a backup_manifest, and pg_control last of all. */
export class ClusterFinisher {
  readonly #options: ClusterFinisherOptions;
  readonly #encoder: BackupManifestEncoder;
  readonly #manifest: GeneratedFile;
  readonly #heldBack = new Map<string, ManifestLine>();

  constructor(options: ClusterFinisherOptions) {
    this.#options = options;
    this.#encoder = new BackupManifestEncoder(options.cluster);
    this.#manifest = this.#generate('backup_manifest', Buffer.from(this.#encoder.start()));
  }

  /** Where a file should really be written; null for one that is left out. */
  place(file: PlacedFile): PlacedFile | null {
    // The server would relink the tablespaces to the places in this map. The restore makes the links itself.
    if (file.entry.path === 'tablespace_map') return null;
    return file.entry.path === CONTROL_FILE_PATH ? { ...file, location: file.location + WAITING_SUFFIX } : file;
  }

  async note({ entry: { path, size }, location, attributes, crc32c }: WrittenFile): Promise<void> {
    const line = { path, size, mtime: mtimeOf(attributes), crc32c };
    const { dir } = this.#options;
    if (path.startsWith('pg_tblspc/') && isWithin(location, dir) && relative(dir, location) !== path) {
      // pg_verifybackup meets the files of a tablespace inside the data directory twice.
      await this.#list({ ...line, path: relative(dir, location) });
    }
    if (BULK.test(path)) await this.#list(line);
    else this.#heldBack.set(path, line);
  }

  /** Call when every file is written. Returns warnings. */
  async writeOwnFiles(): Promise<string[]> {
    const { recovery } = this.#options;
    for await (const { path, content } of recovery.files()) await this.#generate(path, content).finish();
    const settings = await aimAtBackupEnd(recovery.settings, this.#options);
    const limits = await this.#neededLimits();
    const { files, warnings } = await planClusterSettings({ ...this.#options, settings, limits });
    for (const { path, content } of files) {
      await this.#generate(path, content).finish();
      this.#heldBack.set(path, {
        path,
        size: content.length,
        mtime: mtimeOf(this.#options.attributes),
        crc32c: crc32c(content),
      });
    }
    for (const line of this.#heldBack.values()) await this.#list(line);
    await this.#manifest.append(Buffer.from(this.#encoder.end()));
    await this.#manifest.finish();
    return warnings;
  }

  /** PostgreSQL does not start without pg_control, so this comes when all else is durable. */
  async makeStartable(): Promise<void> {
    const location = join(this.#options.dir, CONTROL_FILE_PATH);
    await rename(encodePath(location + WAITING_SUFFIX), encodePath(location));
    await syncDirectory(dirname(location));
  }

  close(): Promise<void> {
    return this.#manifest.close();
  }

  async #neededLimits(): Promise<ControlFile['limits'] | undefined> {
    const { dir, io, recovery } = this.#options;
    if (!recovery.outline.standby && recovery.outline.restoreCommand === null) return undefined;
    const location = join(dir, CONTROL_FILE_PATH) + WAITING_SUFFIX;
    return parseControlFile(await readWholeFile(location, { maxBytes: CONTROL_FILE_MAX_BYTES, io }))?.limits;
  }

  #list(line: ManifestLine): Promise<void> {
    return this.#manifest.append(Buffer.from(this.#encoder.file(line)));
  }

  #generate(path: string, start: Buffer): GeneratedFile {
    return new GeneratedFile(join(this.#options.dir, path), start, this.#options);
  }
}

function mtimeOf({ mtime }: Attributes): Date {
  return new Date(Number(mtime) * 1000);
}
