import { closeSync, lstatSync, openSync, readSync } from 'node:fs';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import { fileError, hasCode, usageError } from '../../common/errors.js';
import { ownHome } from '../../linux/accounts.js';

const SYSTEM_CONFIG = '/etc/direct-backup/config.toml';
const CONFIG_KIB_MAX = 64;

export interface TomlFile {
  readonly path: string;
  readonly bytes: Buffer;
}

/** Where to look when no file is named, the weakest first. bin/direct-backup watches the same places. */
export function usualConfigPaths(env: NodeJS.ProcessEnv): string[] {
  const { XDG_CONFIG_HOME: named } = env;
  const home = ownHome();
  // Never a relative one, or a data directory's content would configure wal-push.
  const base = named && isAbsolute(named) ? named : home && join(home, '.config');
  return base ? [SYSTEM_CONFIG, join(base, 'direct-backup/config.toml')] : [SYSTEM_CONFIG];
}

/** The named file, which must exist, or else those of the usual ones that do. Empty ones are left out. */
export function readConfigFiles(named: string | undefined, usual: readonly string[]): TomlFile[] {
  const paths = named === undefined ? usual.filter(mayExist) : [resolve(named)];
  return paths.map((path) => ({ path, bytes: readWhole(path) })).filter(({ bytes }) => bytes.length > 0);
}

function mayExist(path: string): boolean {
  try {
    return lstatSync(path, { throwIfNoEntry: false }) !== undefined;
  } catch (error) {
    if (!hasCode(error, 'EACCES')) return !hasCode(error, 'ENOTDIR');
  }
  // Our own folder being closed is a fault. A closed home is someone else's: sudo and su can leave HOME as it was.
  try {
    return lstatSync(dirname(path), { throwIfNoEntry: false }) !== undefined;
  } catch {
    return false;
  }
}

// To the limit and no further, whatever stat says: it may be a pipe.
function readWhole(path: string): Buffer {
  const buffer = Buffer.allocUnsafe(CONFIG_KIB_MAX * 1024 + 1);
  let length = 0;
  let fd: number | undefined;
  try {
    fd = openSync(path, 'r');
    for (let count = -1; count !== 0 && length < buffer.length; length += count) {
      count = readSync(fd, buffer, length, buffer.length - length, null);
    }
  } catch (error) {
    if (hasCode(error, 'EISDIR')) {
      throw usageError(`the configuration file ${path} is a directory`, `name a file, such as ${path}/config.toml`);
    }
    const { message, hint } = fileError(error, `read the configuration file ${path}`);
    throw usageError(message, `${hint}; --config /dev/null runs without one`);
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
  if (length < buffer.length) return buffer.subarray(0, length);
  throw usageError(`the configuration file ${path} is larger than ${CONFIG_KIB_MAX} KiB`, 'check the path');
}
