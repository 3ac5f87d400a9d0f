import { statSync } from 'node:fs';
import { join } from 'node:path';
import { BackupError } from '../common/errors.js';
import { exists, readIfPresent } from '../common/optional-file.js';
import { encodePath } from '../common/paths.js';
import type { IoChoice } from '../io/direct-file.js';
import { CONTROL_FILE_PATH, type ControlFile, readControlFile } from './control-file.js';
import { SERVE_DIRECTORY } from './file-classes.js';
import { unsupported, VERSIONS } from './versions.js';

const PRIVATE = { directory: 0o700, file: 0o600 };
const GROUP_ACCESS = { directory: 0o750, file: 0o640 };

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
  if (!hasControl && (await exists(join(dir, SERVE_DIRECTORY)))) {
    throw new BackupError(
      'CONTROL_FILE_DAMAGED',
      `${dir} was left by a serve that did not finish, and has no pg_control`,
      {
        hint: 'run the same `direct-backup serve` again, which resumes a --fill; it may hold commits that exist nowhere else',
      },
    );
  }
  if (versionText === null || !hasControl) {
    const [present, missing] = hasControl ? [CONTROL_FILE_PATH, 'PG_VERSION'] : ['PG_VERSION', CONTROL_FILE_PATH];
    const message = `${dir} looks like a damaged cluster: it has ${present} but no ${missing}`;
    throw new BackupError('CONTROL_FILE_DAMAGED', message, {
      hint: 'name the whole data directory (SHOW data_directory), and check that no restore or upgrade was left unfinished',
    });
  }
  const version = Number(versionText);
  const facts = VERSIONS.get(version);
  if (!facts) {
    const found = JSON.stringify(versionText.trim().slice(0, 20));
    throw unsupported(`PG_VERSION in ${dir} says ${found}, which is not a supported version`);
  }
  const control = await readControlFile(dir, io);
  if (control.layout.version !== facts.control.version) {
    throw unsupported(
      `${join(dir, CONTROL_FILE_PATH)} has layout version ${control.layout.version}, ` +
        `but that of PostgreSQL ${version} is ${facts.control.version}`,
    );
  }
  return { dir, version, control, io };
}

/** The modes that the server gives to what it makes in the data directory `dir`, by the server's own rule. */
export function clusterModes(dir: string): { readonly directory: number; readonly file: number } {
  const { mode } = statSync(encodePath(dir));
  return (mode & GROUP_ACCESS.directory) === GROUP_ACCESS.directory ? GROUP_ACCESS : PRIVATE;
}
