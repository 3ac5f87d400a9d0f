import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { connect, createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { createServer as createTlsServer } from 'node:tls';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { doctor, init } from '../../../src/index.js';
import { restoreCommand, serverNeeds } from '../../../src/operations/restore/recovery/restore-command.js';
import { contentOf, execWords, runSetup, stoppedCluster } from '../../operations/setup/scenario.js';
import { runCli } from '../../support/cli.js';
import { s3Bucket } from '../../support/s3.js';
import { PROXY_PASSWORD, startTinyproxy } from '../../support/tinyproxy.js';
import { treeOf } from '../../support/trees.js';
import { ANY_SIZE, MIB, namesIn, open } from '../helpers.js';

afterEach(() => void vi.unstubAllEnvs());

async function storeFor(variable: string) {
  const bucket = await s3Bucket({ tls: variable === 'HTTPS_PROXY' });
  return { ...bucket, url: bucket.caFile ? `${bucket.url}&ca-file=${bucket.caFile}` : bucket.url };
}

async function portOf(server) {
  const sockets = [];
  server.on('connection', (socket) => sockets.push(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return server.address().port;
}

async function failureOf(url: string, settings = {}) {
  const storage = await open({ url, retryBudgetMs: 0, ...settings });
  const { code, message, hint, cause } = await storage.get('a', ANY_SIZE).catch((error) => error);
  const said = `${code} ${message}; ${hint} ${cause ?? ''}`;
  expect(said).not.toContain(PROXY_PASSWORD);
  return said;
}

describe.each(['HTTPS_PROXY', 'HTTP_PROXY'])('with %s', (variable) => {
  test('objects go through the proxy, until NO_PROXY names the store', async () => {
    const [{ url }, proxy] = await Promise.all([storeFor(variable), startTinyproxy({ login: true })]);
    vi.stubEnv(variable, proxy.url);
    const storage = await open({ url });
    const data = randomBytes(9 * MIB);
    const part = Buffer.alloc(MIB);
    await storage.put('a/b', data, { exclusive: true });
    await storage.readInto('a/b', 7, part);
    expect(part.equals(data.subarray(7, 7 + MIB)) && data.equals(await storage.get('a/b', ANY_SIZE))).toBe(true);
    expect(await namesIn(storage)).toEqual(['a/b']);
    await storage.delete(['a/b']);
    await expect(storage.get('a/b', ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
    const methods = proxy.requests().map((request) => request.split(' ')[0]);
    expect(new Set(methods)).toEqual(new Set(variable === 'HTTPS_PROXY' ? ['CONNECT'] : ['PUT', 'GET', 'POST']));
    // A tunnel is kept for the next request.
    expect(methods.filter((method) => method === 'CONNECT').length).toBeLessThan(4);

    await proxy.stop();
    expect(await failureOf(url)).toMatch(`through the proxy ${proxy.address}: the connection failed`);
    vi.stubEnv('NO_PROXY', 'example.com, 127.0.0.0/8');
    expect(await failureOf(url)).toMatch(/^OBJECT_NOT_FOUND/);
  });

  test("the proxy's refusals are never taken for the store's", async () => {
    const [{ url, endpoint }, proxy] = await Promise.all([storeFor(variable), startTinyproxy({ login: true })]);
    vi.stubEnv(variable, proxy.address);
    expect(await failureOf(url)).toMatch(/^STORAGE_FAILED .*asks for a login.*407/);
    vi.stubEnv(variable, proxy.url.replace('@', 'x@'));
    expect(await failureOf(url)).toMatch(/^STORAGE_FAILED .*refuses the login/);
    vi.stubEnv(variable, proxy.url);
    expect(await failureOf(url.replace('127.0.0.1', '127.0.0.2'))).toMatch(
      /^STORAGE_FAILED .*refuses the request.*403/,
    );
    expect(await failureOf(url.replace(new URL(endpoint).port, '1'))).toMatch(
      /^STORAGE_UNAVAILABLE .*cannot reach that/,
    );
  });

  test('a silent proxy is given up on, and an abort does not wait for it', async () => {
    const { url } = await storeFor(variable);
    vi.stubEnv(variable, `127.0.0.1:${await portOf(createServer())}`);
    expect(await failureOf(url, { connectTimeoutMs: 200 })).toMatch(
      /^STORAGE_UNAVAILABLE .*through the proxy.* for 0.2 s/,
    );
    const storage = await open({ url, connectTimeoutMs: 600_000, stallTimeoutMs: 600_000 });
    await expect(storage.prepare({ signal: AbortSignal.timeout(100) })).rejects.toMatchObject({ code: 'ABORTED' });
  });

  test('the proxy may have TLS, and its certificate is checked', async () => {
    const [{ url }, { caFile }, proxy] = await Promise.all([
      storeFor(variable),
      s3Bucket({ tls: true }),
      startTinyproxy(),
    ]);
    const [key, cert] = ['private.key', 'public.crt'].map((name) => readFileSync(join(dirname(caFile), name)));
    const relay = (socket) =>
      socket
        .on('error', () => {})
        .pipe(connect(proxy.port, '127.0.0.1').on('error', () => {}))
        .pipe(socket);
    const env = { [variable]: `https://127.0.0.1:${await portOf(createTlsServer({ key, cert }, relay))}` };
    expect((await runCli(['init', '--repo', url], { env })).stderr).toMatch(/not trusted.*NODE_EXTRA_CA_CERTS/s);
    expect(await runCli(['init', '--repo', url], { env: { ...env, NODE_EXTRA_CA_CERTS: caFile } })).toMatchObject({
      status: 0,
    });
    expect(proxy.requests()).not.toEqual([]);
  });
});

test("in a tunnel, the certificate must be the store's own", async () => {
  const [bucket, proxy] = await Promise.all([s3Bucket({ tls: true }), startTinyproxy()]);
  vi.stubEnv('HTTPS_PROXY', proxy.url);
  expect(await failureOf(bucket.url)).toMatch(/^STORAGE_CERTIFICATE .*ca-file/);

  // This one leads every tunnel to the store, whose certificate has the proxy's address and not the one asked for.
  const misleading = createHttpServer().on('connect', (_, socket) => {
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(Number(new URL(bucket.endpoint).port), '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  vi.stubEnv('HTTPS_PROXY', `localhost:${await portOf(misleading)}`);
  const url = `${bucket.url.replace('127.0.0.1', '127.0.0.2')}&ca-file=${bucket.caFile}`;
  expect(await failureOf(url)).toMatch(/^STORAGE_CERTIFICATE .*for another host/);
});

test.each([
  ["an instance's role", (url) => ({ AWS_EC2_METADATA_DISABLED: undefined, AWS_EC2_METADATA_SERVICE_ENDPOINT: url })],
  ["a container's role", (url) => ({ AWS_CONTAINER_CREDENTIALS_FULL_URI: `${url}/role` })],
])('%s is not asked for through the proxy', async (_, variablesOf) => {
  const [bucket, proxy] = await Promise.all([s3Bucket(), startTinyproxy()]);
  const keys = {
    AccessKeyId: bucket.accessKeyId,
    SecretAccessKey: bucket.secretAccessKey,
    Token: '',
    Expiration: '2099-01-01T00:00:00Z',
  };
  const host = createHttpServer(({ url }, reply) => reply.end(url.endsWith('/role') ? JSON.stringify(keys) : 'role'));
  const env = {
    ...variablesOf(`http://127.0.0.1:${await portOf(host)}`),
    ...{
      AWS_ACCESS_KEY_ID: undefined,
      AWS_SECRET_ACCESS_KEY: undefined,
      HTTP_PROXY: proxy.url,
      NODE_USE_ENV_PROXY: '1',
    },
  };
  expect(await runCli(['init', '--repo', bucket.url], { env })).toMatchObject({ status: 0 });
  expect(new Set(proxy.requests().map((request) => new URL(request.split(' ')[1]).origin))).toEqual(
    new Set([bucket.endpoint]),
  );
});

test('doctor says which way requests go', async () => {
  const [{ url }, proxy, dir] = await Promise.all([s3Bucket(), startTinyproxy({ login: true }), treeOf({ a: 'a' })]);
  await init({ repo: url });
  const findingsWith = async (name: string, value: string) => {
    vi.stubEnv(name, value);
    const { findings } = await doctor({ dir, repos: [url] });
    const said = findings
      .filter(({ check }) => /proxy|repository/.test(check))
      .map((one) => `${one.status} ${one.message}`)
      .join('\n');
    expect(said).not.toContain(PROXY_PASSWORD);
    return said;
  };
  expect(await findingsWith('HTTPS_PROXY', proxy.url)).toMatch(/^ok .*direct: HTTPS_PROXY is not for http:.*\nok/);
  expect(await findingsWith('HTTP_PROXY', proxy.url)).toMatch(
    new RegExp(`^ok .*${proxy.address}, from HTTP_PROXY\nok`),
  );
  expect(await findingsWith('HTTP_PROXY', proxy.url.replace('@', 'x@'))).toMatch(/\nproblem .*refuses the login/);
  expect(await findingsWith('NO_PROXY', '127.0.0.1')).toMatch(/^ok .*exempt from HTTP_PROXY\nok/);
});

describe("the server's commands", () => {
  const url = 'azure://box/pg?endpoint=https://127.0.0.1:1/one';
  const env = {
    HTTP_PROXY: 'http://127.0.0.1:2',
    HTTPS_PROXY: `me:${PROXY_PASSWORD}@127.0.0.1:2`,
    NO_PROXY: 'a, b',
    AZURE_CLIENT_ID: 'client',
    AZURE_STORAGE_KEY: 'hunter2A',
  };
  const carried = ['HTTP_PROXY=http://127.0.0.1:2', 'NO_PROXY=a,b', 'AZURE_CLIENT_ID=client'];

  test('get the proxy from setup, and one with a login from the file of secrets', async () => {
    const result = await runSetup([await stoppedCluster(), '--repo', url], { env });
    expect(execWords(contentOf(result, '-push.service'))).toEqual(expect.arrayContaining(carried));
    for (const variable of carried) expect(contentOf(result, 'postgresql.conf')).toContain(variable);
    expect(JSON.stringify(result.steps)).toContain('Put AZURE_STORAGE_KEY, HTTPS_PROXY into');
    expect(JSON.stringify(result)).not.toMatch(/hunter2|AWS_/);
  });

  test('get it from restore', () => {
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    const opened = (place: string) => [{ repository: { storage: { url: place }, secret: null } }];
    const command = restoreCommand(opened(url), null);
    expect(command.replaceAll("'", '').split(' ')).toEqual(expect.arrayContaining(carried));
    expect(command).not.toMatch(/hunter2|AWS_/);
    expect(serverNeeds(opened(url))).toEqual([
      "the server's environment needs AZURE_STORAGE_KEY, HTTPS_PROXY, as they are set here",
    ]);
    expect(restoreCommand(opened('/mnt/backups'), null)).not.toContain('PROXY');
  });
});
