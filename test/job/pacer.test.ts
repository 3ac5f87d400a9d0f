import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism, getPriority } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { drill, push, restore } from '../../src/index.js';
import { readKernelFile } from '../../src/linux/kernel-file.js';
import { readProcessStat } from '../../src/linux/process-stat.js';
import { listThreads } from '../../src/linux/scheduling.js';
import { ClientPoll } from '../../src/postgres/client/client-poll.js';
import { Session } from '../../src/postgres/client/session.js';
import { ClientWatch, ownServers } from '../../src/postgres/client-activity.js';
import { createNumbers, expectNumbers, newPath } from '../operations/push/scenario.js';
import { archivingCluster, PATIENTLY } from '../operations/wal-push/scenario.js';
import { runCli, spawnCli } from '../support/cli.js';
import { type Cluster, SAMPLED_VERSIONS, startCluster, startClusterAt } from '../support/cluster.js';
import { describeTree, MIB, noise, treeOf } from '../support/trees.js';

const cpusOf = (id: number | string) => /Cpus_allowed_list:\s*(\S+)/.exec(readKernelFile(`/proc/${id}/status`))?.[1];
const ALL_CPUS = cpusOf(process.pid);

/** With a client that commits fifty times a second until the test ends. */
async function lightlyLoaded(given?: Cluster) {
  const cluster = given ?? (await startCluster({ templates: true, settings: { fsync: 'on' } }));
  await createNumbers(cluster, 'numbers');
  const client = await cluster.connect();
  let isOver = false;
  const working = (async () => {
    for (; !isOver; await sleep(20)) await client.query('INSERT INTO numbers VALUES (0)');
  })();
  onTestFinished(() => {
    isOver = true;
    return working;
  });
  return cluster;
}

test('under a light load, a push keeps every thread off a CPU and says what queries noticed', async () => {
  const [cluster, repo, dir] = [await lightlyLoaded(), await newPath(), await newPath()];
  const args = ['--repo', repo, '--pace', 'auto', '--max-read-rate', '8MB/s'];
  const child = spawnCli(['push', cluster.dir, '--dbname', cluster.conninfo, ...args]);
  await vi.waitFor(
    () => {
      const threads = readdirSync(`/proc/${child.pid}/task`);
      expect(threads.map((id) => readFileSync(`/proc/${id}/comm`, 'utf8')).join()).toContain('-worker');
      if (availableParallelism() > 1) expect(threads.map(cpusOf)).not.toContain(ALL_CPUS);
    },
    { timeout: 60_000 },
  );
  const { stdout, stderr } = await child.outcome;
  expect(stdout, stderr).toMatch(/queries +their wait for a CPU was [\d.]+ ms on average, against [\d.]+ ms before\n/);
  expect(stdout).toMatch(/a request to their disk took [\d.]+ ms on average/);

  // Both were written in short pieces, on the server's disk.
  const restored = await runCli(['restore', dir, ...args]);
  expect(restored).toMatchObject({ status: 0, stderr: expect.stringContaining('it yields while clients use') });
  await expectNumbers(await startClusterAt(dir), 'numbers');
});

test('with no client at work, a restore keeps its priority and every CPU, even where a server could be hidden', async () => {
  const [source, repo, dir] = [await treeOf({ file: noise(4 * MIB) }), await newPath(), await newPath()];
  await push({ dir: source, repos: [repo] });
  vi.spyOn(ClientWatch.prototype, 'look').mockReturnValue({
    isAtWork: false,
    usesDisk: false,
    waits: { count: 0, seconds: 0 },
    ownCpuSeconds: 0,
  });
  vi.spyOn(ClientWatch.prototype, 'mayMissServer', 'get').mockReturnValue(true);
  onTestFinished(() => void vi.restoreAllMocks());
  const seen = new Set<string>();
  const onProgress = () => {
    for (const { id, name, nice } of listThreads())
      if (name.endsWith('-worker') && cpusOf(id)) seen.add(`${nice} on ${cpusOf(id)}`);
  };
  const { warnings } = await restore({ dir, repo, pace: 'auto', maxReadRate: 3 * MIB, onProgress });
  expect([[...seen], warnings]).toEqual([[`${getPriority()} on ${ALL_CPUS}`], []]);
  expect(describeTree(dir)).toEqual(describeTree(source));
});

test('under a light load, wal-push keeps off a CPU and still drains the backlog', async () => {
  const s = await archivingCluster({ segmentMiB: 16 });
  await lightlyLoaded(s.cluster);
  const names = await s.finishSegments(12);
  const args = ['wal-push', '--repo', s.repo, `pg_wal/${names[0]}`];
  const env = { DIRECT_BACKUP_SPOOL_KEY: 'key' };
  const child = spawnCli(args, { cwd: s.cluster.dir, uid: s.cluster.owner.uid, env, withoutLauncher: true });
  const seen = new Set();
  const timer = setInterval(() => seen.add(cpusOf(child.pid)), 5);
  expect(await child.outcome.finally(() => clearInterval(timer))).toMatchObject({ status: 0 });
  expect((await s.archived()).length).toBeGreaterThan(1);
  seen.delete(undefined);
  if (availableParallelism() > 1) expect([...seen]).not.toEqual([ALL_CPUS]);
});

test("beside clients on its disk, a drill's server works part of the time, and its postmaster is never stopped", async () => {
  const [cluster, repo] = [await lightlyLoaded(), await newPath()];
  await push({ dir: cluster.dir, dbname: cluster.conninfo, repos: [repo] });
  const stopped = new Set();
  const timer = setInterval(() => {
    for (const pid of ownServers) {
      if (readProcessStat(pid)?.state === 'T') stopped.add('postmaster');
      const children = readKernelFile(`/proc/${pid}/task/${pid}/children`).split(' ');
      if (children.some((child) => readProcessStat(child)?.state === 'T')) stopped.add('child');
    }
  }, 10);
  onTestFinished(() => clearInterval(timer));
  const query = 'SELECT count(*) > 0 FROM numbers, pg_sleep(1)';
  expect(await drill({ repo, pace: 'auto', query, scratch: await cluster.ownedDir() })).toMatchObject({
    problem: null,
  });
  expect([...stopped]).toEqual(['child']);
});

test.each(SAMPLED_VERSIONS)('PostgreSQL %i is asked about its clients where they cannot be seen', async (version) => {
  const cluster = await startCluster({ version });
  await cluster.sql('CREATE ROLE plain LOGIN');
  const client = await cluster.connect();
  const warn = vi.fn();
  const pollAs = (user: string) => {
    const login = { host: cluster.socketDir, port: cluster.port, user, database: 'postgres' };
    const poll = new ClientPoll(() => Session.open(login, new AbortController().signal), warn);
    onTestFinished(() => poll.close());
    return () => poll.isAtWork();
  };
  const [admin, plain, refused] = [pollAs(cluster.user), pollAs('plain'), pollAs('nobody')];
  await expect.poll(() => [admin(), plain(), refused()], PATIENTLY).toEqual([false, true, true]);
  await expect.poll(async () => (await client.query('SELECT 1')) && admin(), PATIENTLY).toBe(true);
  expect([plain(), refused()]).toEqual([true, true]);
  expect(warn.mock.calls).toEqual([[expect.stringContaining('neither see nor ask')]]);
  await client.end();
  await expect.poll(admin, PATIENTLY).toBe(false);
});
