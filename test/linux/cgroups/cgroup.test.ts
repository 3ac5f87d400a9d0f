import { totalmem } from 'node:os';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { blockDeviceOf, drivesOf } from '../../../src/linux/block-device.js';
import { findCgroup, parseDeviceTable } from '../../../src/linux/cgroups/cgroup.js';
import { watchMemoryPeak } from '../../../src/linux/cgroups/cgroup-limits.js';
import { OWN_SCOPE_PREFIX, usableMemoryBytes } from '../../../src/linux/resources.js';
import { writeTree } from '../../io/files.js';
import { tempDir } from '../../support/temp.js';
import { useKernelRoots } from '../kernel-roots.js';
import { fakeArray } from './fake-systemd.js';

test.each([
  ['the whole hierarchy', '0::/a b/c', '/', '/c g/a b/c'],
  ["a container's part of it", '0::/pod/c', '/pod', '/c g/c'],
  ['a part that does not hold it', '0::/other', '/pod', undefined],
  ['a group outside the namespace', '0::/../x', '/', undefined],
  ['the hybrid layout', '4:memory:/a\n0::/a', '/', undefined],
  ['v1 alone', '3:cpu,cpuacct:/a', '/', undefined],
])("a process's cgroup v2 directory is found, or not, with %s", async (_, cgroup, root, directory) => {
  const procfs = await tempDir();
  useKernelRoots({ proc: procfs });
  await writeTree(procfs, { '7/cgroup': cgroup, 'self/mountinfo': `30 20 0:26 ${root} /c\\040g rw - cgroup2 none rw` });
  expect(findCgroup(7)?.directory).toBe(directory);
});

test('io.max gives back its numbers, and nothing for max', () => {
  const caps = fc.dictionary(fc.constantFrom('rbps', 'wbps', 'riops', 'wiops'), fc.maxSafeNat());
  const property = fc.property(fc.array(caps), (devices) => {
    const line = (cap, minor) =>
      `259:${minor} ${['rbps', 'wbps', 'riops', 'wiops'].map((key) => `${key}=${cap[key] ?? 'max'}`).join(' ')}`;
    const table = parseDeviceTable(devices.map(line).join('\n'));
    expect([...table]).toEqual(devices.map((cap, minor) => [`259:${minor}`, { ...cap }]));
  });
  fc.assert(property, { seed: 7 });
});

test('without memory.peak, the highest sample of memory.current is the peak', async () => {
  const dir = await tempDir();
  await writeTree(dir, { 'memory.current': 100 });
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  const finish = watchMemoryPeak(dir);
  await writeTree(dir, { 'memory.current': 900 });
  vi.advanceTimersByTime(1000);
  await writeTree(dir, { 'memory.current': 200 });
  const peak = finish();
  vi.useRealTimers();
  expect(peak).toEqual({ bytes: 900, from: 'memory.current' });
});

test("our own scope's memory.high does not shrink the budget that it came from", async () => {
  const procfs = await tempDir();
  useKernelRoots({ proc: procfs });
  await writeTree(procfs, {
    'self/cgroup': `0::/${OWN_SCOPE_PREFIX}1.scope`,
    'self/mountinfo': `30 20 0:26 / ${procfs} rw - cgroup2 none rw`,
    [`${OWN_SCOPE_PREFIX}1.scope/memory.high`]: 4096,
  });
  expect(usableMemoryBytes()).toBe(totalmem());
});

test('a partition leads to its whole device, and an array to the schedulers of its drives', async () => {
  const dir = await tempDir();
  useKernelRoots({ sys: await fakeArray(dir) });
  const device = await blockDeviceOf(dir);
  expect(device).toMatchObject({ name: 'md0', number: '9:0', scheduler: 'none', requestBytes: 262144 });
  expect(drivesOf(device).map(({ name, scheduler }) => `${name} ${scheduler}`)).toEqual(['sda mq-deadline', 'sdb bfq']);
  useKernelRoots({ sys: await tempDir() });
  expect(await blockDeviceOf(dir)).toBeNull();
});
