import { randomBytes } from 'node:crypto';
import { chown, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { init, push, verify } from '../../../src/index.js';
import { waitUntil } from '../../operations/push/scenario.js';
import { keepCommitting, startService, streamedNote, waitForService } from '../../operations/wal-stream/service.js';
import { note } from '../../recovery/story.js';
import { beginStory } from '../../server/story.js';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { Dice } from '../../support/dice.js';
import { type Fault, startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { SEEDS, sized } from '../../support/soak.js';

const COMMITS = sized({ slice: 150, soak: 2000 });
const FAULTS: Fault[] = ['reset', 'lose-reply', 'truncate-upload', { status: 503, code: 'SlowDown' }, { status: 500 }];
const DOWN: Fault = { status: 503, code: 'ServiceUnavailable' };

/** A cluster with an encrypted backup in a bucket, which is also behind a proxy. */
async function withBucket() {
  const story = await beginStory(DEFAULT_VERSION);
  const bucket = await s3Bucket();
  const { owner } = story.cluster;
  const inBucket = { repo: bucket.url, keyFile: `${await story.cluster.ownedDir()}/key` };
  await writeFile(inBucket.keyFile, randomBytes(32).toString('hex'), { mode: 0o600 });
  await chown(inBucket.keyFile, owner.uid, owner.gid);
  await init(inBucket);
  await push({ dir: story.cluster.dir, ...inBucket, readers: 1, checkpoint: 'fast' });
  return { ...story, inBucket, proxy: await startFaultProxy(bucket) };
}

test.each(SEEDS)('a synchronous commit waits out an outage, and none is lost in a storm (seed %i)', async (seed) => {
  const dice = new Dice(`stream storm ${seed}`);
  const { cluster, inBucket, proxy, notesAt } = await withBucket();
  const service = startService(cluster, proxy.url, '--synchronous', '--key-file', inBucket.keyFile);
  await waitForService(cluster);

  proxy.rule = () => DOWN;
  let isAcknowledged = false;
  const waiting = note(cluster, 'in the outage').then(() => {
    isAcknowledged = true;
  });
  await waitUntil(cluster, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')");
  await service.says(/trying again/);
  await sleep(300);
  expect(isAcknowledged).toBe(false);

  proxy.rule = ({ method }) => (method === 'PUT' && dice.oneIn(4) ? dice.pick(FAULTS) : undefined);
  await waiting;
  const load = keepCommitting(cluster, 'storm');
  // Each wait has a time limit, which is to catch a hang and not a slow machine.
  for (let count = 50; count <= COMMITS; count += 50) await load.reach(count);
  await Promise.all([service.end('SIGKILL'), cluster.stop('immediate')]);
  await load.stop();

  const restored = await notesAt(inBucket);
  expect(restored).toEqual(expect.arrayContaining(['in the outage', ...load.acknowledged.map(({ note }) => note)]));
  expect((await verify({ ...inBucket, readers: 1 })).problems).toEqual([]);
});

test('a repository that is down costs the others nothing, and catches up afterwards', async () => {
  const { cluster, repo, backUp, notesAt } = await beginStory(DEFAULT_VERSION);
  const bucket = await s3Bucket();
  const proxy = await startFaultProxy(bucket);
  await backUp();
  await push({ dir: cluster.dir, repo: bucket.url, readers: 1, checkpoint: 'fast' });
  startService(cluster, [proxy.url, repo], '--interval', '0.1s');
  await streamedNote(cluster, bucket.url, 'before');

  proxy.rule = () => DOWN;
  await cluster.sql('SELECT pg_switch_wal()');
  await streamedNote(cluster, repo, 'during');
  proxy.rule = () => undefined;
  await streamedNote(cluster, bucket.url, 'after');
  expect(await notesAt({ repo: bucket.url })).toEqual(['before', 'during', 'after']);
});
