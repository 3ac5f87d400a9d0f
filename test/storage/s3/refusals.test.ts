import { execFile } from 'node:child_process';
import dns from 'node:dns';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { inspect, promisify } from 'node:util';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import type { Fault } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { tempDir } from '../../support/temp.js';
import { ANY_SIZE, MIB, namesIn, open, proxied } from '../helpers.js';

// These run with the real retry budget, which is longer than a test may take: a refusal that is retried times out.

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const failure = (code: string, cause: string, nextStep = '') => ({
  code,
  message: expect.stringContaining(cause),
  hint: expect.stringContaining(nextStep),
});

test.each(['AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY'])('a wrong %s is refused, and not shown', async (name) => {
  const { url } = await s3Bucket();
  vi.stubEnv(name, 'hunter2hunter2');
  const error = await (await open({ url })).put('pack', Buffer.alloc(8 * MIB)).catch((thrown) => thrown);
  expect(error).toMatchObject(failure('STORAGE_DENIED', 'the credentials were refused', name));
  expect(inspect(error, { depth: 9 })).not.toContain('hunter2');
});

test('missing credentials are named, and a profile supplies them', async () => {
  const { url, accessKeyId, secretAccessKey } = await s3Bucket();
  const file = join(await tempDir(), 'credentials');
  await writeFile(file, `[mine]\naws_access_key_id=${accessKeyId}\naws_secret_access_key=${secretAccessKey}\n`);
  vi.stubEnv('AWS_EC2_METADATA_DISABLED', 'true');
  vi.stubEnv('AWS_SHARED_CREDENTIALS_FILE', file);
  vi.stubEnv('AWS_ACCESS_KEY_ID', undefined);
  await expect((await open({ url })).prepare()).rejects.toMatchObject(
    failure('STORAGE_DENIED', 'no credentials', 'profile'),
  );
  expect(await namesIn(await open({ url: `${url}&profile=mine` }))).toEqual([]);
});

test('an untrusted certificate is refused until AWS_CA_BUNDLE names its authority', async () => {
  const { url, caFile } = await s3Bucket({ tls: true });
  await expect((await open({ url })).prepare()).rejects.toMatchObject(
    failure('STORAGE_CERTIFICATE', 'not trusted', 'ca-file'),
  );
  vi.stubEnv('AWS_CA_BUNDLE', caFile);
  expect(await namesIn(await open({ url }))).toEqual([]);
});

test('the wrong scheme for the endpoint is refused', async () => {
  const plain = await open({ url: (await s3Bucket()).url.replace('http:', 'https:') });
  await expect(plain.prepare()).rejects.toMatchObject(failure('STORAGE_FAILED', 'does not speak TLS', 'http://'));
  const secure = await open({ url: (await s3Bucket({ tls: true })).url.replace('https:', 'http:') });
  await expect(secure.prepare()).rejects.toMatchObject(failure('STORAGE_FAILED', 'HTTP status 400', 'https://'));
});

test('a missing bucket is never taken for a missing object', async () => {
  const { url, bucket } = await s3Bucket();
  const storage = await open({ url: url.replace(bucket, 'no-such-bucket') });
  for (const call of [
    () => storage.prepare(),
    () => storage.get('a', ANY_SIZE),
    () => storage.put('a', Buffer.alloc(8 * MIB)),
    () => storage.put('a', Buffer.of(1), { exclusive: true }),
    () => storage.delete(['a']),
    () => namesIn(storage),
  ]) {
    await expect(call()).rejects.toMatchObject(failure('STORAGE_NOT_FOUND', 'the bucket does not exist', 'create'));
  }
});

test.each<[Fault, string]>([
  [{ status: 507, code: 'XMinioStorageFull' }, 'DISK_FULL'],
  [{ status: 400, code: 'XMinioAdminBucketQuotaExceeded' }, 'DISK_FULL'],
  [{ status: 403, code: 'AccessDenied' }, 'STORAGE_DENIED'],
  [{ status: 400, code: 'ExpiredToken' }, 'STORAGE_DENIED'],
  [{ status: 404, body: 'no such page' }, 'STORAGE_FAILED'],
])('%j is %s without a second try', async (fault, code) => {
  const { proxy, storage } = await proxied();
  proxy.rule = () => fault;
  await expect(storage.put('a', Buffer.alloc(8 * MIB))).rejects.toMatchObject({ code });
  await expect(storage.get('a', ANY_SIZE)).rejects.toMatchObject({ code });
  // A denied write may be of an object that is already there, so that is looked up.
  const lookUp = fault.status === 403 ? ['GET'] : [];
  expect(proxy.requests.map(({ method }) => method)).toEqual(['PUT', ...lookUp, 'GET']);
});

test('a web server that answers 200 to everything is not taken for a store', async () => {
  const { proxy, storage } = await proxied();
  proxy.rule = () => ({ status: 200, body: '<html><body>Welcome</body></html>' });
  await expect(namesIn(storage)).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
  await expect(storage.put('a', Buffer.of(1))).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
});

test('a store that is not running is not waited for', async () => {
  const { proxy, storage, warnings } = await proxied();
  await proxy.stop();
  await expect(storage.prepare()).rejects.toMatchObject(failure('STORAGE_UNAVAILABLE', 'ECONNREFUSED', 'endpoint'));
  expect(warnings).toEqual([]);
});

test('an unknown host is not waited for', async () => {
  const { url } = await s3Bucket();
  const notFound = Object.assign(new Error('getaddrinfo ENOTFOUND localhost'), { code: 'ENOTFOUND' });
  vi.spyOn(dns, 'lookup').mockImplementation(
    (...args) => void setImmediate(args.at(-1) as () => void, ...([notFound] as never)),
  );
  const storage = await open({ url: url.replace('127.0.0.1', 'localhost') });
  await expect(storage.prepare()).rejects.toMatchObject(failure('STORAGE_UNAVAILABLE', 'its host name is unknown'));
});

test.each([
  ['http', 'nothing moved for 0.3 s'],
  ['https', 'no connection for 0.3 s'],
])('a silent %s server gets only the connect timeout', async (scheme, cause) => {
  const server = createServer((socket) => socket.on('error', () => {}).resume());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const url = `s3://bucket?endpoint=${scheme}://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const storage = await open({ url, connectTimeoutMs: 300 });
  await expect(storage.prepare()).rejects.toMatchObject(failure('STORAGE_UNAVAILABLE', cause));
});

test("the SDK's notices stay off standard error while other warnings reach it", async () => {
  const script = `
    import { openStorage } from '${new URL('../../../dist/storage/open.js', import.meta.url)}';
    await (await openStorage({ url: process.argv[1] })).put('a', Buffer.of(1));
    process.emitWarning('something else');`;
  const env = { ...process.env, AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: undefined };
  const args = ['--input-type=module', '--eval', script, (await s3Bucket()).url];
  const { stderr } = await promisify(execFile)(process.execPath, args, { env });
  expect(stderr).toMatch(/^\(node:\d+\) Warning: something else\n\(Use .*\)\n$/);
});
