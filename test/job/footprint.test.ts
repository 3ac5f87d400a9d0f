import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push } from '../../src/index.js';
import { readMemoryCounters } from '../../src/job/footprint.js';
import { runCli } from '../support/cli.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { tempDir } from '../support/temp.js';
import { MIB, treeOf } from '../support/trees.js';

test('a push reports what it cost, and not what the process used before', async () => {
  const dir = await treeOf({ a: 'a' });
  const cpuBefore = process.cpuUsage();
  const { footprint } = await push({ dir, repos: [new MemoryStorage()], readers: 1, pace: 'off' });
  const { user, system } = process.cpuUsage(cpuBefore);
  expect(footprint).toMatchObject({ secondsYielded: 0, secondsWaitingForLock: 0 });
  expect(footprint.cpuSeconds).toBeGreaterThan(0);
  expect(footprint.cpuSeconds).toBeLessThan((user + system) / 1e6 + 0.001);
  expect(footprint.peakMemoryBytes).toBeGreaterThan(20 * MIB);
  expect(Math.min(footprint.cacheBytesBefore, footprint.cacheBytesAfter)).toBeGreaterThan(0);
});

test('the summary shows it', async () => {
  const { stdout } = await runCli(['push', await treeOf({ a: 'a' }), '--repo', join(await tempDir(), 'repo')]);
  expect(stdout).toMatch(/footprint +\S+ of CPU, \S+ MiB of memory at most, yielded for \S+\n/);
  expect(stdout).toMatch(/whole host +cache .+ before and .+ after/);
});

test.each([
  ['a recent kernel', 'SwapCached: 9 kB\nCached:   2 kB', 'pgscan_kswapd 7\npgscan_direct 1\npgscan_file 8', 2048, 7],
  ['one that counts by zone', 'Cached: 0 kB', 'pgscan_kswapd_dma32 3\npgscan_kswapd_normal 4', 0, 7],
  ['one that hides them', '', '', null, null],
])("the host's counters are read from %s", (_, meminfo, vmstat, cacheBytes, kswapdPagesScanned) => {
  const read = (path) => (path === '/proc/meminfo' ? meminfo : vmstat);
  expect(readMemoryCounters(read)).toEqual({ cacheBytes, kswapdPagesScanned });
});
