// The variables that say how to reach an S3 store, for commands that will run in another environment.
import { resolve } from 'node:path';
import { normalizeEndpoint } from './storage-url.js';
import { walGEndpoint } from './wal-g.js';

/** They are no secrets. Each has the function that makes its value mean the same anywhere, or refuses it. */
const SETTINGS: Readonly<Record<string, (value: string) => string>> = {
  AWS_ENDPOINT_URL: normalizeEndpoint,
  AWS_ENDPOINT_URL_S3: normalizeEndpoint,
  AWS_ENDPOINT_URL_STS: normalizeEndpoint,
  AWS_ENDPOINT: walGEndpoint,
  AWS_S3_FORCE_PATH_STYLE: String,
  AWS_IGNORE_CONFIGURED_ENDPOINT_URLS: String,
  AWS_USE_FIPS_ENDPOINT: String,
  AWS_USE_DUALSTACK_ENDPOINT: String,
  AWS_EC2_METADATA_DISABLED: String,
  AWS_EC2_METADATA_V1_DISABLED: String,
  AWS_EC2_METADATA_SERVICE_ENDPOINT: normalizeEndpoint,
  AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE: String,
  AWS_REGION: String,
  AWS_DEFAULT_REGION: String,
  AWS_PROFILE: String,
  AWS_ROLE_ARN: String,
  AWS_ROLE_SESSION_NAME: String,
  AWS_WEB_IDENTITY_TOKEN_FILE: resolve,
  AWS_CA_BUNDLE: resolve,
  AWS_CONFIG_FILE: resolve,
  AWS_SHARED_CREDENTIALS_FILE: resolve,
  NODE_EXTRA_CA_CERTS: resolve,
};
/** A container's address for credentials is as good as the credentials. */
const SECRETS = /^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|CONTAINER_\w+)$/;

/** The settings that are set here. `onUnusable` hears of one that cannot be handed on, and may throw. */
export function storeSettings(onUnusable: (error: unknown) => void): [name: string, value: string][] {
  return Object.entries(SETTINGS).flatMap(([name, settle]): [string, string][] => {
    const value = process.env[name];
    try {
      return value ? [[name, settle(value)]] : [];
    } catch (error) {
      onUnusable(error);
      return [];
    }
  });
}

/** The names of the secret ones that are set here, in order. */
export function storeSecretNames(): string[] {
  return Object.keys(process.env)
    .filter((name) => SECRETS.test(name) && process.env[name])
    .sort();
}

/** True for any that may steer the AWS SDK and is no secret, whether or not `storeSettings` hands it on. */
export function isStoreSetting(name: string): boolean {
  return name in SETTINGS || (name.startsWith('AWS_') && !SECRETS.test(name));
}
