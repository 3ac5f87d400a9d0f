import { join } from 'node:path';
import { BackupError } from '../errors.js';
import type { IoChoice } from '../io/direct-file.js';
import { exists, readIfPresent } from '../io/optional-file.js';
import { CONTROL_FILE_PATH, type ControlFile, readControlFile } from './control-file.js';

const VERSION_MIN = 13;
const VERSION_MAX = 18;

export interface DataDirectory {
  /** Real and absolute. */
  readonly dir: string;
  /** The major version. */
  readonly version: number;
  /** As it was when the directory was inspected. */
  readonly control: ControlFile;
  readonly io: IoChoice;
}

/** Null when `dir` shows no sign of being a cluster. Half a cluster is an error: copied plainly it would be useless. */
export async function inspectDataDirectory(dir: string, io: IoChoice = 'auto'): Promise<DataDirectory | null> {
  const versionText = await readIfPresent(join(dir, 'PG_VERSION'));
  const hasControl = await exists(join(dir, CONTROL_FILE_PATH));
  if (versionText === null && !hasControl) return null;
  if (versionText === null || !hasControl) {
    const [present, missing] = hasControl ? [CONTROL_FILE_PATH, 'PG_VERSION'] : ['PG_VERSION', CONTROL_FILE_PATH];
    throw new BackupError(
      'CONTROL_FILE_DAMAGED',
      `${dir} looks like a damaged cluster: it has ${present} but no ${missing}`,
      {
        hint: 'name the whole data directory (SHOW data_directory), and check that no restore or upgrade was left unfinished',
      },
    );
  }
  const version = Number(versionText);
  if (!Number.isInteger(version) || version < VERSION_MIN || version > VERSION_MAX) {
    const found = JSON.stringify(versionText.trim().slice(0, 20));
    throw new BackupError(
      'POSTGRES_UNSUPPORTED',
      `PG_VERSION in ${dir} says ${found}, which is not a supported version`,
      {
        hint: `PostgreSQL ${VERSION_MIN} to ${VERSION_MAX} can be backed up; use pg_basebackup for others`,
      },
    );
  }
  return { dir, version, control: await readControlFile(dir, io), io };
}
