import { randomBytes } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import {
  copy,
  exportBackup,
  keyAdd,
  keyList,
  keyRemove,
  list,
  pin,
  prune,
  push,
  unpin,
  verify,
  walFetch,
  walPush,
} from '../../../src/index.js';
import { expectRestores } from '../../operations/push/incremental/story.js';
import { createNumbers, expectNumbers, newPath } from '../../operations/push/scenario.js';
import { archived, archivingCluster, note } from '../../recovery/story.js';
import { runCli } from '../../support/cli.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { type Bucket, connectToMinio } from '../../support/servers/minio-server.js';
import { describeTree, MIB, noise, treeOf } from '../../support/trees.js';
import { namesIn, open } from '../helpers.js';
import { urlsByPolicy } from './policies.js';

const DENIED = { code: 'STORAGE_DENIED' };
const QUIET = { warnings: [] };

async function versionsIn(bucket: Bucket) {
  const client = await connectToMinio(bucket);
  onTestFinished(() => client.destroy());
  return (await client.listObjectVersions({ Bucket: bucket.bucket })).Versions;
}

test('under Object Lock, each command works with the policy that the manual gives it', async () => {
  const bucket = await s3Bucket({ locked: true });
  const as = await urlsByPolicy(bucket);
  const { cluster, backUp, recover } = await archivingCluster({ repo: as.append });
  await cluster.sql("SELECT pg_create_physical_replication_slot('keeps_wal', true)");
  await note(cluster, 'first');
  const full = await backUp();
  await createNumbers(cluster, 'numbers');
  const incremental = await backUp();
  expect([full, incremental]).toMatchObject([QUIET, { kind: 'incremental', ...QUIET }]);
  await note(cluster, 'second');
  const name = await archived(cluster);
  const path = join(cluster.dir, 'pg_wal', name);
  const segment = await readFile(path);
  expect(await walPush({ dir: cluster.dir, path, repos: [as.append] })).toMatchObject(QUIET);
  for (const _ of [1, 2]) expect(await pin({ repo: as.append, backup: full.id })).toMatchObject(QUIET);
  await cluster.stop();
  const written = (await versionsIn(bucket)).map(({ Key }) => Key);
  expect(written).toEqual([...new Set(written)]);

  await expect(unpin({ repo: as.append, backup: full.id })).rejects.toMatchObject(DENIED);
  await unpin({ repo: as.prune, backup: full.id });
  await pin({ repo: as.append, backup: full.id });
  await unpin({ repo: as.prune, backup: full.id });
  await expect(prune({ repo: as.append, keepLast: 1 })).rejects.toMatchObject(DENIED);
  await expect(pin({ repo: as.read, backup: full.id })).rejects.toMatchObject(DENIED);
  const planned = await prune({ repo: as.read, keepLast: 1, dryRun: true });
  expect(planned).toMatchObject({ removed: [{ id: full.id }], bytesFreed: 0, ...QUIET });
  expect(await runCli(['prune', '--keep-last', '1', '--repo', as.prune])).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/Deleted 1 backup.*; the bucket keeps the .* as old versions/),
    stderr: '',
  });
  expect((await versionsIn(bucket)).map(({ Key }) => Key)).toEqual(expect.arrayContaining(written));

  const repo = as.read;
  expect(await list({ repo })).toMatchObject({ backups: [{ id: incremental.id }], ...QUIET });
  expect(await verify({ repo, readers: 1 })).toMatchObject({ ok: true, ...QUIET });
  const fetched = await newPath();
  await walFetch({ repo, dir: cluster.dir, name, path: fetched });
  expect((await readFile(fetched)).equals(segment)).toBe(true);
  const { server, notes } = await recover({ repo });
  expect(notes).toEqual(['first', 'second']);
  await expectNumbers(server, 'numbers');
});

test('a push that may not delete is resumed under Object Lock, and prune clears its records', async () => {
  const bucket = await s3Bucket({ locked: true });
  const as = await urlsByPolicy(bucket);
  const proxy = await startFaultProxy(bucket);
  const dir = await treeOf(Object.fromEntries([0, 1, 2, 3].map((i) => [`f${i}`, noise(16 * MIB, i)])));
  const controller = new AbortController();
  let packs = 0;
  proxy.rule = ({ method, url }) =>
    void (method === 'PUT' && url.includes('/data/') && ++packs === 5 && controller.abort());
  const options = { dir, repos: [`${proxy.url}&profile=append`], readers: 1 };
  await expect(push({ ...options, signal: controller.signal })).rejects.toMatchObject({ code: 'ABORTED' });

  const resumed = await push(options);
  expect(resumed).toMatchObject(QUIET);
  expect(resumed.bytesResumed).toBeGreaterThan(0);
  expect(await prune({ repo: as.prune, keepLast: 1 })).toMatchObject({ busySources: [], ...QUIET });
  expect(await namesIn(await open({ url: as.read }), 'jobs/')).toEqual([]);
  await expectRestores(as.read, 'latest', describeTree(dir));
});

test('an encrypted copy goes to a locked bucket, and comes back, with the policies that the manual gives', async () => {
  const as = await urlsByPolicy(await s3Bucket({ locked: true }));
  const [origin, back, keyFile, newKeyFile] = await Promise.all([newPath(), newPath(), newPath(), newPath()]);
  for (const path of [keyFile, newKeyFile]) await writeFile(path, randomBytes(32).toString('hex'), { mode: 0o600 });
  const dir = await treeOf({ file: noise(MIB, 1) });
  await push({ dir, repos: [origin], readers: 1 });
  for (const outcome of ['copied', 'present']) {
    const result = await copy({ repo: origin, to: as.append, toKeyFile: keyFile, readers: 1 });
    expect(result).toMatchObject({ backups: [{ outcome }], ...QUIET });
  }
  await keyAdd({ repo: as.append, keyFile, newKeyFile });
  const { keys } = await keyList({ repo: as.read, keyFile });
  await keyRemove({ repo: as.prune, keyFile: newKeyFile, id: keys.find(({ current }) => current).id });

  const source = { repo: as.read, keyFile: newKeyFile, readers: 1 };
  const exported = await exportBackup({ ...source, output: createWriteStream(await newPath()) });
  expect(exported.bytesWritten).toBeGreaterThan(MIB);
  expect(await copy({ ...source, to: back })).toMatchObject({ ok: true, ...QUIET });
  await expectRestores({ repo: back, keyFile: newKeyFile }, 'latest', describeTree(dir));
});
