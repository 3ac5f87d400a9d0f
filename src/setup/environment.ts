// What of setup's own environment the units and the server need too.
import { resolve } from 'node:path';
import { resolveRepository } from '../pipeline/repository-input.js';
import { normalizeEndpoint } from '../storage/storage-url.js';
import { walGEndpoint } from '../storage/wal-g.js';
import type { SetupOptions } from './setup-options.js';
import type { Site } from './site.js';

/** They choose the store and are no secrets. Without its endpoint, WAL would be offered to AWS. */
const STORE_VARIABLES: Readonly<Record<string, (value: string) => string>> = {
  AWS_ENDPOINT_URL: normalizeEndpoint,
  AWS_ENDPOINT_URL_S3: normalizeEndpoint,
  AWS_ENDPOINT: walGEndpoint,
  AWS_S3_FORCE_PATH_STYLE: String,
  AWS_IGNORE_CONFIGURED_ENDPOINT_URLS: String,
  AWS_EC2_METADATA_DISABLED: String,
  AWS_REGION: String,
  AWS_DEFAULT_REGION: String,
  AWS_PROFILE: String,
  AWS_CA_BUNDLE: resolve,
  AWS_CONFIG_FILE: resolve,
  AWS_SHARED_CREDENTIALS_FILE: resolve,
  NODE_EXTRA_CA_CERTS: resolve,
};
const STORE_SECRETS =
  /^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|ROLE_ARN|WEB_IDENTITY_TOKEN_FILE|CONTAINER_\w+)$/;
const LOGIN_VARIABLES = /^PG(HOST|HOSTADDR|PORT|DATABASE|USER|PASSWORD|PASSFILE|SSL\w+)$/;

/** As `NAME=value`, for the command lines. */
export function storeVariables(urls: readonly string[]): string[] {
  if (!usesS3(urls)) return [];
  return Object.entries(STORE_VARIABLES).flatMap(([name, settle]) => {
    const value = process.env[name];
    return value ? [`${name}=${settle(value)}`] : [];
  });
}

/** The names of the variables that open these repositories, and whose values no file of ours may hold. */
export function secretNames(urls: readonly string[], { keyFile, passphrase }: SetupOptions): string[] {
  const secrets = urls.map((url) => resolveRepository(url, { keyFile, passphrase }).secret);
  return [
    ...(usesS3(urls) ? namesSet(STORE_SECRETS) : []),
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
