import { existsSync } from 'node:fs';
import { lchown, mkdir, stat, writeFile } from 'node:fs/promises';
import { dirname, isAbsolute, join } from 'node:path';
import { hash128 } from '../codec/hash.js';
import { BackupError, usageError } from '../common/errors.js';
import { ownHome } from '../linux/accounts.js';
import { placeOf } from '../storage/drivers.js';

export const STATE_HINT = 'set XDG_STATE_HOME to a writable directory that lasts';

/** Where backups go when no repository is named. */
export function defaultRepositoryPath(): string {
  const path = findDefaultRepository();
  if (path) return path;
  throw usageError(
    'no repository was given, and this user has no home to hold the default one',
    'add --repo URL, or set HOME',
  );
}

/** Null for a user who has no home. */
export function findDefaultRepository(): string | null {
  const directory = xdgDirectory('XDG_DATA_HOME', '.local/share');
  return directory && join(directory, 'repository');
}

/** An unmounted volume looks just like a place that has never held a repository, except to a host that has used it. */
export function refuseIfUsedBefore(url: string): void {
  if (!stateDirectory() || !existsSync(noteFor(url))) return;
  throw new BackupError('REPOSITORY_NOT_FOUND', `the repository ${url}, which this host has used before, is gone`, {
    hint: 'check that its volume is mounted; to start a new repository there, run `direct-backup init` with the same --repo',
  });
}

export async function rememberUse(url: string): Promise<void> {
  const note = noteFor(url);
  if (!existsSync(note)) await saveHostState(note, `${url}\n`);
}

/** `path` is from `hostStatePath`. */
export async function saveHostState(path: string, text: string): Promise<void> {
  await makeStateDirectory(dirname(path));
  await writeFile(path, text, { mode: 0o600 });
}

/** Under `sudo -E`, HOME is another user's, whom a ~/.local that belongs to root would lock out. */
export async function makeStateDirectory(path: string): Promise<void> {
  const first = await mkdir(path, { recursive: true, mode: 0o700 });
  if (first === undefined || process.getuid?.() !== 0) return;
  const { uid, gid } = await stat(dirname(first));
  // From the inside, so that the user can change no part of a path that is yet to be used.
  for (let made = path; uid !== 0 && made.length >= first.length; made = dirname(made)) await lchown(made, uid, gid);
}

/** Where this user keeps what it knows about one thing of a kind. */
export function hostStatePath(kind: string, key: string): string {
  const directory = stateDirectory();
  if (!directory) {
    throw usageError(
      'this user has no home, and XDG_STATE_HOME is not set',
      'set HOME or XDG_STATE_HOME to a directory that lasts',
    );
  }
  return join(directory, kind, hash128(Buffer.from(key)).toString('hex'));
}

function noteFor(url: string): string {
  return hostStatePath('repositories', placeOf(url));
}

function stateDirectory(): string | null {
  return xdgDirectory('XDG_STATE_HOME', '.local/state');
}

function xdgDirectory(variable: string, fallback: string): string | null {
  const base = process.env[variable];
  if (base && isAbsolute(base)) return join(base, 'direct-backup');
  const home = ownHome();
  return home && join(home, fallback, 'direct-backup');
}
