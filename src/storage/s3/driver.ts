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
      NODE_EXTRA_CA_CERTS: resolve,
    },
    // A container's address for credentials is as good as the credentials.
    secrets: /^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|CONTAINER_\w+)$/,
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
