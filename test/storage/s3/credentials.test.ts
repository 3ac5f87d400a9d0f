import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { S3_ACCESS } from '../../support/servers/environment.js';
import { tempDir } from '../../support/temp.js';
import { ANY_SIZE, open, proxied } from '../helpers.js';

afterEach(() => void vi.unstubAllEnvs());

async function stubFile(variable: string, text: string) {
  const path = join(await tempDir(), 'file');
  await writeFile(path, text);
  vi.stubEnv(variable, path);
}

/** Signs in by a web identity, at an STS that gives the queued refusals first and then the bucket's keys. */
async function webIdentity() {
  const sts = { refusals: [] as [status: number, code: string][], calls: 0 };
  const server = createServer((request, reply) => {
    request.resume();
    sts.calls++;
    const [status, code] = sts.refusals.shift() ?? [200];
    const keys = `<AccessKeyId>${S3_ACCESS.accessKeyId}</AccessKeyId><SecretAccessKey>${S3_ACCESS.secretAccessKey}</SecretAccessKey><Expiration>2099-01-01T00:00:00Z</Expiration>`;
    const [whole, result] = ['AssumeRoleWithWebIdentityResponse', 'AssumeRoleWithWebIdentityResult'];
    reply.statusCode = status;
    if (code) reply.end(`<ErrorResponse><Error><Code>${code}</Code><Message>no</Message></Error></ErrorResponse>`);
    else reply.end(`<${whole}><${result}><Credentials>${keys}</Credentials></${result}></${whole}>`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  vi.stubEnv('AWS_ENDPOINT_URL_STS', `http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  vi.stubEnv('AWS_ACCESS_KEY_ID', undefined);
  vi.stubEnv('AWS_ROLE_ARN', 'arn:aws:iam::123456789012:role/backup');
  await stubFile('AWS_WEB_IDENTITY_TOKEN_FILE', 'token');
  return sts;
}

test("the URL's profile beats keys in the environment, which beat those of AWS_PROFILE", async () => {
  await stubFile('AWS_CONFIG_FILE', '[profile prod]\nregion = eu-west-1\n');
  await stubFile('AWS_SHARED_CREDENTIALS_FILE', '[prod]\naws_access_key_id = prod\naws_secret_access_key = x\n');
  vi.stubEnv('AWS_PROFILE', 'prod');
  vi.stubEnv('AWS_REGION', undefined);
  const { proxy } = await proxied();
  proxy.rule = () => ({ status: 404, code: 'NoSuchKey' });
  const signerWith = async (setting: string) => {
    const storage = await open({ url: proxy.url.replace(/&region=[^&]*/, '') + setting });
    await expect(storage.get('a', ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
    return /Credential=([^/]+)\/\d+\/([^/]+)/.exec(proxy.requests.at(-1).headers.authorization).slice(1);
  };
  expect(await signerWith('')).toEqual([S3_ACCESS.accessKeyId, 'eu-west-1']);
  expect(await signerWith('&profile=prod')).toEqual(['prod', 'eu-west-1']);
  vi.stubEnv('AWS_ACCESS_KEY_ID', undefined);
  expect(await signerWith('')).toEqual(['prod', 'eu-west-1']);
});

test('a passing failure of STS is outlasted, at the first request and at a renewal, and not blamed on the store', async () => {
  const sts = await webIdentity();
  const { proxy, storage, warnings } = await proxied();
  // The SDK itself tries three times.
  const outage = Array(3).fill([400, 'IDPCommunicationError']);
  sts.refusals.push(...outage);
  await storage.put('a', Buffer.of(1));
  // Only a failure that gets the whole budget is announced.
  expect(warnings).toEqual([expect.stringMatching(/source of credentials is busy.*IDPCommunication.*up to 300 s/)]);

  sts.refusals.push(...outage, [400, 'InvalidIdentityToken']);
  proxy.next({ status: 400, code: 'ExpiredToken' });
  await storage.delete(['a']);
  expect(sts.refusals).toEqual([]);
  expect(proxy.requests.at(-1).method).toBe('POST');
});

test.each([
  [403, 'AccessDenied'],
  [400, 'InvalidIdentityToken'],
])('a role that STS refuses with %i %s fails at once', async (status, code) => {
  const sts = await webIdentity();
  const { storage } = await proxied();
  sts.refusals.push([status, code]);
  await expect(storage.prepare()).rejects.toMatchObject({
    code: 'STORAGE_DENIED',
    message: expect.stringContaining(`no credentials were issued (${code}`),
  });
  expect(sts.calls).toBe(1);
});
