// Microsoft Entra ID and the host's metadata service are mocks here. Azurite checks the tokens that they make.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { azureContainer, signInWith, useAzurite } from '../../support/azure.js';
import { runCli } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';
import { startTinyproxy } from '../../support/tinyproxy.js';
import { open } from '../helpers.js';

const azurite = useAzurite({ tls: true });
const PRINCIPAL = { AZURE_TENANT_ID: 'tenant', AZURE_CLIENT_ID: 'client' };
const HOUR_S = 3600;
const beside = (name: string) => readFileSync(join(dirname(azurite.caFile), name));

async function startTokenService(kind: 'host' | 'entra') {
  const service = { url: '', requests: [], refusals: [] as [status: number, description: string][] };
  const answer = async (request, reply) => {
    if (request.url.includes('openid-configuration')) {
      const base = `${service.url}/tenant/oauth2/v2.0`;
      const places = { token_endpoint: `${base}/token`, authorization_endpoint: `${base}/authorize`, jwks_uri: base };
      return reply.end(JSON.stringify({ ...places, issuer: `${service.url}/tenant/v2.0` }));
    }
    const fields = new URLSearchParams(`${request.url.split('?')[1]}&${await text(request)}`);
    service.requests.push({ path: request.url.split('?')[0], ...request.headers, ...Object.fromEntries(fields) });
    const nowS = Math.floor(Date.now() / 1000);
    const claims = {
      aud: 'https://storage.azure.com',
      iss: 'https://sts.windows.net/tenant/',
      iat: 1,
      nbf: 1,
      exp: nowS + HOUR_S,
    };
    const parts = [{ alg: 'none' }, claims, 'signature'].map((part) =>
      Buffer.from(JSON.stringify(part)).toString('base64url'),
    );
    const token = {
      access_token: parts.join('.'),
      token_type: 'Bearer',
      expires_in: HOUR_S,
      expires_on: `${claims.exp}`,
      resource: claims.aud,
    };
    const [status, description] = service.refusals.shift() ?? [200];
    const body = status === 200 ? token : { error: 'invalid_client', error_description: description };
    reply.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
  };
  const server =
    kind === 'host'
      ? createServer(answer)
      : createSecureServer({ key: beside('private.key'), cert: beside('public.crt') }, answer);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  service.url = `${kind === 'host' ? 'http' : 'https'}://127.0.0.1:${server.address().port}`;
  return service;
}

/** In a process of its own, since Microsoft's packages keep a managed identity's address and token for good. */
const initWith = (url: string, env: object) =>
  runCli(['init', '--repo', url], { env: { AZURE_STORAGE_KEY: undefined, ...env } });

test("a managed identity is asked for on the host, never through the proxy, and its service's outage is waited out", async () => {
  const [{ url }, host, proxy] = await Promise.all([
    azureContainer(azurite),
    startTokenService('host'),
    startTinyproxy(),
  ]);
  host.refusals.push([429, 'slow down'], [410, 'updating']);
  const proxies = { HTTPS_PROXY: `127.0.0.1:${proxy.port}`, HTTP_PROXY: proxy.url, NODE_USE_ENV_PROXY: '1' };
  const env = { AZURE_POD_IDENTITY_AUTHORITY_HOST: host.url, AZURE_CLIENT_ID: 'client', ...proxies };
  expect(await initWith(url, env)).toMatchObject({ status: 0 });
  const asked = { path: '/metadata/identity/oauth2/token/', metadata: 'true', client_id: 'client' };
  expect(host.requests).toMatchObject([asked, asked, asked]);
  expect(new Set(proxy.requests())).toEqual(new Set([`CONNECT ${new URL(azurite.endpoint).host}`]));
});

test('without any credentials, the message says what to set', async () => {
  const [{ url }, host] = await Promise.all([azureContainer(azurite), startTokenService('host')]);
  host.refusals.push([400, 'Identity not found']);
  const [offAzure, unassigned] = await Promise.all([
    initWith(url, {}),
    initWith(url, {
      AZURE_POD_IDENTITY_AUTHORITY_HOST: host.url,
      AZURE_STORAGE_ACCOUNT: 'other',
      AZURE_STORAGE_KEY: 'AAAA',
    }),
  ]);
  expect(offAzure.stderr).toMatch(/no credentials were found.*set AZURE_STORAGE_KEY/s);
  expect(unassigned.stderr).toMatch(/Identity not found.*AZURE_STORAGE_KEY is for the account other/s);
});

test('a workload identity trades its token at Entra ID, through the proxy', async () => {
  const [{ url }, entra, proxy] = await Promise.all([
    azureContainer(azurite),
    startTokenService('entra'),
    startTinyproxy(),
  ]);
  const file = join(await tempDir(), 'token');
  writeFileSync(file, 'federated\n');
  signInWith({
    ...PRINCIPAL,
    AZURE_AUTHORITY_HOST: entra.url,
    AZURE_FEDERATED_TOKEN_FILE: file,
    HTTPS_PROXY: proxy.url,
  });
  await (await open({ url })).put('a', Buffer.of(1));
  expect(entra.requests).toMatchObject([
    { path: '/tenant/oauth2/v2.0/token', client_id: 'client', client_assertion: 'federated' },
  ]);
  expect(proxy.requests()).toContain(`CONNECT ${new URL(entra.url).host}`);
});

test('a service principal may have a certificate', async () => {
  const [{ url }, entra] = await Promise.all([azureContainer(azurite), startTokenService('entra')]);
  const file = join(await tempDir(), 'principal.pem');
  writeFileSync(
    file,
    execFileSync('openssl', 'req -x509 -newkey rsa:2048 -nodes -subj /CN=x -keyout -'.split(' '), { stdio: 'pipe' }),
  );
  signInWith({ ...PRINCIPAL, AZURE_AUTHORITY_HOST: entra.url, AZURE_CLIENT_CERTIFICATE_PATH: file });
  await (await open({ url })).prepare();
  expect(entra.requests).toMatchObject([{ client_assertion: expect.stringMatching(/^ey/) }]);
});

test('a wrong client secret fails at once, unshown', async () => {
  const [{ url }, entra] = await Promise.all([azureContainer(azurite), startTokenService('entra')]);
  entra.refusals.push([401, 'AADSTS7000215: Invalid client secret provided. Trace ID: 1']);
  signInWith({ ...PRINCIPAL, AZURE_AUTHORITY_HOST: entra.url, AZURE_CLIENT_SECRET: 'hunter2' });
  const error = await (await open({ url })).prepare().catch((failure) => failure);
  expect(error).toMatchObject({
    code: 'STORAGE_DENIED',
    message: expect.stringMatching(/client secret provided\.\)$/),
  });
  expect(`${error.message} ${error.hint} ${error.cause}`).not.toContain('hunter2');
  expect(entra.requests).toMatchObject([{ client_secret: 'hunter2' }]);
});

test('a long job renews its token in time, and goes on while that fails', async () => {
  const [{ url }, entra] = await Promise.all([azureContainer(azurite), startTokenService('entra')]);
  signInWith({ ...PRINCIPAL, AZURE_AUTHORITY_HOST: entra.url, AZURE_CLIENT_SECRET: 'hunter2' });
  const storage = await open({ url, retryDelayMs: 2 });
  vi.useFakeTimers({ toFake: ['Date'] });
  onTestFinished(() => void vi.useRealTimers());
  const after = async (minutes: number, requests: number) => {
    vi.setSystemTime(Date.now() + minutes * 60_000);
    await Promise.all([storage.prepare(), storage.prepare()]);
    await vi.waitFor(() => expect(entra.requests).toHaveLength(requests), { timeout: 10_000 });
  };
  await after(0, 1);
  await after(50, 1);
  entra.refusals.push([503, 'down']);
  await after(7, 2);
  await after(10, 3);
});
