import { resolve } from 'node:path';
import { closest } from 'fastest-levenshtein';
import type { BackupError } from '../../common/errors.js';
import { decode, REPOSITORY_SETTING_NAMES, refusal, splitOnce } from '../url.js';

export function parseS3Url(url: string): S3Location {
  const text = url.slice('s3://'.length);
  const [path, query] = splitOnce(text, '?');
  const [bucket, rest] = splitOnce(path, '/');
  // A secret key may hold slashes, so the @ that ends it can lie beyond the first one.
  if (/[:@]/.test(bucket) && text.includes('@')) throw credentialsRefusal();
  if (!/^[a-z0-9][\w.-]{0,254}$/i.test(bucket)) {
    throw refusal('it does not start with a bucket name', 'write s3://bucket/prefix; a server goes in ?endpoint=');
  }
  if (text.includes('#')) throw refusal('it holds a #', 'write # as %23');
  const segments = decode(rest).split('/').filter(Boolean);
  if (segments.some((segment) => segment === '.' || segment === '..')) throw refusal('its prefix holds . or ..');
  if (segments.some((segment) => /&(endpoint|region|profile)=/.test(segment))) {
    throw refusal('its settings do not start with ?', 'write s3://bucket/prefix?endpoint=…&region=…');
  }
  const prefix = segments.map((segment) => `${segment}/`).join('');
  return { kind: 's3', bucket, prefix, settings: parseSettings(query) };
}

export interface S3Location {
  readonly kind: 's3';
  readonly bucket: string;
  /** Empty, or ends in `/`. */
  readonly prefix: string;
  readonly settings: S3UrlSettings;
}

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
const URL_SETTING_NAMES = [...S3_SETTING_NAMES, ...REPOSITORY_SETTING_NAMES];
const ARCHIVE_CLASSES = /^(GLACIER|DEEP_ARCHIVE)$/i;
const SSE_METHODS = ['AES256', 'aws:kms', 'aws:kms:dsse'];
type SettingName = (typeof S3_SETTING_NAMES)[number];
type S3UrlSettings = { [Name in SettingName]?: string | undefined };

/** The one spelling of a location, which `parseS3Url` reads back. */
export function formatS3Url({ bucket, prefix, settings }: S3Location): string {
  const encode = (text: string): string => encodeURIComponent(text).replace(/%(2F|3A|5B|5D)/g, decodeURIComponent);
  const query = S3_SETTING_NAMES.flatMap((name) => (settings[name] ? [`${name}=${encode(settings[name])}`] : []));
  return `s3://${bucket}${encode(`/${prefix}`.slice(0, -1))}${query.length > 0 ? `?${query.join('&')}` : ''}`;
}

/** Checks an endpoint, wherever it was set, and drops its default port and its last slash. */
export function normalizeEndpoint(text: string): string {
  if (text.includes('@')) throw credentialsRefusal();
  const url = URL.canParse(text) ? new URL(text) : null;
  if (url === null || !/^https?:$/.test(url.protocol) || url.search !== '' || url.hash !== '') {
    throw refusal('its endpoint is not an http:// or https:// address', 'write it as https://host or http://host:9000');
  }
  return url.origin + url.pathname.replace(/\/+$/, '');
}

function parseSettings(query: string): S3UrlSettings {
  const settings: S3UrlSettings = {};
  for (const pair of query.split('&').filter(Boolean)) {
    const [key, value] = splitOnce(pair, '=');
    const name = S3_SETTING_NAMES.find((known) => known === key);
    if (name === undefined) {
      if (/secret|access|token|passw|credential|signature|^key$/i.test(key)) throw credentialsRefusal();
      const shown = /^[\w-]{1,19}$/.test(key) ? `"${key}"` : 'one of its settings';
      const nearest = closest(key.toLowerCase(), URL_SETTING_NAMES);
      throw refusal(
        `${shown} is unknown`,
        `did you mean "${nearest}"? The settings are ${URL_SETTING_NAMES.join(', ')}`,
      );
    }
    if (name in settings) throw refusal(`${name} is given twice`, 'keep one');
    if (value === '') throw refusal(`${name} has no value`, `write ${name}=VALUE, or leave it out`);
    settings[name] = checkSetting(name, decode(value));
  }
  if (settings['sse-kms-key-id'] && !settings.sse?.startsWith('aws:kms')) {
    throw refusal('sse-kms-key-id is of use only with KMS', 'add sse=aws:kms');
  }
  return settings;
}

function checkSetting(name: SettingName, value: string): string {
  if (name === 'endpoint') return normalizeEndpoint(value);
  if (name === 'ca-file') return resolve(value);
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

function credentialsRefusal(): BackupError {
  return refusal(
    'it holds credentials, which process lists and logs would show',
    'set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile with ?profile=NAME',
  );
}
