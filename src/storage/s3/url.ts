import {
  checkEndpoint,
  credentialsRefusal,
  formatRemoteUrl,
  parseRemoteUrl,
  type RemoteLocation,
} from '../http/url.js';
import { refusal, schemeOf } from '../url.js';

export const S3_SETTING_NAMES = [
  'endpoint',
  'region',
  'profile',
  'ca-file',
  'path-style',
  'storage-class',
  'sse',
  'sse-kms-key-id',
] as const;
export const GOOGLE_ENDPOINT = 'https://storage.googleapis.com';
export const KEYS_HINT = 'set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile with ?profile=NAME';
export const HMAC_HINT =
  'Google Cloud Storage needs an HMAC key, not a JSON one: make it with `gcloud storage hmac create SERVICE_ACCOUNT`, and put it in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY';
const ARCHIVE_CLASSES = /^(GLACIER|DEEP_ARCHIVE)$/i;
const SSE_METHODS = ['AES256', 'aws:kms', 'aws:kms:dsse'];
type SettingName = (typeof S3_SETTING_NAMES)[number];

/** `gs` is Google Cloud Storage, through its S3 interface. */
export type S3Location = RemoteLocation<'s3' | 'gs', SettingName>;

export function parseS3Url(url: string): S3Location {
  const scheme = schemeOf(url) === 'gs' ? 'gs' : 's3';
  const credentialsHint = scheme === 'gs' ? HMAC_HINT : KEYS_HINT;
  const checkBucket = (bucket: string): void => {
    if (bucket.includes('@')) throw credentialsRefusal(credentialsHint);
    if (/^[a-z0-9][\w.-]{0,254}$/i.test(bucket)) return;
    const hint = `write ${scheme}://bucket/prefix; a server goes in ?endpoint=`;
    throw refusal('it does not start with a bucket name', hint);
  };
  const syntax = { scheme, settingNames: S3_SETTING_NAMES, credentialsHint, checkBucket, checkSetting } as const;
  const location = parseRemoteUrl(url, syntax);
  if (location.settings['sse-kms-key-id'] && !location.settings.sse?.startsWith('aws:kms')) {
    throw refusal('sse-kms-key-id is of use only with KMS', 'add sse=aws:kms');
  }
  return location;
}

export function formatS3Url(location: S3Location): string {
  return formatRemoteUrl(location, S3_SETTING_NAMES);
}

export function normalizeEndpoint(text: string): string {
  return checkEndpoint(text, KEYS_HINT);
}

function checkSetting(name: SettingName, value: string): string {
  if (name === 'region' && !/^[a-z0-9][a-z0-9-]*$/i.test(value)) {
    throw refusal('its region is not the name of one', 'write it like region=eu-west-1');
  }
  if (name === 'path-style' && value !== 'true' && value !== 'false') {
    throw refusal('path-style is neither true nor false', 'write path-style=true or path-style=false');
  }
  if (name === 'storage-class' && ARCHIVE_CLASSES.test(value)) {
    const why = `objects in ${value} cannot be read at once, as every push, verify and restore must`;
    throw refusal(why, 'choose a class such as STANDARD_IA or GLACIER_IR');
  }
  if (name === 'storage-class' && !/^[\w.-]+$/.test(value)) {
    throw refusal('its storage class is not the name of one', 'write it like storage-class=STANDARD_IA');
  }
  if (name === 'sse' && !SSE_METHODS.includes(value)) {
    throw refusal('sse is not a method of server-side encryption', `write one of ${SSE_METHODS.join(', ')}`);
  }
  if (name === 'sse-kms-key-id' && !/^[!-~]+$/.test(value)) {
    throw refusal('sse-kms-key-id does not name a key', "give the key's id, alias or ARN");
  }
  return value;
}
