import { resolve } from 'node:path';
import { type BackupError, usageError } from '../common/errors.js';
import { parseStorageUrl } from '../storage/drivers.js';
import type { Storage } from '../storage/storage.js';
import type { Secret } from './keys/secret.js';

/** The value of `key-file` for a plain repository beside encrypted ones. */
export const NO_KEY = 'none';
const OWN_SETTING = /^(key-file|optional)=(.*)$/s;
/** A setting, however it is spelt, or an option that was quoted along with the path. */
const STRAY_SETTING = /\?\s*[\w-]+\s*=|[?&#;,\s]-*(key[_-]?(file|path)|passphrase|password|optional)\s*=|\s--key/i;

/** What encrypts a new repository, or opens an encrypted one. A key file beats a passphrase. */
export interface KeyOptions {
  readonly keyFile?: string | undefined;
  readonly passphrase?: string | undefined;
}

/** A repository with settings of its own. A URL can carry them too: `?key-file=PATH&optional=true`. */
export interface RepositorySettings extends KeyOptions {
  readonly repo: string | Storage;
  /** `wal-push` succeeds without it. */
  readonly optional?: boolean | undefined;
}

/** A URL, a path, or the caller's own storage, which is used on the calling thread and never closed. */
export type RepositoryInput = string | Storage | RepositorySettings;

export interface ResolvedRepository {
  /** Without the settings below. */
  readonly place: string | Storage;
  readonly secret: Secret | null;
  /** It was given a key, or `none`. */
  readonly isKeyStated: boolean;
  readonly optional: boolean;
}

/** `shared` is the key for a repository that names none of its own. */
export function resolveRepository(input: RepositoryInput, shared: KeyOptions): ResolvedRepository {
  const given: RepositorySettings = typeof input === 'object' && 'repo' in input ? input : { repo: input };
  const inUrl = typeof given.repo === 'string' ? takeSettings(given.repo) : { repo: given.repo };
  const { keyFile, passphrase } = [given, inUrl].find(hasKey) ?? shared;
  let secret: Secret | null = passphrase === undefined ? null : { passphrase };
  if (keyFile !== undefined) secret = keyFile === NO_KEY ? null : { keyFile: resolve(keyFile) };
  const isKeyStated = hasKey({ keyFile, passphrase });
  return { place: inUrl.repo, secret, isKeyStated, optional: given.optional ?? inUrl.optional ?? false };
}

/** Where a URL or a path leads, whatever settings it carries. Refuses one that cannot be used. */
export function locationOf(url: string): ReturnType<typeof parseStorageUrl> {
  return parseStorageUrl(String(resolveRepository(url, {}).place));
}

function hasKey({ keyFile, passphrase }: KeyOptions): boolean {
  return keyFile !== undefined || passphrase !== undefined;
}

// A plain path has no settings: a lone question mark in it is part of a name.
function takeSettings(url: string): RepositorySettings {
  const queryAt = /^[a-z][a-z0-9+.-]*:\/\//i.test(url) ? url.indexOf('?') : -1;
  // Taken for a name, it would quietly make a plain repository.
  if (STRAY_SETTING.test(queryAt < 0 ? url : url.slice(0, queryAt))) {
    throw refusal(
      url.includes('://') ? 'its settings do not start with ?' : 'only a URL can have settings, not a path',
    );
  }
  if (queryAt < 0) return { repo: url };
  const own = new Map<string, string>();
  const others: string[] = [];
  for (const pair of url.slice(queryAt + 1).split('&')) {
    const [, name, value = ''] = OWN_SETTING.exec(pair) ?? [];
    if (name === undefined) others.push(pair);
    else if (own.has(name) || value === '') throw refusal(`${name} needs exactly one value`);
    else own.set(name, decode(value));
  }
  const optional = own.get('optional');
  if (optional !== undefined && optional !== 'true' && optional !== 'false')
    throw refusal('optional is neither true nor false');
  const repo = url.slice(0, queryAt) + (others.length > 0 ? `?${others.join('&')}` : '');
  return { repo, keyFile: own.get('key-file'), optional: optional === undefined ? undefined : optional === 'true' };
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw refusal('it holds a % that starts no escape');
  }
}

function refusal(why: string): BackupError {
  return usageError(
    `cannot use the repository URL: ${why}`,
    "write it like file:///backups?key-file=/etc/backup.key&optional=true, with a name's ?, = and % as %3F, %3D and %25",
  );
}
