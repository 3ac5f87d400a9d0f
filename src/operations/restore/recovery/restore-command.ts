import { realpathSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { packagePath } from '../../../common/package-root.js';
import { shellWord } from '../../../common/text.js';
import { RECOVERY_PLAN_FILE } from '../../../postgres/file-classes.js';
import type { Secret } from '../../../repository/keys/secret.js';
import type { OpenedRepository } from '../../../repository/open.js';
import { localDirectoryOf } from '../../../storage/open.js';
import { credentialsLacked, storeSecretNames, storeSettings } from '../../../storage/variables.js';

/**
 * The restore_command for these repositories. It has absolute paths, because the server's PATH is not ours, and no
 * secrets. It takes no setting from a configuration file, and no key file from the server's environment. It sets the
 * variables with which we reach the store, since the server has none of them. It does so through env, because Patroni runs it
 * for pg_rewind without a shell.
 */
export function restoreCommand(opened: readonly OpenedRepository[], sourceName: string | null): string {
  const source = sourceName === null ? [] : ['--source', sourceName];
  const options = ['--config', '/dev/null', ...repositoryWords(opened), ...source, '--plan', RECOVERY_PLAN_FILE];
  const words = [...launcherWords(), 'wal-fetch', ...options];
  const variables = [
    `DIRECT_BACKUP_NODE=${shellWord(process.execPath)}`,
    ...(passphrasesOf(opened).length > 0 ? ['DIRECT_BACKUP_KEY_FILE='] : []),
    ...storeAssignments(opened),
  ];
  return `${['/usr/bin/env', ...variables, ...words.map(shellWord)].join(' ').replaceAll('%', '%%')} %f "%p"`;
}

function storeAssignments(opened: readonly OpenedRepository[]): string[] {
  const urls = opened.map(({ repository }) => repository.storage.url);
  // An endpoint that is malformed, or holds a password, is not the one in use, and must not stop a restore.
  return storeSettings(urls, () => {}).map(([name, value]) => `${name}=${shellWord(value)}`);
}

/** In a self-contained installation `bin` is a link, from a folder that an upgrade removes to one that it keeps. */
export function launcherPath(): string {
  return realpathSync(packagePath('bin/direct-backup'));
}

/** To env, a path with = in it is one more variable. */
export function launcherWords(): string[] {
  const launcher = launcherPath();
  return launcher.includes('=') ? ['/bin/sh', launcher] : [launcher];
}

/** The options that name these repositories and their key files. One with a passphrase is left to the environment. */
export function repositoryWords(opened: readonly OpenedRepository[]): string[] {
  const named = opened.map(({ repository: { storage, secret } }) => ({
    url: storage.url,
    keyFile: secret === null ? 'none' : 'keyFile' in secret ? secret.keyFile : undefined,
  }));
  const shared = named.every(({ keyFile }) => keyFile === named[0]?.keyFile) ? named[0]?.keyFile : undefined;
  return [
    ...named.flatMap(({ url, keyFile }) => [
      '--repo',
      keyFile === shared || !keyFile ? url : withKeyFile(url, keyFile),
    ]),
    ...(shared === undefined ? [] : ['--key-file', shared]),
  ];
}

function withKeyFile(place: string, keyFile: string): string {
  const url = place.startsWith('/') ? pathToFileURL(place).href : place;
  return `${url}${url.includes('?') ? '&' : '?'}key-file=${encodeURIComponent(keyFile).replaceAll('%2F', '/')}`;
}

export function passphrasesOf(opened: readonly OpenedRepository[]): string[] {
  const all = opened.flatMap(({ repository: { secret } }) =>
    secret && 'passphrase' in secret ? [secret.passphrase] : [],
  );
  return [...new Set(all)];
}

/** What the server must be given for that command to work, in sentences. */
export function serverNeeds(opened: readonly OpenedRepository[]): string[] {
  const needs = opened.flatMap(({ repository: { storage, secret } }) => [
    ...storeNeeds(storage.url),
    ...(secret === null ? [] : [keyNeed(secret)]),
  ]);
  if (passphrasesOf(opened).length > 1)
    needs.push('one passphrase must open all the repositories that have no key file; `direct-backup key add` adds one');
  return [...new Set(needs)];
}

function keyNeed(secret: Secret): string {
  return 'keyFile' in secret
    ? `the server's user must be able to read the key file ${secret.keyFile}`
    : "the server's environment needs DIRECT_BACKUP_PASSPHRASE";
}

function storeNeeds(url: string): string[] {
  const directory = localDirectoryOf(url);
  if (directory !== null) return [`the server's user must be able to read ${directory}`];
  const variables = storeSecretNames([url]);
  return [
    ...(variables.length > 0 ? [`the server's environment needs ${variables.join(', ')}, as they are set here`] : []),
    ...credentialsLacked([url]).map((credentials) => `the server's user needs ${credentials}`),
  ];
}
