import { writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatStorageUrl, parseStorageUrl } from '../../src/storage/drivers.js';
import { localDirectoryOf } from '../../src/storage/open.js';
import { resolveS3Settings } from '../../src/storage/s3/settings.js';
import type { S3Location } from '../../src/storage/s3/url.js';
import { tempDir } from '../support/temp.js';

const settingsOf = (url: string, env = {}) =>
  resolveS3Settings(parseStorageUrl(url) as S3Location, { AWS_CONFIG_FILE: '/dev/null', ...env });

function refusalOf(url: string) {
  try {
    return `accepted as ${JSON.stringify(parseStorageUrl(url))}`;
  } catch (error) {
    const { code, message, hint } = error as Record<string, string>;
    return `${code}: ${message}; ${hint}`;
  }
}

test('paths and file URLs become absolute directories', () => {
  expect(localDirectoryOf('backups/')).toBe(resolve('backups'));
  expect(localDirectoryOf('/a/../b c?d')).toBe('/b c?d');
  expect(localDirectoryOf('file:///b%20c/')).toBe('/b c');
  expect(localDirectoryOf('s3://bucket')).toBeNull();
});

test.each([
  ['', 'empty'],
  ['ftp://bucket', 'ftp:// is not supported'],
  ['https://host/bucket', 'names a server'],
  ['s3:/bucket', 'mistyped'],
  [' S3//bucket', 'mistyped'],
  ['file:/backups', 'mistyped'],
  ['file://relative/path', 'three slashes'],
  ['s3://', 'bucket name'],
  ['s3://localhost:9000/bucket', 'a server goes in ?endpoint='],
  ['s3://b/../c', 'prefix holds'],
  ['s3://b/100%', '%25'],
  ['s3://b/p&region=x', 'do not start with ?'],
  ['s3://b?endpiont=x', 'did you mean "endpoint"'],
  ['s3://b?pathStyle=true', 'did you mean "path-style"'],
  ['s3://b?endpoint=localhost:9000', 'http://host:9000'],
  ['s3://b?region=a&region=b', 'twice'],
  ['s3://b?keyfile=/k', 'did you mean "key-file"'],
  ['s3://b?optinal=true', 'did you mean "optional"'],
  ['s3://b?storage-class=GLACIER', 'cannot be read at once'],
  ['s3://b?storage-class=deep_archive', 'cannot be read at once'],
  ['s3://b?storage-class=a%0Ab', 'not the name of one'],
  ['s3://b?sse=true', 'AES256, aws:kms'],
  ['s3://b?sse=AES256&sse-kms-key-id=k', 'add sse=aws:kms'],
  ['s3://b?region=', 'no value'],
  ['s3://b?path-style=maybe', 'neither true nor false'],
])('%j is refused with the cause', (url, cause) => {
  expect(refusalOf(url)).toMatch(/^USAGE: /);
  expect(refusalOf(url)).toContain(cause);
});

test.each([
  's3://id:hunter2@bucket/p',
  's3://id:hunter2/more@bucket/p',
  's3://bucket?secret-access-key=hunter2',
  's3://bucket?endpoint=http://id:hunter2@localhost',
])('the credentials in %s are refused and not repeated', (url) => {
  expect(refusalOf(url)).toContain('it holds credentials');
  expect(refusalOf(url)).not.toContain('hunter2');
});

test('a location survives being written as a URL', () => {
  const text = fc.string({ minLength: 1, unit: fc.constantFrom(...'aé +%&=?#@:[') });
  const roundTrip = fc.property(fc.array(text, { maxLength: 3 }), text, (segments, profile) => {
    const prefix = segments.map((segment) => `${segment}/`).join('');
    const location = { kind: 's3', bucket: 'b', prefix, settings: { profile } } as const;
    expect(parseStorageUrl(formatStorageUrl(location))).toEqual(location);
  });
  fc.assert(roundTrip, { seed: 1 });
});

test('the canonical URL names the endpoint in force, which turns path style on', async () => {
  const env = { AWS_ENDPOINT_URL: 'http://localhost:80/' };
  expect(await settingsOf('S3://b//p/')).toMatchObject({ url: 's3://b/p', pathStyle: false, region: 'us-east-1' });
  expect(await settingsOf('s3://b', env)).toMatchObject({ url: 's3://b?endpoint=http://localhost', pathStyle: true });
  expect(await settingsOf('s3://b?path-style=false&endpoint=http://[::1]:9/', env)).toMatchObject({
    url: 's3://b?endpoint=http://[::1]:9&path-style=false',
    pathStyle: false,
  });
});

test('the URL beats the environment, which beats the profile', async () => {
  const AWS_CONFIG_FILE = join(await tempDir(), 'config');
  const lines = ['[default]', 'endpoint_url = http://localhost:1', '[profile other] # note', 'region = far-1'];
  lines.push('services = local', '[services local]', 's3 =', '  endpoint_url = http://localhost:2');
  await writeFile(AWS_CONFIG_FILE, lines.join('\r\n'));
  const of = (query: string, env = {}) => settingsOf(`s3://b?${query}`, { AWS_CONFIG_FILE, ...env });
  expect(await of('')).toMatchObject({ endpoint: 'http://localhost:1', region: 'us-east-1' });
  expect(await of('profile=other')).toMatchObject({ endpoint: 'http://localhost:2', region: 'far-1' });
  expect(await of('', { AWS_PROFILE: 'other', AWS_REGION: 'env-1' })).toMatchObject({ region: 'env-1' });
  expect(await of('region=url-1', { AWS_REGION: 'env-1' })).toMatchObject({ region: 'url-1' });
  expect(await of('', { AWS_IGNORE_CONFIGURED_ENDPOINT_URLS: 'true' })).toMatchObject({ endpoint: undefined });
});

test('a CA file that is missing or holds no certificate is refused', async () => {
  await expect(settingsOf('s3://b?ca-file=/no/such')).rejects.toMatchObject({ code: 'PATH_NOT_FOUND' });
  await expect(settingsOf('s3://b?ca-file=/dev/null')).rejects.toMatchObject({ code: 'STORAGE_CERTIFICATE' });
});
