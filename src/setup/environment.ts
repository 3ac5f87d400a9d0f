// What of setup's own environment the units and the server need too.
import { resolveRepository } from '../pipeline/repository-input.js';
import { storeSecretNames, storeSettings } from '../storage/store-variables.js';
import type { SetupOptions } from './setup-options.js';
import type { Site } from './site.js';

const LOGIN_VARIABLES = /^PG(HOST|HOSTADDR|PORT|DATABASE|USER|PASSWORD|PASSFILE|SSL\w+)$/;

/** As `NAME=value`, for the command lines. */
export function storeVariables(urls: readonly string[]): string[] {
  if (!usesS3(urls)) return [];
  // Without its endpoint, WAL would be offered to AWS.
  const refuse = (error: unknown): never => {
    throw error;
  };
  return storeSettings(refuse).map(([name, value]) => `${name}=${value}`);
}

/** The names of the variables that open these repositories, and whose values no file of ours may hold. */
export function secretNames(urls: readonly string[], { keyFile, passphrase }: SetupOptions): string[] {
  const secrets = urls.map((url) => resolveRepository(url, { keyFile, passphrase }).secret);
  return [
    ...(usesS3(urls) ? storeSecretNames() : []),
    ...(secrets.some((secret) => secret && 'passphrase' in secret) ? ['DIRECT_BACKUP_PASSPHRASE'] : []),
  ];
}

/** Those with which a push from this shell would connect to the server. */
export function loginNames(): string[] {
  return namesSet(LOGIN_VARIABLES);
}

/** Where the administrator may put secrets. Only systemd reads it. */
export function environmentFileOf({ prefix }: Site): string {
  return `/etc/direct-backup/${prefix}.env`;
}

export function usesS3(urls: readonly string[]): boolean {
  return urls.some((url) => /^s3:/i.test(url));
}

function namesSet(pattern: RegExp): string[] {
  return Object.keys(process.env)
    .filter((name) => pattern.test(name) && process.env[name])
    .sort();
}
