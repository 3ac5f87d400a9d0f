import { expect, onTestFinished, test } from 'vitest';
import { init, push } from '../../../src/index.js';
import { expectRestores } from '../../operations/push/incremental/story.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { connectToMinio, KMS_KEY_ID } from '../../support/servers/minio-server.js';
import { describeTree, noise, treeOf } from '../../support/trees.js';
import { MIB, namesIn, open } from '../helpers.js';
import { imitate, r2 } from './providers.js';

test.each([
  ['sse=AES256', { ServerSideEncryption: 'AES256' }],
  [`sse=aws:kms&sse-kms-key-id=${KMS_KEY_ID}`, { SSEKMSKeyId: expect.stringContaining(KMS_KEY_ID) }],
])('with %s every object is encrypted, and only the large ones get the class', async (sse, encrypted) => {
  const bucket = await s3Bucket({ tls: true });
  const repo = `${bucket.url}&ca-file=${bucket.caFile}`;
  const dir = await treeOf({ file: noise(MIB, 1) });
  const result = await push({ dir, repos: [`${repo}&${sse}&storage-class=REDUCED_REDUNDANCY`], readers: 1 });
  expect(result.warnings).toEqual([]);

  const client = await connectToMinio(bucket);
  onTestFinished(() => client.destroy());
  const { Contents } = await client.listObjectsV2({ Bucket: bucket.bucket });
  for (const { Key } of Contents)
    expect(await client.headObject({ Bucket: bucket.bucket, Key })).toMatchObject(encrypted);
  const classed = Contents.filter(({ StorageClass }) => StorageClass === 'REDUCED_REDUNDANCY');
  expect(classed).toMatchObject([{ Key: expect.stringContaining('/data/') }]);
  await expectRestores(repo, 'latest', describeTree(dir));
});

test('a large object that is soon deleted gets no class', async () => {
  const proxy = await startFaultProxy(await s3Bucket());
  const storage = await open({ url: `${proxy.url}&storage-class=STANDARD_IA` });
  await storage.put('note', noise(MIB, 1), { isShortLived: true });
  expect(proxy.requests.map(({ headers }) => headers['x-amz-storage-class'])).toEqual([undefined]);
});

test.each(['storage-class=NO_SUCH', 'sse=aws:kms&sse-kms-key-id=no-such'])(
  'a store that refuses %s says so at once',
  async (setting) => {
    const warnings = [];
    const storage = await open({ url: `${(await s3Bucket()).url}&${setting}`, retryBudgetMs: 1000 }, warnings);
    await expect(storage.put('pack', noise(MIB, 1))).rejects.toMatchObject({
      code: 'STORAGE_FAILED',
      hint: expect.stringContaining('storage-class, sse'),
    });
    expect(warnings).toEqual([]);
  },
);

test('a store that ignores or lacks server-side encryption gets no repository', async () => {
  const ignoring = await imitate(() => () => ({ ignoreHeader: 'x-amz-server-side-encryption' }));
  await expect(init({ repo: `${ignoring.url}&sse=AES256` })).rejects.toThrow('does not confirm sse=AES256');
  const lacking = await imitate(r2);
  await expect(init({ repo: `${lacking.url}&sse=AES256` })).rejects.toThrow('NotImplemented');
  for (const { url } of [ignoring, lacking]) expect(await namesIn(await open({ url }))).toEqual([]);
});

test('settings do not make one repository another', async () => {
  const { url } = await s3Bucket();
  const same = `${url}&sse=AES256&storage-class=STANDARD&path-style=true`;
  const dir = await treeOf({ file: noise(100, 1) });
  await expect(push({ dir, repos: [url, same] })).rejects.toThrow('given twice');
  await init({ repo: url });
  const storage = await open({ url });
  await storage.delete(await namesIn(storage));
  await expect(push({ dir, repos: [same] })).rejects.toThrow('which this host has used before');
});
