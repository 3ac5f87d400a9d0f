import { resolve } from 'node:path';
import type { Driver } from '../driver.js';
import { withRetry } from '../retry.js';
import { formatS3Url, normalizeEndpoint, parseS3Url, S3_SETTING_NAMES, type S3Location } from './url.js';
import { walGEndpoint } from './wal-g.js';

export const s3Driver: Driver<S3Location> = {
  isLocal: false,
  parse: parseS3Url,
  format: formatS3Url,
  settingNames: S3_SETTING_NAMES,
  placeSettingNames: ['endpoint'],

  async open(location, options, warn) {
    const [{ openS3Connection }, { S3Store }] = await Promise.all([import('./connection.js'), import('./store.js')]);
    const connection = await openS3Connection(location, options);
    return withRetry(new S3Store(connection), options, { hasAnswered: () => connection.isInContact, warn });
  },

  async accessTo(location) {
    const { resolveS3Settings } = await import('./settings.js');
    const { endpoint, region, pathStyle } = await resolveS3Settings(location);
    const server = endpoint ?? `https://s3.${region}.amazonaws.com`;
    // The SDK puts a bucket into the host's name only where it can be one label of a name.
    const isInHost = !pathStyle && /^[a-z0-9-]+$/.test(location.bucket) && !/\/\/[\d[]/.test(server);
    return { endpoint: isInHost ? server.replace('//', `//${location.bucket}.`) : server };
  },

  variables: {
    prefix: 'AWS_',
    settings: {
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
    },
    // A container's address for credentials is as good as the credentials.
    secrets: /^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|CONTAINER_\w+)$/,
    keys: /^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY)$/,
    otherCredentials: 'credentials for the bucket, such as ~/.aws/credentials or an instance role',
    temporaryHint: () =>
      process.env.AWS_SESSION_TOKEN
        ? 'set lasting keys and unset AWS_SESSION_TOKEN, or unset them all to use an instance role'
        : null,
    choosePlace: [
      'AWS_PROFILE',
      'AWS_CONFIG_FILE',
      'AWS_ENDPOINT_URL',
      'AWS_ENDPOINT_URL_S3',
      'AWS_IGNORE_CONFIGURED_ENDPOINT_URLS',
      'AWS_REGION',
      'AWS_DEFAULT_REGION',
      'AWS_ENDPOINT',
      'AWS_S3_FORCE_PATH_STYLE',
    ],
  },
};
