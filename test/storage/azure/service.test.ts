// Where Azurite is kinder than the reference of the Blob service, a proxy gives the reference's answer.
import { createHash, randomBytes } from 'node:crypto';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { init, list, prune, push, restore } from '../../../src/index.js';
import { newPath } from '../../operations/push/scenario.js';
import { azureContainer, signInWith, useAzurite } from '../../support/azure.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { AZURE_ACCESS } from '../../support/servers/azurite-server.js';
import { describeTree, KIB, noise, treeOf } from '../../support/trees.js';
import { ANY_SIZE, namesIn, open } from '../helpers.js';

const azurite = useAzurite();
const ONE = Buffer.of(1);
const FROM_AZURE = { 'x-ms-request-id': 'id' };

async function behindProxy() {
  const container = await azureContainer(azurite);
  const proxy = await startFaultProxy(container);
  return { container, proxy, storage: await open({ url: proxy.url, retryDelayMs: 2, retryBudgetMs: 2000 }) };
}

const refusal = (status: number, code: string) => ({ status, headers: { 'x-ms-error-code': code } });
const blob = (name: string, more = '') =>
  `<Blob><Name>backups/${name}</Name><Properties><Last-Modified>Thu, 01 Jan 2026 00:00:00 GMT</Last-Modified><Content-Length>1</Content-Length>${more}</Properties></Blob>`;
const listing = (blobs: string, marker = '') => ({
  status: 200,
  headers: FROM_AZURE,
  body: `\uFEFF<?xml version="1.0" encoding="utf-8"?><EnumerationResults><Blobs>${blobs}</Blobs><NextMarker>${marker}</NextMarker></EnumerationResults>`,
});

describe('a write', () => {
  test('has a checksum and a condition, and is repeated after damage or throttling', async () => {
    const { proxy, storage } = await behindProxy();
    const data = randomBytes(1000);
    await storage.prepare();
    proxy.next(refusal(400, 'Md5Mismatch'), refusal(503, 'ServerBusy'), refusal(500, 'OperationTimedOut'));
    await storage.put('a', data);
    const md5 = createHash('md5').update(data).digest('base64');
    expect(proxy.requests.slice(1).map(({ headers }) => [headers['content-md5'], headers['if-none-match']])).toEqual(
      Array(4).fill([md5, '*']),
    );
    expect(await storage.get('a', ANY_SIZE)).toEqual(data);
  });

  test('keeps its connection', async () => {
    const { proxy, storage } = await behindProxy();
    for (const name of ['a', 'b', 'c']) await storage.put(name, ONE);
    await storage.delete(['a']);
    expect(proxy.connections).toBe(1);
  });

  test.each([
    [412, 'ConditionNotMet'],
    [409, 'BlobImmutableDueToPolicy'],
    [409, 'BlobImmutableDueToLegalHold'],
    [403, 'UnauthorizedBlobOverwrite'],
  ])('takes %i %s for a name that is taken, perhaps by itself', async (status, code) => {
    const { proxy, storage } = await behindProxy();
    await storage.put('a', ONE);
    proxy.rule = ({ method }) => (method === 'PUT' ? refusal(status, code) : undefined);
    await storage.put('a', ONE, { exclusive: true });
    await expect(storage.put('a', Buffer.of(2), { exclusive: true })).rejects.toMatchObject({ code: 'OBJECT_EXISTS' });
  });

  test('does not count if a web server answers', async () => {
    const { proxy, storage } = await behindProxy();
    proxy.rule = () => ({ status: 200, body: '<html/>' });
    for (const call of [storage.put('a', ONE), storage.get('a', ANY_SIZE), storage.delete(['a']), namesIn(storage)].map(
      (one) => one.catch((error) => error),
    ))
      expect(await call).toMatchObject({ code: 'STORAGE_FAILED', message: expect.stringContaining('not from Azure') });
  });
});

describe('a listing', () => {
  test('goes on through empty pages, and leaves out the directories of a hierarchical namespace', async () => {
    const { proxy, storage } = await behindProxy();
    const many = Array.from({ length: 1500 }, (_, index) => blob(`R&amp;D/${index}`)).join('');
    proxy.next(
      listing('', '2!8&amp;=+/'),
      listing(
        blob('a', '<ResourceType>directory</ResourceType>') + blob('a/1', '<ResourceType>file</ResourceType>'),
        'b',
      ),
      listing(many + blob('x%EF%BF%BF').replace('<Name>', '<Name Encoded="true">')),
    );
    const names = await namesIn(storage);
    expect([names.length, names[0], ...names.slice(-2)]).toEqual([1502, 'R&D/0', 'a/1', 'x\uFFFF']);
    expect(new URLSearchParams(proxy.requests[1].url).get('marker')).toBe('2!8&=+/');
  });

  test.each([
    ['repeats its marker', listing('', 'same')],
    ['has no end', { ...listing(''), body: listing('').body.replace(/<NextMarker>.*<\/NextMarker>/, '') }],
    ['lacks a size', listing(blob('a').replace(/<Content-Length>.*<\/Content-Length>/, ''))],
  ])('fails if it %s', async (_, reply) => {
    const container = await azureContainer(azurite);
    const proxy = await startFaultProxy(container);
    proxy.rule = () => reply;
    const storage = await open({ url: proxy.url, retryBudgetMs: 0 });
    await expect(namesIn(storage)).rejects.toMatchObject({ code: 'STORAGE_UNAVAILABLE' });
  });

  test('of a run of folders fetches just their blobs', async () => {
    const { proxy, storage } = await behindProxy();
    const folders = ['00e', '00f', '010', '011', '01f', '020', '0ff', '100', '101'];
    await Promise.all(folders.map((folder) => storage.put(`p/${folder}/x`, ONE)));
    let sent = 0;
    const count = ({ body }) => {
      sent += String(body).split('<Blob>').length - 1;
    };
    proxy.rule = () => ({ editReply: count });
    const end = fc.constantFrom('000', '015', 'fff', ...folders);
    const runs = fc.asyncProperty(end, end, async (...ends) => {
      const [first, last] = ends.sort();
      const found = [];
      sent = 0;
      for await (const { name } of storage.list('p/', { folders: [first, last] })) found.push(name.slice(2, 5));
      expect(found).toEqual(folders.filter((folder) => folder >= first && folder <= last));
      expect(sent).toBe(found.length);
    });
    await fc.assert(runs, { seed: 1, numRuns: 30 });
  });
});

test('only large blobs that stay get the tier, and one in the archive is offline', async () => {
  const container = await azureContainer(azurite);
  const storage = await open({ url: `${container.url}&access-tier=Cool` });
  const large = randomBytes(128 * KIB);
  await Promise.all([
    storage.put('large', large),
    storage.put('small', ONE),
    storage.put('brief', large, { isShortLived: true }),
  ]);
  const path = (name: string) => `${container.name}/backups/${name}`;
  const tierOf = async (name: string) => (await container.send('HEAD', path(name))).headers.get('x-ms-access-tier');
  expect(await Promise.all(['large', 'small', 'brief'].map(tierOf))).toEqual(['Cool', 'Hot', 'Hot']);

  await container.send('PUT', `${path('large')}?comp=tier`, { 'x-ms-access-tier': 'Archive' });
  const offline = [];
  for await (const { name, isOffline, archiveClass } of storage.list(''))
    if (isOffline) offline.push([name, archiveClass]);
  expect(offline).toEqual([['large', 'Archive']]);
  await expect(storage.get('large', ANY_SIZE)).rejects.toMatchObject({
    code: 'STORAGE_FAILED',
    archiveClass: 'Archive',
  });
});

describe('deleted blobs', () => {
  test.each([{ 'x-ms-delete-type-permanent': 'false' }, { 'x-ms-version-id': '2026-01-01T00:00:00Z' }])(
    'count as kept after a reply with %j',
    async (headers) => {
      const { proxy, storage } = await behindProxy();
      await storage.put('a', ONE);
      await storage.delete(['a']);
      expect(await storage.keepsDeleted()).toBe(false);
      proxy.next({ status: 202, headers: { ...FROM_AZURE, ...headers } });
      await storage.delete(['a']);
      expect(await storage.keepsDeleted()).toBe(true);
    },
  );

  test('count as kept if the account has soft delete', async () => {
    const { proxy, storage } = await behindProxy();
    const policy = '<DeleteRetentionPolicy><Enabled>true</Enabled><Days>7</Days></DeleteRetentionPolicy>';
    proxy.next({
      status: 200,
      headers: FROM_AZURE,
      body: `<StorageServiceProperties>${policy}</StorageServiceProperties>`,
    });
    expect(await storage.keepsDeleted()).toBe(true);
  });

  test('do not include one that has a snapshot', async () => {
    const { container, storage } = await behindProxy();
    await storage.put('a', ONE);
    await container.send('PUT', `${container.name}/backups/a?comp=snapshot`);
    await expect(storage.delete(['a'])).rejects.toMatchObject({
      code: 'STORAGE_DENIED',
      hint: expect.stringContaining('snapshots'),
    });
    expect(await namesIn(storage)).toEqual(['a']);
  });
});

test('an immutable container takes backups, and prune says why it cannot delete', async () => {
  const { proxy } = await behindProxy();
  const repo = proxy.url;
  proxy.rule = ({ method, headers }) =>
    method === 'DELETE' || (method === 'PUT' && !headers['if-none-match'])
      ? refusal(409, 'BlobImmutableDueToPolicy')
      : undefined;
  const dir = await treeOf({ file: noise(300 * KIB, 'file') });
  await init({ repo });
  for (const full of [true, true]) await push({ dir, repos: [repo], full, readers: 1 });
  await expect(prune({ repo, keepLast: 1 })).rejects.toMatchObject({
    code: 'STORAGE_DENIED',
    message: expect.stringContaining('immutable'),
  });
  expect((await list({ repo })).backups).toHaveLength(2);
  expect(describeTree((await restore({ dir: await newPath(), repo, readers: 1 })).dir)).toEqual(describeTree(dir));
});

describe('credentials', () => {
  const failureOf = async (url: string, act = (storage) => storage.prepare()) => {
    const { code, message, hint } = await act(await open({ url })).catch((error) => error);
    return `${code} ${message}; ${hint}`;
  };

  test('may be a SAS token, which does only what it allows', async () => {
    const { url, sas } = await azureContainer(azurite);
    signInWith({ AZURE_STORAGE_SAS_TOKEN: sas('rcwl') });
    const storage = await open({ url });
    await storage.put('a', ONE, { exclusive: true });
    expect([await namesIn(storage), await storage.get('a', ANY_SIZE), await storage.keepsDeleted()]).toEqual([
      ['a'],
      ONE,
      false,
    ]);
    const said = await failureOf(url, (own) => own.delete(['a']));
    expect(said).toMatch(/^STORAGE_DENIED .*the SAS token in AZURE_STORAGE_SAS_TOKEN.*rlcd to delete, and has rcwl/);
    expect(said).not.toContain('sig=');

    signInWith({ AZURE_STORAGE_SAS_TOKEN: sas('rcwl', -1) });
    expect(await failureOf(url)).toMatch(/^STORAGE_DENIED .* expired at 20/);
  });

  test('may be a connection string, which then says where the container is', async () => {
    const { name, url, endpoint } = await azureContainer(azurite);
    const { account, key } = AZURE_ACCESS;
    signInWith({
      AZURE_STORAGE_CONNECTION_STRING: `AccountName=${account};AccountKey=${key};BlobEndpoint=${endpoint}/${account};`,
    });
    const storage = await open({ url: `azure://${name}/backups` });
    await storage.prepare();
    expect(storage.url).toBe(url);
  });

  test('that are wrong fail at once, as a missing container and a wrong clock do', async () => {
    const { container, proxy } = await behindProxy();
    const missing = container.url.replace(container.name, 'missing');
    expect(await failureOf(missing, (own) => own.get('a', ANY_SIZE))).toMatch(
      /^STORAGE_NOT_FOUND .*container does not/,
    );
    const detail = "<AuthenticationErrorDetail>Request date header too old: 'x'</AuthenticationErrorDetail>";
    proxy.next({ status: 403, body: `<Error><Code>AuthenticationFailed</Code>${detail}</Error>` });
    expect(await failureOf(proxy.url)).toMatch(/^STORAGE_DENIED .*correct this host's clock/);
    signInWith({ AZURE_STORAGE_KEY: 'AAAA' });
    expect(await failureOf(container.url)).toMatch(/^STORAGE_DENIED .*the account key in AZURE_STORAGE_KEY/);
  });
});
