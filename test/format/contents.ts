import { createHash } from 'node:crypto';
import { lstatSync, readFileSync, readlinkSync } from 'node:fs';
import { contentOf, entriesOf } from './reader/files.js';
import type { Backup, Repository } from './reader/repository.js';
import { bytesOf } from './reader/restore.js';

/** By path: the mode, and a file's digest or a link's target. */
export type Contents = Record<string, string>;

export function digestOf(bytes: Buffer | string): string {
  return createHash('sha256').update(bytes).digest('hex').slice(0, 16);
}

/** As the independent reader finds them. */
export function contentsOfBackup(repository: Repository, backup: Backup): Contents {
  const described = entriesOf(repository, backup).map((entry) => {
    if (entry.type === 'symlink') return [entry.path, `-> ${bytesOf(entry.target).toString('latin1')}`];
    const content = entry.type === 'file' ? digestOf(contentOf(repository, backup.source, entry)) : 'directory';
    return [entry.path, `${entry.mode.toString(8)} ${content}`];
  });
  return Object.fromEntries(described);
}

/** The same of `paths` on disk. A tablespace's link counts as its directory. */
export function contentsOnDisk(dir: string, paths: string[]): Contents {
  const described = paths.map((path) => {
    const location = bytesOf(`${dir}/${path}${/^pg_tblspc\/\d+$/.test(path) ? '/' : ''}`);
    const stats = lstatSync(location);
    if (stats.isSymbolicLink()) return [path, `-> ${readlinkSync(location, 'latin1')}`];
    const content = stats.isFile() ? digestOf(readFileSync(location)) : 'directory';
    return [path, `${(stats.mode & 0o7777).toString(8)} ${content}`];
  });
  return Object.fromEntries(described);
}
