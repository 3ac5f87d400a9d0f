import { appendFileSync, chmodSync, lchownSync, lutimesSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { contentOf, entriesOf } from './files.js';
import type { Backup, Repository } from './repository.js';

/** Writes every entry of a backup under `dir`, tablespaces too. Owners are set only by root. */
export function restoreFiles(repository: Repository, backup: Backup, dir: string): void {
  const entries = entriesOf(repository, backup).filter(
    ({ path }) => !(backup.summary.postgres && path === 'tablespace_map'),
  );
  for (const entry of entries) {
    const path = bytesOf(`${dir}/${entry.path}`);
    if (entry.type === 'directory') mkdirSync(path, { recursive: true });
    else if (entry.type === 'symlink') symlinkSync(bytesOf(entry.target), path);
    else writeFileSync(path, contentOf(repository, backup.source, entry));
  }
  for (const entry of entries.reverse()) {
    const path = bytesOf(`${dir}/${entry.path}`);
    if (process.getuid() === 0) lchownSync(path, entry.uid, entry.gid);
    if (entry.type !== 'symlink') chmodSync(path, entry.mode);
    // Node keeps microseconds, and rounds down.
    const seconds = (Number(BigInt(entry.mtimeNs) / 1000n) + 0.5) / 1e6;
    lutimesSync(path, seconds, seconds);
  }
}

/** Has the cluster in `dir` replay its source's whole archive, which is extracted into `walDir`. */
export function prepareRecovery(repository: Repository, backup: Backup, dir: string, walDir: string): void {
  for (const { name, bytes } of repository.wal(backup.source)) writeFileSync(join(walDir, name), bytes);
  const settings = [
    `restore_command = 'cp "${walDir}/%f" "%p"'`,
    'archive_mode = off',
    'allow_in_place_tablespaces = on',
  ];
  appendFileSync(join(dir, 'postgresql.auto.conf'), `\n${settings.join('\n')}\n`);
  writeFileSync(join(dir, 'recovery.signal'), '');
}

/** Of a path or a target. */
export function bytesOf(path: string): Buffer {
  const isRawByte = (character: string) => /^[\udc80-\udcff]$/.test(character);
  return Buffer.concat([...path].map((each) => Buffer.from(each, isRawByte(each) ? 'latin1' : 'utf8')));
}
