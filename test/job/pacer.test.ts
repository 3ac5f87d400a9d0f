import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism, getPriority } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { push, restore } from '../../src/index.js';
import { readKernelFile } from '../../src/linux/kernel-file.js';
import { listThreads } from '../../src/linux/scheduling.js';
import { ClientWatch } from '../../src/postgres/client-activity.js';
import { createNumbers, expectNumbers, newPath } from '../operations/push/scenario.js';
import { runCli, spawnCli } from '../support/cli.js';
import { startCluster, startClusterAt } from '../support/cluster.js';
import { describeTree, MIB, noise, treeOf } from '../support/trees.js';

const cpusOf = (id: number | string) => /Cpus_allowed_list:\s*(\S+)/.exec(readKernelFile(`/proc/${id}/status`))?.[1];
const ALL_CPUS = cpusOf(process.pid);

/** With a client that commits fifty times a second until the test ends. */
async function lightlyLoaded() {
  const cluster = await startCluster({ settings: { fsync: 'on' } });
  await createNumbers(cluster, 'numbers');
  const client = await cluster.connect();
  let isOver = false;
  const working = (async () => {
    for (; !isOver; await sleep(20)) await client.query('SELECT txid_current()');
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
  expect(stdout, stderr).toMatch(/queries +waited [\d.]+ ms for a CPU on average, against [\d.]+ ms before\n/);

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
