import { existsSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { messageOf } from '../../common/errors.js';
import { realPathOf } from '../../common/paths.js';
import { accountHome } from '../../linux/accounts.js';
import { settingsOnDisk } from '../../postgres/config/discovery.js';
import { SAVED_SETTINGS_DIRECTORY } from '../../postgres/file-classes.js';
import { readConfigFiles, type TomlFile, usualConfigPaths } from './config-files.js';

/** Those that the archive_command of the cluster in `dir` reads, as far as this user can. A push may be given others. */
export async function serverConfigFiles(dir: string, warn: (warning: string) => void): Promise<TomlFile[]> {
  // Whatever is wrong with the directory, the push itself reports.
  const real = await realPathOf(dir).catch(() => null);
  const command = (real && (await settingsOnDisk(real).catch(() => null))?.get('archive_command')) ?? '';
  if (!real || !/\bwal-push\b/.test(command)) return [];
  const after = (lead: string): string | undefined =>
    new RegExp(`${lead}(?:'([^']+)'|"([^"]+)"|([^\\s;]+))`).exec(command)?.slice(1).find(Boolean);
  const savedAt = (path: string): string => join(real, SAVED_SETTINGS_DIRECTORY, path);
  const warnOfMissing = (path: string): void =>
    warn(
      `archive_command reads ${path}, which is missing, so it is NOT in the backup; ` +
        (existsSync(savedAt(path)) ? `the original's is ${savedAt(path)}` : 'put it there, or run setup again'),
    );
  try {
    const named = after('(?:--config[= ]+|DIRECT_BACKUP_CONFIG=)');
    if (named) {
      // Only the server's shell knows what such a name stands for.
      if (/^~|[$`]/.test(named)) throw new Error(`its path, ${named}, is not written out`);
      const path = resolve(real, named);
      const stats = statSync(path, { throwIfNoEntry: false });
      if (!stats) warnOfMissing(path);
      return stats?.isFile() ? readConfigFiles(path, []) : [];
    }
    const home = after('XDG_CONFIG_HOME=') ?? join(accountHome(statSync(real).uid) ?? '/', '.config');
    const usual = usualConfigPaths({ XDG_CONFIG_HOME: home });
    const files = readConfigFiles(undefined, usual);
    // A restored cluster shows which of them its original had.
    if (files.length === 0 && !after('(?:--repo[= ]+|DIRECT_BACKUP_REPO=)'))
      for (const path of usual) if (existsSync(savedAt(path))) warnOfMissing(path);
    return files;
  } catch (error) {
    warn(`the configuration that archive_command reads is NOT in the backup: ${messageOf(error)}`);
    return [];
  }
}
