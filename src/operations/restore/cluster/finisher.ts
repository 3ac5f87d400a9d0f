import { rename, rm } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { crc32c } from '../../../common/crc32c.js';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { encodePath, isWithin } from '../../../common/paths.js';
import type { IoChoice } from '../../../io/direct-file.js';
import { syncDirectory } from '../../../io/whole-file.js';
import { BackupManifestEncoder } from '../../../postgres/backup-manifest.js';
import { AUTO_FILE } from '../../../postgres/config/seal.js';
import { CONTROL_FILE_PATH } from '../../../postgres/control-file.js';
import { ORIGINAL_FILE, RECOVERY_PLAN_FILE } from '../../../postgres/file-classes.js';
import { mayHaveSubscriptions } from '../../../postgres/subscription-catalog.js';
import type { Entry } from '../../../repository/spans/file-list.js';
import { BULK } from '../../../repository/spans/file-list-check.js';
import type { RecoverySetup } from '../recovery/setup.js';
import { type RecoveryFile, recoveryFiles } from '../recovery/wal-files.js';
import { GeneratedFile } from '../target/generated-file.js';
import { REPLAY_LOCK } from '../target/unfinished-marker.js';
import type { Attributes } from '../worker/file-writer.js';
import type { PlacedFile, WrittenFile } from '../write-files.js';
import { encodeNotes, type NoteTaker } from './original.js';
import type { SettingsOptions } from './overrides.js';
import { type ClusterSettings, planClusterSettings, withoutSeal } from './settings.js';

const WAITING_SUFFIX = '.unfinished';

type ManifestLine = Parameters<BackupManifestEncoder['file']>[0];

interface ClusterFinisherOptions
  extends Pick<SettingsOptions, 'dir' | 'sourceDir' | 'cluster' | 'keepArchiving' | 'beforeRead'> {
  readonly recovery: RecoverySetup;
  readonly noteTaker: NoteTaker;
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

  /** Hears of every entry of the backup. */
  see(entry: Entry): void {
    this.#options.noteTaker.see(entry);
  }

  /** Where a file should really be written; null for one that is left out. */
  place(file: PlacedFile): PlacedFile | null {
    const location = locationUntilFinished(file.entry.path, file.location);
    if (location === null) return null;
    return location === file.location ? file : { ...file, location };
  }

  async note({ entry: { path, size }, location, attributes, crc32c }: WrittenFile): Promise<void> {
    const line = { path, size, mtime: mtimeOf(attributes), crc32c };
    const { dir } = this.#options;
    if (path.startsWith('pg_tblspc/') && isWithin(location, dir) && relative(dir, location) !== path) {
      // pg_verifybackup meets the files of a tablespace inside the data directory twice.
      await this.#list({ ...line, path: relative(dir, location) });
    }
    if (BULK.test(path) && path !== CONTROL_FILE_PATH) await this.#list(line);
    else this.#heldBack.set(path, line);
  }

  /** Call when every file is written. With `isLocked`, only a supervised server can start until `unlock`. */
  async writeOwnFiles(isLocked = this.#options.recovery.method.kind === 'supervised'): Promise<ClusterSettings> {
    const { dir, recovery, keepArchiving, noteTaker } = this.#options;
    const { method, replay, server } = recovery;
    for await (const file of recoveryFiles(recovery, keepArchiving)) await this.#write(file);
    const isInPlace = (name: string): boolean =>
      /^\d+$/.test(name) && Boolean(linkStatus(join(dir, 'pg_tblspc', name))?.isDirectory());
    const hasInPlace = (listNames(join(dir, 'pg_tblspc')) ?? []).some(isInPlace);
    const planned = await planClusterSettings({
      ...this.#options,
      standby: recovery.report.standby,
      walClashes: replay.isForeign,
      limits: method.kind === 'supervised' || server ? replay.limits : undefined,
      recovery: server ? (current) => server.settings(current, hasInPlace) : undefined,
    });
    for (const file of planned.files) await this.#write(file);
    if (isLocked) await this.#write({ path: AUTO_FILE, content: Buffer.from(REPLAY_LOCK) });
    else if (method.kind !== 'server') {
      const autoText = await this.#withoutNeedlessHold(planned.autoText);
      if (autoText !== planned.autoText) await this.#write({ path: AUTO_FILE, content: encodePath(autoText) });
    }
    if (server?.restoreCommand)
      await this.#write({ path: RECOVERY_PLAN_FILE, content: Buffer.from(`${JSON.stringify(server.plan)}\n`) });
    const notes = noteTaker.notes(keepArchiving);
    if (notes) await this.#write({ path: ORIGINAL_FILE, content: encodeNotes(notes) });
    for (const line of this.#heldBack.values()) await this.#list(line);
    await this.#manifest.append(Buffer.from(this.#encoder.end()));
    await this.#manifest.finish();
    return planned;
  }

  /** After a supervised replay, this is what lets the cluster start. */
  async unlock(autoText: string): Promise<void> {
    const { dir } = this.#options;
    const settled = await this.#withoutNeedlessHold(autoText);
    await syncDirectory(dir);
    await this.#generate(AUTO_FILE + WAITING_SUFFIX, encodePath(settled)).finish();
    await rename(encodePath(join(dir, AUTO_FILE + WAITING_SUFFIX)), encodePath(join(dir, AUTO_FILE)));
    await syncDirectory(dir);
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

  /** Call only when no WAL awaits replay. A subscription that is made on the copy later is the copy's own. */
  async #withoutNeedlessHold(autoText: string): Promise<string> {
    const isNeeded = await mayHaveSubscriptions(this.#options.dir);
    return isNeeded ? autoText : withoutSeal(autoText, 'max_logical_replication_workers');
  }

  async #write({ path, content }: RecoveryFile): Promise<void> {
    if (content === null) return rm(encodePath(join(this.#options.dir, path)), { force: true });
    await this.#generate(path === CONTROL_FILE_PATH ? path + WAITING_SUFFIX : path, content).finish();
    if (path.startsWith('pg_wal/') || path.endsWith('.signal')) return;
    const mtime = mtimeOf(this.#options.attributes);
    this.#heldBack.set(path, { path, size: content.length, mtime, crc32c: crc32c(content) });
  }

  #list(line: ManifestLine): Promise<void> {
    return this.#manifest.append(Buffer.from(this.#encoder.file(line)));
  }

  #generate(path: string, start: Buffer): GeneratedFile {
    return new GeneratedFile(join(this.#options.dir, path), start, this.#options);
  }
}

/** Where the file at `path` of a cluster's backup lies until its restore is whole; null for one that is left out. */
export function locationUntilFinished(path: string, location: string): string | null {
  // The server would relink the tablespaces to the places in this map. The restore makes the links itself.
  if (path === 'tablespace_map') return null;
  return path === CONTROL_FILE_PATH ? location + WAITING_SUFFIX : location;
}

function mtimeOf({ mtime }: Attributes): Date {
  return new Date(Number(mtime) * 1000);
}
