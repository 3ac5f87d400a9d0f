// A restore's notes on the cluster that was backed up, from which `adopt` gives the copy its place.
import { join } from 'node:path';
import * as v from 'valibot';
import { BackupError } from '../../../common/errors.js';
import { readIfPresent } from '../../../common/optional-file.js';
import { isWithin } from '../../../common/paths.js';
import { SAVED_CONFIG_DIRECTORY } from '../../../postgres/config/discovery.js';
import { ORIGINAL_FILE, SAVED_SETTINGS_DIRECTORY } from '../../../postgres/file-classes.js';
import type { Summary } from '../../../repository/format/manifest.js';
import { SourceIdentity } from '../../../repository/format/source-identity.js';
import type { Entry } from '../../../repository/spans/file-list.js';

export const FILE_BITS = 0o644;
const DIRECTORY_BITS = 0o755;

// The cluster's owner can edit them, and root sets these modes.
const Mode = v.pipe(
  v.number(),
  v.transform((mode) => mode & DIRECTORY_BITS),
);

const Notes = v.object({
  sourceName: SourceIdentity.entries.name,
  /** This directory has taken the original's place. */
  isSuccessor: v.boolean(),
  dir: v.string(),
  startedAt: v.string(),
  /** Null unless it lay outside the data directory. */
  configFile: v.nullable(v.string()),
  authFiles: v.array(v.string()),
  /** Of what the backup saved from outside the data directory, by its path in there. The restored copies are private. */
  modes: v.record(v.string(), Mode),
  serverConfig: v.picklist(['saved', 'being put back', 'settled']),
  ownConfig: v.picklist(['saved', 'settled']),
});
export type OriginalNotes = v.InferOutput<typeof Notes>;

/** Gathers the notes while a backup's entries go by. */
export class NoteTaker {
  readonly #summary: Summary;
  readonly #gid: number;
  readonly #modes: Record<string, number> = {};

  /** `gid` is the group that the data directory had. */
  constructor(summary: Summary, gid: number) {
    this.#summary = summary;
    this.#gid = gid;
  }

  see({ path, type, mode, gid }: Entry): void {
    if (!isWithin(path, SAVED_CONFIG_DIRECTORY) && !isWithin(path, SAVED_SETTINGS_DIRECTORY)) return;
    // It will be in the cluster's group, which gets no more than it had.
    const group = gid === this.#gid ? mode & 0o70 : (mode & 0o7) << 3;
    const widest = type === 'directory' ? DIRECTORY_BITS : FILE_BITS;
    this.#modes[path] = (0o700 | group | (mode & 0o7)) & widest;
  }

  /** Null when the data directory is all that there is to the cluster. */
  notes(isSuccessor: boolean): OriginalNotes | null {
    const { source, dir, startedAt, postgres } = this.#summary;
    const configFile = externalConfigFile(this.#summary);
    if (source.name === null && configFile === null && !(SAVED_SETTINGS_DIRECTORY in this.#modes)) return null;
    const { hbaFile, identFile, hostsFile } = postgres?.config ?? {};
    return {
      sourceName: source.name,
      isSuccessor,
      dir,
      startedAt,
      configFile,
      authFiles: [hbaFile, identFile, hostsFile].flatMap((path) => path ?? []),
      modes: this.#modes,
      serverConfig: 'saved',
      ownConfig: 'saved',
    };
  }
}

/** The postgresql.conf of a backup's cluster, if that lay outside the data directory. */
export function externalConfigFile({ dir, postgres }: Summary): string | null {
  const path = postgres?.config.configFile;
  return path && !isWithin(path, dir) ? path : null;
}

export function encodeNotes(notes: OriginalNotes): Buffer {
  return Buffer.from(`${JSON.stringify(notes, null, 2)}\n`);
}

export async function readNotes(dir: string): Promise<OriginalNotes | null> {
  const path = join(dir, ORIGINAL_FILE);
  const text = await readIfPresent(path);
  try {
    return text === null ? null : v.parse(Notes, JSON.parse(text));
  } catch (cause) {
    throw new BackupError('USAGE', `${path} is not as the restore wrote it`, {
      hint: "delete it; the original's configuration and source name are then yours to bring back",
      cause,
    });
  }
}

/** The name under which the cluster in `dir` goes on, if it has replaced a source that had one. */
export async function inheritedSourceName(dir: string): Promise<string | undefined> {
  // What else is wrong with the directory is for the command to say.
  const notes = await readNotes(dir).catch((error: BackupError) =>
    error.code === 'USAGE' ? Promise.reject(error) : null,
  );
  return (notes?.isSuccessor && notes.sourceName) || undefined;
}

/** The `--source` of an archive_command that runs `wal-push`. */
export function sourceNameIn(command: string): string | undefined {
  return /\bwal-push\b.*?--source[= ]+['"]?([A-Za-z0-9][\w.-]{0,63})/.exec(command)?.[1];
}
