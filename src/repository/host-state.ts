import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, isAbsolute, join } from 'node:path';
import { hash128 } from '../codec/hash.js';
import { BackupError } from '../errors.js';
import { placeOf } from '../storage/storage-url.js';

/** Where backups go when no repository is named. */
export function defaultRepositoryPath(): string {
  return join(xdgDirectory('XDG_DATA_HOME', '.local/share'), 'repository');
}

/** An unmounted volume looks just like a place that has never held a repository, except to a host that has used it. */
export function refuseIfUsedBefore(url: string): void {
  if (!existsSync(noteFor(url))) return;
  throw new BackupError('REPOSITORY_NOT_FOUND', `the repository ${url}, which this host has used before, is gone`, {
    hint: 'check that its volume is mounted; to start a new repository there, run `direct-backup init` with the same --repo',
  });
}

export async function rememberUse(url: string): Promise<void> {
  const note = noteFor(url);
  if (existsSync(note)) return;
  await mkdir(dirname(note), { recursive: true, mode: 0o700 });
  await writeFile(note, `${url}\n`, { mode: 0o600 });
}

/** Where this user keeps what it knows about one thing of a kind. */
export function hostStatePath(kind: string, key: string): string {
  return join(xdgDirectory('XDG_STATE_HOME', '.local/state'), kind, hash128(Buffer.from(key)).toString('hex'));
}

function noteFor(url: string): string {
  return hostStatePath('repositories', placeOf(url));
}

function xdgDirectory(variable: string, fallback: string): string {
  const base = process.env[variable];
  return join(base && isAbsolute(base) ? base : join(homedir(), fallback), 'direct-backup');
}
