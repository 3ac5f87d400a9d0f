import { readFileSync, symlinkSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { Session } from '../../src/postgres/client/session.js';
import { ClientWatch, ownServers } from '../../src/postgres/client-activity.js';
import { useKernelRoots } from '../linux/kernel-roots.js';
import { type Cluster, SAMPLED_VERSIONS, startCluster } from '../support/cluster.js';
import { tempDir } from '../support/temp.js';
import { treeOf } from '../support/trees.js';

const postmasterOf = ({ dir }: Cluster) => Number.parseInt(readFileSync(`${dir}/postmaster.pid`, 'utf8'), 10);

/** Watches a /proc that shows the processes which this server has now, and no other test's. */
async function watchOnly(cluster: Cluster) {
  const proc = await tempDir();
  const pid = postmasterOf(cluster);
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').trim().split(' ');
  for (const name of ['self', pid, ...children]) symlinkSync(`/proc/${name}`, `${proc}/${name}`);
  useKernelRoots({ proc });
  const watch = new ClientWatch();
  const look = async () => {
    for (;;) {
      await sleep(20);
      const seen = watch.look();
      if (seen) return seen;
    }
  };
  return { watch, look };
}

test.each(SAMPLED_VERSIONS)("on PostgreSQL %i, only a client's work counts, and not our own", async (version) => {
  const cluster = await startCluster({ version, settings: { fsync: 'on', autovacuum: 'off' } });
  const client = await cluster.connect();
  const login = { host: cluster.socketDir, port: cluster.port, user: cluster.user, database: 'postgres' };
  const ours = await Session.open(login, new AbortController().signal);
  onTestFinished(() => ours.close());
  await client.query('SELECT 1');
  const { watch, look } = await watchOnly(cluster);
  expect(watch.backends).toContain(client.processID);
  expect(watch.dataDirectories).toEqual([cluster.dir]);
  expect(watch.waitsBefore.count).toBeGreaterThan(0);
  expect(watch.mayMissServer).toBe(false);

  await expect
    .poll(async () => (await ours.query('SELECT 1')) && look(), { timeout: 30_000 })
    .toMatchObject({ isAtWork: false });
  await client.query('SELECT 1');
  const reading = await look();
  expect(reading).toMatchObject({ isAtWork: true, usesDisk: false });
  expect(reading.waits.count).toBeGreaterThan(0);
  await client.query('CREATE TABLE written AS SELECT generate_series(1, 1000)');
  expect(await look()).toMatchObject({ isAtWork: true, usesDisk: true });
});

test('the clients of a private server of ours are part of the job', async () => {
  const cluster = await startCluster();
  const client = await cluster.connect();
  ownServers.add(postmasterOf(cluster));
  onTestFinished(() => ownServers.clear());
  const { watch, look } = await watchOnly(cluster);
  await client.query('SELECT 1');
  expect(await look()).toMatchObject({ isAtWork: false });
  expect(watch.own).toContain(client.processID);
});

test.each([
  ['postgres: 17/main: app shop 10.0.0.7(51234) idle', true],
  ['postgres: app shop [local] SELECT', true],
  ['postgres: parallel worker for PID 70 ', true],
  ['postgres: walsender replicator 10.0.0.8(40000) streaming 0/3000148', false],
  ['postgres: autovacuum worker shop', false],
  ['postgres: checkpointer ', false],
])('where the kernel keeps no count, "%s" is taken to be at work: %s', async (title, isAtWork) => {
  useKernelRoots({ proc: await treeOf({ '77/comm': 'postgres', '77/cmdline': title }) });
  const watch = new ClientWatch();
  await sleep(20);
  expect(watch.look()).toMatchObject({ isAtWork });
});

test.each([
  ['the host', 'pid:[4026531836]', { '1/comm': 'systemd' }, false],
  ['a host that hides processes', 'pid:[4026531836]', {}, true],
  ['a container', 'pid:[4026532500]', { '1/comm': 'sh' }, true],
])('with no server in sight on %s, it knows whether one may be missed', async (_, namespace, files, expected) => {
  const proc = await treeOf({ ...files, 'self/ns/cgroup': '' });
  symlinkSync(namespace, `${proc}/self/ns/pid`);
  useKernelRoots({ proc });
  expect(new ClientWatch().mayMissServer).toBe(expected);
});
