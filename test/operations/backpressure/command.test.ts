import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { parseFloor, parseTiers } from '../../../src/cli/options/tiers.js';
import { backpressure } from '../../../src/index.js';
import { Service } from '../../../src/operations/backpressure/cgroups/service.js';
import { runCli } from '../../support/cli.js';
import { type Cluster, startCluster } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';

const MB = 1e6;
let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster();
});

/** Nothing archives or deletes them, since they are far ahead of the server. */
function fakeBacklog(count: number) {
  const nameOf = (i: number) => `0000000100000007${i.toString(16).toUpperCase().padStart(8, '0')}`;
  const paths = Array.from({ length: count }, (_, i) => join(cluster.dir, 'pg_wal/archive_status', nameOf(i)));
  for (const path of paths) writeFileSync(`${path}.ready`, '');
  onTestFinished(() => {
    for (const path of paths) for (const status of ['ready', 'done']) rmSync(`${path}.${status}`, { force: true });
  });
  return { archive: (upTo: number) => paths.slice(0, upTo).map((path) => renameSync(`${path}.ready`, `${path}.done`)) };
}

/** A service that only notes what it is told, so that no test touches this machine's cgroups. */
function pretendService() {
  const service = {
    limits: [],
    cpuSeconds: 0,
    problem: null,
    cgroupDirectory: null,
    devices: ['md0'],
    uncappable: [],
    runningClients: 0,
    maySplit: async () => true,
    isAlive: () => true,
    processes: () => [],
    usage: () => ({ cpuSeconds: service.cpuSeconds, immuneCpuSeconds: 0, writeBytes: 0 }),
    limit: ({ writeBytesPerSecond, cpus }) => service.limits.push({ writeBytesPerSecond, cpus }),
    sweep: () => true,
    stalledSeconds: () => 0,
  };
  const spy = vi.spyOn(Service, 'open').mockResolvedValue(service);
  onTestFinished(() => spy.mockRestore());
  return service;
}

test("a dry run shows the backlog, the rates, the decision and each process's group", async () => {
  fakeBacklog(7).archive(2);
  const args = ['backpressure', cluster.dir, '--dry-run', '--baseline', '500MB/s', '--tiers', '2:80%,5:50%,9:20%'];
  const report = JSON.parse((await runCli([...args, '--json'])).stdout);
  expect(report).toMatchObject({
    state: 'primary',
    backlog: { segments: 5, bytes: 5 * 2 ** 24 },
    rates: { madeBytesPerSecond: Math.round((7 * 2 ** 24) / 60), drainedBytesPerSecond: Math.round(2 ** 25 / 60) },
    baseline: { bytesPerSecond: 500 * MB, derived: false },
    decision: { tier: 2, writeBytesPerSecond: 250 * MB, cpus: null },
    enforced: false,
  });
  expect(report.processes).toContainEqual(expect.objectContaining({ role: 'checkpointer', group: 'immune' }));
  const { stdout, status } = await runCli(args.slice(0, 3));
  expect(status).toBe(0);
  expect(stdout).toMatch(/backlog +5 segments.*derived from the writes seen so far.*no cap.*immune +checkpointer/s);
});

test('a standby is never capped, whatever its backlog', async () => {
  const standby = await cluster.standby();
  writeFileSync(join(standby.dir, 'pg_wal/archive_status/000000010000000700000000.ready'), '');
  const tiers = [{ segments: 1, percent: 20 }];
  expect(await backpressure({ dir: standby.dir, dryRun: true, baseline: MB, tiers })).toMatchObject({
    state: 'in recovery',
    backlog: { segments: 1 },
    decision: { writeBytesPerSecond: null, cpus: null },
  });
});

test('runs from a timer remember each other, and say only when something changed', async () => {
  const service = pretendService();
  const options = { dir: cluster.dir, once: true, baseline: 100 * MB, tiers: [{ segments: 5, percent: 50 }] };
  const changes = [(await backpressure(options)).changed, (await backpressure(options)).changed];
  const backlog = fakeBacklog(200);
  service.cpuSeconds = 100;
  changes.push((await backpressure(options)).changed);
  backlog.archive(200);
  changes.push((await backpressure(options)).changed);
  expect(changes).toEqual([true, false, true, true]);
  const none = { writeBytesPerSecond: null, cpus: null };
  expect(service.limits).toEqual([none, none, { writeBytesPerSecond: 50 * MB, cpus: expect.any(Number) }, none]);
});

test('a second controller for the same cluster is refused while the first runs', async () => {
  pretendService();
  const stop = new AbortController();
  const onReport = vi.fn();
  const first = backpressure({ dir: cluster.dir, interval: 100, signal: stop.signal, onReport });
  await vi.waitUntil(() => onReport.mock.calls.length >= 2, { timeout: 30_000 });
  await expect(backpressure({ dir: cluster.dir, once: true })).rejects.toMatchObject({ code: 'LOCKED' });
  stop.abort();
  await expect(first).rejects.toMatchObject({ code: 'ABORTED' });
});

test('no cap is set while systemd may be about to start the unit again, and the report says so', async () => {
  const service = Object.assign(pretendService(), { maySplit: async () => false });
  fakeBacklog(5);
  const tiers = [{ segments: 5, percent: 50 }];
  const report = await backpressure({ dir: cluster.dir, once: true, baseline: MB, tiers });
  expect(report).toMatchObject({ enforced: false, warnings: [expect.stringContaining('unit is down')] });
  expect(service.limits).toEqual([]);
});

test('--trace appends a line for each pass', async () => {
  const trace = join(await tempDir(), 'trace');
  for (const _ of [1, 2]) await runCli(['backpressure', cluster.dir, '--dry-run', '--trace', trace]);
  const reports = readFileSync(trace, 'utf8').trimEnd().split('\n');
  expect(reports.map((line) => JSON.parse(line).state)).toEqual(['primary', 'primary']);
});

test('what is no data directory is refused', async () => {
  const { status, stderr } = await runCli(['backpressure', await tempDir(), '--dry-run']);
  expect([status, stderr]).toEqual([2, expect.stringContaining('is not a data directory')]);
});

test.each(['100:80%,500:50%,1000:20%', '100=80, 500=50, 1000=20', '100: 80 % ; 500:50% 1000:20%', '100,500,1000'])(
  'tiers can be written as %s',
  (text) => expect(parseTiers(text).flatMap(Object.values)).toEqual([100, 80, 500, 50, 1000, 20]),
);

test.each([
  ['100:0.8', 'write 100:80%'],
  ['500:50%,100:80%', 'give tiers such as'],
  ['100:50%,500:80%', 'give tiers such as'],
  ['100:0%', 'give tiers such as'],
  ['100', 'write segments and a percentage'],
])('the tiers %s are refused', (text, hint) => {
  expect(() => parseTiers(text)).toThrow(
    expect.objectContaining({ code: 'USAGE', hint: expect.stringContaining(hint) }),
  );
});

test('a floor is a share or a rate, and never a bare number', () => {
  expect([parseFloor('5 %'), parseFloor('2MB/s')]).toEqual([{ percent: 5 }, { bytesPerSecond: 2 * MB }]);
  expect(() => parseFloor('5')).toThrow('no unit');
});

test('any text gives ascending tiers or a usage error', () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...'0159:=%,. x') }), (text) => {
      try {
        const counts = parseTiers(text).map(({ segments }) => segments);
        return counts.every((count, i) => count > (counts[i - 1] ?? 0));
      } catch (error) {
        return error.code === 'USAGE';
      }
    }),
    { seed: 8, numRuns: 2000 },
  );
});
