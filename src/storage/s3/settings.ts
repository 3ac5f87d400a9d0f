import { createRequire } from 'node:module';
import { join } from 'node:path';
import type { PutObjectRequest, ServerSideEncryption, StorageClass } from '@aws-sdk/client-s3';
import type * as SdkConfig from '@smithy/core/config';
import { ownHome } from '../../linux/accounts.js';
import { readCertificates } from '../http/certificates.js';
import { formatS3Url, GOOGLE_ENDPOINT, normalizeEndpoint, type S3Location } from './url.js';
import { walGEndpoint, walGPathStyle } from './wal-g.js';

/** Most self-hosted stores accept it, and AWS answers it with the bucket's real region. */
const DEFAULT_REGION = 'us-east-1';

/**
 * Completes a URL's settings from the environment and then the AWS profile, in the SDK's order. The SDK cannot be left
 * to it: it reads no CA bundle, and takes the endpoint from the default profile even when it is given another.
 * WAL-G's variables come last.
 */
export async function resolveS3Settings(location: S3Location, env = process.env): Promise<S3Settings> {
  const given = location.settings;
  const profile = await readProfile(given.profile || env.AWS_PROFILE || 'default', env);
  const ignoresConfigured =
    (env.AWS_IGNORE_CONFIGURED_ENDPOINT_URLS ?? profile.ignore_configured_endpoint_urls) === 'true';
  const configured =
    env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || profile['s3.endpoint_url'] || profile.endpoint_url;
  const isGoogle = location.kind === 'gs';
  // The endpoints in the environment are those of another store.
  const named = given.endpoint ?? (isGoogle ? GOOGLE_ENDPOINT : undefined);
  const own = named ?? (configured && !ignoresConfigured ? normalizeEndpoint(configured) : undefined);
  const endpoint = own ?? (env.AWS_ENDPOINT && !ignoresConfigured ? walGEndpoint(env.AWS_ENDPOINT) : undefined);
  // It describes WAL-G's store, and not one that the URL names, or that our settings name in place of AWS_ENDPOINT.
  const forced = named || (own && env.AWS_ENDPOINT) ? undefined : env.AWS_S3_FORCE_PATH_STYLE;
  const usualStyle = endpoint !== undefined;
  // It goes into the URL when it matters, since restore_command runs without this environment.
  const style =
    given['path-style'] ?? (forced && walGPathStyle(forced) !== usualStyle ? String(!usualStyle) : undefined);
  const caFile = given['ca-file'] || env.AWS_CA_BUNDLE || profile.ca_bundle;
  return {
    url: formatS3Url({ ...location, settings: { ...given, ...(!isGoogle && { endpoint }), 'path-style': style } }),
    endpoint,
    isGoogle: isGoogle || endpoint === GOOGLE_ENDPOINT,
    region:
      given.region ||
      (isGoogle && 'auto') ||
      env.AWS_REGION ||
      env.AWS_DEFAULT_REGION ||
      profile.region ||
      DEFAULT_REGION,
    profile: given.profile,
    pathStyle: style ? style === 'true' : usualStyle,
    ca: caFile && !endpoint?.startsWith('http:') ? await readCertificates(caFile) : undefined,
    write: {
      // Other stores have classes that the SDK does not list.
      StorageClass: given['storage-class'] as StorageClass | undefined,
      ServerSideEncryption: given.sse as ServerSideEncryption | undefined,
      SSEKMSKeyId: given['sse-kms-key-id'],
    },
  };
}

export interface S3Settings {
  /** Canonical, with the endpoint in force wherever that was set. */
  readonly url: string;
  readonly endpoint: string | undefined;
  readonly isGoogle: boolean;
  readonly region: string;
  readonly profile: string | undefined;
  readonly pathStyle: boolean;
  /** The certificates to trust in place of Node's own. */
  readonly ca: string | undefined;
  readonly write: Pick<PutObjectRequest, 'StorageClass' | 'ServerSideEncryption' | 'SSEKMSKeyId'>;
}

/** A profile's keys, with those of its `services` section. Nested keys read `s3.endpoint_url`. */
async function readProfile(name: string, env: NodeJS.ProcessEnv): Promise<Partial<Record<string, string>>> {
  // The SDK throws for a user who has no home, unless it finds this variable, which nothing else on Linux reads.
  if (ownHome() === null) process.env.USERPROFILE ??= '/';
  const { loadSharedConfigFiles }: typeof SdkConfig = createRequire(import.meta.url)('@smithy/core/config');
  const configFilepath = env.AWS_CONFIG_FILE || join(ownHome() ?? '/', '.aws/config');
  const { configFile } = await loadSharedConfigFiles({ configFilepath, ignoreCache: true });
  const profile = configFile[name];
  return { ...profile, ...configFile[`services.${profile?.services}`] };
}
