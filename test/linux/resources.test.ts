import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { expect, test, vi } from 'vitest';
import { usableMemoryBytes, usableVcpus } from '../../src/linux/resources.js';
import { MIB, writeTree } from '../io/files.js';
import { tempDir } from '../support/temp.js';
import { useKernelRoots } from './kernel-roots.js';

vi.mock('node:os', async (original) => ({ ...(await original<object>()), availableParallelism: () => 16 }));

/** `mounts` holds each hierarchy's root, directory, type and options. */
async function limitsWith(cgroup: string, mounts: string[][], files: Record<string, string | number>) {
  const procfs = await tempDir();
  const lines = mounts.map(
    ([root, dir, type, options]) => `30 20 0:26 ${root} ${procfs}/${dir} rw shared:4 - ${type} none ${options}`,
  );
  await writeTree(procfs, { 'self/cgroup': cgroup, 'self/mountinfo': lines.join('\n'), ...files });
  useKernelRoots({ proc: procfs });
  return [usableVcpus(), usableMemoryBytes()];
}

test('the lowest limit on a v2 group or its ancestors applies', async () => {
  const limits = await limitsWith('0::/slice/unit', [['/', 'c\\040g', 'cgroup2', 'rw']], {
    'c g/slice/cpu.max': '250000 100000',
    'c g/slice/memory.max': 200 * MIB,
    'c g/slice/unit/cpu.max': 'max 100000',
    'c g/slice/unit/memory.max': 'max',
    'c g/slice/unit/memory.high': 100 * MIB,
  });
  expect(limits).toEqual([3, 100 * MIB]);
});

test("v1 limits apply in a container that sees only its own group's files", async () => {
  const mounts = [
    ['/docker/a', 'cpu', 'cgroup', 'rw,cpu,cpuacct'],
    ['/docker/a', 'cpuset', 'cgroup', 'rw,cpuset'],
    ['/docker/a', 'memory', 'cgroup', 'rw,memory'],
  ];
  const limits = await limitsWith('5:cpuset:/\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n0::/', mounts, {
    'cpu/cpu.cfs_quota_us': 20_000,
    'cpu/cpu.cfs_period_us': 100_000,
    'memory/memory.limit_in_bytes': 64 * MIB,
  });
  expect(limits).toEqual([1, 64 * MIB]);
});

test('without limits, or without /proc, the whole machine is usable', async () => {
  const limits = await limitsWith('1:cpu,memory:/', [['/', 'all', 'cgroup', 'cpu,memory']], {
    'all/cpu.cfs_quota_us': -1,
    'all/cpu.cfs_period_us': 100_000,
    'all/memory.limit_in_bytes': '9223372036854771712',
  });
  expect(limits).toEqual([16, totalmem()]);
  useKernelRoots({ proc: await tempDir() });
  expect(usableVcpus()).toBe(16);
});

test('CPU affinity counts', () => {
  const cpu = /Cpus_allowed_list:\s+(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? '0';
  const source = `import('${new URL('../../dist/linux/resources.js', import.meta.url)}').then((m) => console.log(String(m.usableVcpus())))`;
  expect(execFileSync('taskset', ['-c', cpu, process.execPath, '-e', source], { encoding: 'utf8' })).toBe('1\n');
});
