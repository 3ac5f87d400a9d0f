import { expect, test } from 'vitest';
import { copy, push, restore } from '../../../../src/index.js';
import { proxied } from '../../../storage/helpers.js';
import { archiving, startFaultProxy } from '../../../support/fault-proxy.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { s3Bucket } from '../../../support/s3.js';
import { describeTree, MIB, noise, treeOf } from '../../../support/trees.js';
import { newPath } from '../scenario.js';
import { expectRestores, namesIn, settle } from './story.js';

async function statesIn(storage) {
  const states = {};
  for await (const { name, isOffline = false } of storage.list('')) states[name] = isOffline;
  return states;
}

test('a listing tells which objects cannot be read now', async () => {
  const { storage, proxy } = await proxied();
  const classes = { a: 'GLACIER', b: 'DEEP_ARCHIVE', c: 'GLACIER', d: 'GLACIER_IR', e: 'INTELLIGENT_TIERING' };
  for (const name of Object.keys(classes)) await storage.put(name, Buffer.from(name));
  const classOf = (key: string) => classes[key.slice(-1)];
  proxy.rule = archiving(classOf, (key) => key.endsWith('c'));
  expect(await statesIn(storage)).toEqual({ a: true, b: true, c: false, d: false, e: false });

  // A store that does not know RestoreStatus.
  const rule = archiving(classOf, (key) => key.endsWith('a'));
  proxy.rule = (request) => (request.headers['x-amz-optional-object-attributes'] ? { status: 501 } : rule(request));
  expect(await statesIn(storage)).toEqual({ a: false, b: true, c: true, d: false, e: false });
});

test('old objects in Intelligent-Tiering are asked for their tier, unless the bucket has no archive tiers', async () => {
  for (const [configuration, isOffline] of [
    [{ status: 403, code: 'AccessDenied' }, true],
    [{ status: 200, body: '<ListBucketIntelligentTieringConfigurationsOutput/>' }, false],
  ] as const) {
    const { storage, proxy } = await proxied();
    for (const name of ['cold', 'warm']) await storage.put(name, noise(MIB / 4));
    const editReply = (reply) => {
      const aged = String(reply.body).replace(/<LastModified>\d{4}/g, '<LastModified>2020');
      reply.body = Buffer.from(aged.replaceAll('STANDARD', 'INTELLIGENT_TIERING'));
    };
    proxy.rule = ({ method, url }) => {
      if (url.includes('intelligent-tiering')) return configuration;
      if (method !== 'HEAD') return { editReply };
      return { status: 200, headers: url.endsWith('cold') ? { 'x-amz-archive-status': 'ARCHIVE_ACCESS' } : {} };
    };
    expect(await statesIn(storage)).toEqual({ cold: isOffline, warm: false });
  }
});

test.for([
  ['is in GLACIER', false],
  ['is back from GLACIER for a few days', true],
] as const)('a push stores again what lies in a pack that %s', async ([, isRestored]) => {
  const [dir, proxy] = [await treeOf({ table: noise(MIB) }), await startFaultProxy(await s3Bucket())];
  const first = await push({ dir, repos: [proxy.url] });
  const old = proxy.requests.filter(({ method, url }) => method === 'PUT' && url.includes('/data/'));
  const classOf = (key: string) => (old.some(({ url }) => url.includes(key)) ? 'GLACIER' : undefined);
  proxy.rule = archiving(classOf, () => isRestored);
  const second = await push({ dir, repos: [proxy.url] });
  expect(second.warnings).toEqual(isRestored ? [] : [expect.stringContaining('archive storage class')]);

  proxy.rule = archiving(classOf);
  await expectRestores(proxy.url, second.id, describeTree(dir));
  await expect(restore({ dir: await newPath(), repo: proxy.url, backup: first.id })).rejects.toThrow(
    'archive storage class',
  );
});

test("a push does without its parent's manifest, indexes or file list when they are offline", async () => {
  const dir = await treeOf({ table: noise(MIB) });
  await settle();
  for (const prefix of ['backups/', 'meta/']) {
    const repo = new MemoryStorage();
    await push({ dir, repos: [repo] });
    for (const name of namesIn(repo, prefix)) repo.offline.add(name);
    await expectRestores(repo, (await push({ dir, repos: [repo] })).id, describeTree(dir));
    expect(namesIn(repo, 'damaged/')).toEqual([]);
  }
});

test('a copy replaces a pack that is offline at its destination, and names one that is at its source', async () => {
  const [dir, from, to] = [await treeOf({ table: noise(MIB) }), new MemoryStorage(), new MemoryStorage()];
  const { id } = await push({ dir, repos: [from] });
  await copy({ repo: from, to });
  const [pack] = namesIn(to, 'data/');
  to.offline.add(pack);
  await copy({ repo: from, to });
  await expectRestores(to, id, describeTree(dir));

  from.offline.add(pack);
  const { problems } = await copy({ repo: from, to: new MemoryStorage() });
  expect(problems).toMatchObject([{ object: pack, message: expect.stringContaining('GLACIER') }]);
  expect(namesIn(from, 'damaged/')).toEqual([]);
});
