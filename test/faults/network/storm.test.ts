import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test, vi } from 'vitest';
import { copy, init, list, prune, push, restore, verify, walFetch, walPush } from '../../../src/index.js';
import { newPath } from '../../operations/push/scenario.js';
import { archivingCluster, type Scenario } from '../../operations/wal-push/scenario.js';
import { namesIn, open } from '../../storage/helpers.js';
import { azureContainer, useAzurite } from '../../support/azure.js';
import { Dice } from '../../support/dice.js';
import { type Fault, startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { SEEDS, sized, tally } from '../../support/soak.js';
import { describeTree, KIB, noise, treeOf } from '../../support/trees.js';
import { temporaryCredentials } from './credentials.js';
import { patience } from './impatience.js';
import { Storm } from './storm.js';

vi.mock('../../../src/storage/open.js', async (original) =>
  (await import('./impatience.js')).impatient(await original()),
);

const ROUNDS = sized({ slice: 1, soak: 4 });
const OUTAGE_ONE_IN = sized({ slice: 4, soak: 1 });
const HANG_MS = 60_000;
const NEVER_ARCHIVED = '0000000100000007000000AA';

const azurite = useAzurite();
let server: Scenario;
let segments: string[];
beforeAll(async () => {
  server = await archivingCluster();
  segments = (await server.finishSegments(2)).slice(-2);
});

const runs = SEEDS.flatMap((seed) =>
  ['S3', 'Azure'].flatMap((store) => Array.from({ length: ROUNDS }, (_, round) => [store, seed, round])),
);

test.each(runs)('whatever a job reports in a storm is true (%s, seed %i, round %i)', async (store, seed, round) => {
  const dice = new Dice(`storm ${seed} ${round}`);
  const create = store === 'S3' ? s3Bucket : () => azureContainer(azurite);
  const buckets = [await create(), await create()];
  const credentials =
    store === 'S3' ? await temporaryCredentials(buckets[0], round % 2 === 0 ? 'process' : 'file') : null;
  const storm = new Storm(dice, credentials);
  const proxies = await Promise.all(buckets.map(startFaultProxy));
  for (const proxy of proxies) proxy.rule = storm.rule;
  const [repo, to] = proxies.map(({ url }) => url + (credentials?.setting ?? ''));
  const [clean, cleanCopy] = buckets.map(({ url }) => url);
  // Five workers have a thread for their transfers.
  const readers = round % 4 === 3 ? 5 : 1;
  const jobs = { 'jobs that succeeded': 0, 'jobs that gave up': 0 };

  /** Perhaps runs `job` into an outage, which it may give up on, and then into a storm that it must outlast. */
  async function weather(job, check, afterFailure = async () => {}) {
    for (const isOutage of dice.oneIn(OUTAGE_ONE_IN) ? [true, false] : [false]) {
      if (isOutage) storm.outage(job.requests ?? 20);
      else storm.gust();
      patience.retryBudgetMs = isOutage ? 100 : HANG_MS;
      const outcome = await job(AbortSignal.timeout(HANG_MS)).catch((error) => error);
      patience.retryBudgetMs = HANG_MS;
      if (outcome instanceof Error) {
        if (!isOutage) throw outcome;
        expect(outcome.code, outcome.message).toMatch(/^STORAGE_(UNAVAILABLE|DENIED)$/);
        await afterFailure(outcome);
      } else await check(outcome);
      jobs[outcome instanceof Error ? 'jobs that gave up' : 'jobs that succeeded']++;
    }
  }

  const dir = await treeOf({ still: noise(600 * KIB, 'still'), empty: '' });
  const trees = new Map<string, Record<string, string>>();
  const idsIn = async (repo: string) => (await list({ repo })).backups.map(({ id }) => id);
  const expectRestores = async (repo: string, backup: string) => {
    const restored = await restore({ dir: await newPath(), repo, backup, readers: 1 });
    expect(describeTree(restored.dir)).toEqual(trees.get(backup));
  };
  const expectSound = async (repo: string) => expect((await verify({ repo, readers: 1 })).problems).toEqual([]);
  const fetch = async (repo: string, name: string, signal?: AbortSignal) => {
    const path = `${await newPath()}.wal`;
    const { found } = await walFetch({ dir: server.cluster.dir, repo, name, path, signal });
    expect(existsSync(path)).toBe(found);
    return found && readFileSync(path).equals(readFileSync(server.walPath(name)));
  };
  const briefly = (job) => Object.assign(job, { requests: 4 });
  for (const repo of [clean, cleanCopy]) await init({ repo });

  for (const kind of ['full', 'incremental']) {
    writeFileSync(join(dir, 'moving'), noise(300 * KIB, kind));
    await weather(
      (signal) => push({ dir, repos: [repo], full: kind === 'full', changes: 'content', readers, signal }),
      async (result) => {
        expect(result.kind).toBe(kind);
        trees.set(result.id, describeTree(dir));
        await expectRestores(clean, result.id);
      },
      async ({ hint }) => {
        for (const id of (await idsIn(clean)).filter((id) => !trees.has(id))) {
          expect(hint).toContain(`backup ${id} may exist`);
          trees.set(id, describeTree(dir));
          await expectRestores(clean, id);
        }
      },
    );
  }

  for (const name of segments) {
    await weather(
      briefly((signal) => walPush({ dir: server.cluster.dir, path: `pg_wal/${name}`, repos: [repo], signal })),
      async () => expect(await fetch(clean, name)).toBe(true),
    );
  }
  for (const name of [...segments, NEVER_ARCHIVED]) {
    await weather(
      briefly((signal) => fetch(repo, name, signal)),
      (isFetched) => expect(isFetched).toBe(name !== NEVER_ARCHIVED),
    );
  }

  await weather(
    (signal) => copy({ repo, to, readers, signal }),
    async ({ problems }) => {
      expect(problems).toEqual([]);
      expect(await idsIn(cleanCopy)).toEqual([...trees.keys()]);
      for (const id of trees.keys()) await expectRestores(cleanCopy, id);
      for (const name of segments) expect(await fetch(cleanCopy, name)).toBe(true);
    },
    () => expectSound(cleanCopy),
  );

  await weather(
    (signal) => verify({ repo, readers, signal }),
    ({ problems, backups, walFiles }) =>
      expect([problems, backups.length, walFiles]).toEqual([[], trees.size, segments.length]),
  );

  const newest = [...trees.keys()].at(-1);
  const storage = await open({ url: clean });
  await weather(
    async (signal) => {
      // A job that could not say goodbye holds prunes off for 15 minutes, since its process, this one, lives on.
      await storage.delete(await namesIn(storage, 'jobs/'));
      return prune({ repo, keepLast: 1, signal });
    },
    async () => expect(await idsIn(clean)).toEqual([newest]),
    () => expectSound(clean),
  );

  let target = await newPath();
  await weather(
    (signal) => restore({ dir: target, repo, readers, signal, delta: existsSync(target) }),
    async () => {
      expect(describeTree(target)).toEqual(trees.get(newest));
      target = await newPath();
    },
  );

  await expectSound(clean);
  expect(await namesIn(storage, 'damaged/')).toEqual([]);
  for (const [kind, count] of Object.entries(storm.counts)) expect(count, kind).toBeGreaterThan(0);
  tally('network faults', { ...storm.counts, ...jobs });
});

test.each(['S3', 'Azure'])(
  'on %s, wal-fetch exits 1 for a file that is not there, and 126 whenever it cannot tell',
  async (store) => {
    const bucket = await (store === 'S3' ? s3Bucket() : azureContainer(azurite));
    const proxy = await startFaultProxy(bucket);
    const [name] = segments;
    await init({ repo: bucket.url });
    await walPush({ dir: server.cluster.dir, path: `pg_wal/${name}`, repos: [bucket.url] });
    const statusOf = async (name: string) =>
      (await server.launch(['wal-fetch', '--repo', proxy.url, '--prefetch=0', name, 'pg_wal/RECOVERYXLOG'])).status;

    proxy.next('reset', 'truncate', undefined);
    expect([await statusOf(name), server.restoredIs(name)]).toEqual([0, true]);
    proxy.next('truncate', undefined, { status: 503, code: 'SlowDown' });
    expect(await statusOf(NEVER_ARCHIVED)).toBe(1);

    const lasting: Fault[] = [
      { status: 404, body: '<html>no route to the store</html>' },
      { status: 200, body: '' },
      { status: 403, code: 'InvalidAccessKeyId' },
      { status: 404, code: store === 'S3' ? 'NoSuchKey' : 'BlobNotFound' },
    ];
    for (const fault of lasting.slice(0, sized({ slice: 2, soak: lasting.length }))) {
      proxy.rule = () => fault;
      expect(await statusOf(name), JSON.stringify(fault)).toBe(126);
    }
  },
);
