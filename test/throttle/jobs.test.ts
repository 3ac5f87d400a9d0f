import { chmodSync, chownSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { getPriority } from 'node:os';
import { expect, onTestFinished, test, vi } from 'vitest';
import { allocateAligned, openDirect, push } from '../../src/index.js';
import { readKernelFile } from '../../src/linux/kernel-file.js';
import { canReturnTo, idleClassGivesWay, listThreads } from '../../src/linux/scheduling.js';
import { capsOf } from '../../src/throttle/caps.js';
import { SharedPace } from '../../src/throttle/shared-pace.js';
import { ThreadPriority } from '../../src/throttle/thread-priority.js';
import { Throttle } from '../../src/throttle/throttle.js';
import { useKernelRoots } from '../linux/kernel-roots.js';
import { expectRestores } from '../operations/push/incremental/story.js';
import { spawnCli } from '../support/cli.js';
import { SERVER_OWNER } from '../support/servers/scratch.js';
import { tempDir } from '../support/temp.js';
import { describeTree, KIB, MIB, noise, treeOf } from '../support/trees.js';

const [NORMAL, BATCH, IDLE] = [0, 3, 5];
const filesOf = (count: number, bytes: number) =>
  treeOf(Object.fromEntries(Array.from({ length: count }, (_, i) => [`f${i}`, noise(bytes, i)])));

function threadsOf(pid: number) {
  return readdirSync(`/proc/${pid}/task`).map((id) => {
    const [, name, rest] = /\((.*)\) (.*)/.exec(readFileSync(`/proc/${pid}/task/${id}/stat`, 'utf8'));
    return { name, policy: Number(rest.split(' ')[38]) };
  });
}

/** Tells every job that half of each CPU is spare and that it may use one, whatever else this machine is doing. */
function pretendHalfBusy() {
  const { observe } = ThreadPriority.prototype;
  const spy = vi.spyOn(ThreadPriority.prototype, 'observe').mockImplementation(function (load) {
    observe.call(
      this,
      { ...load, spareByCpu: new Map([...load.spareByCpu.keys()].map((cpu) => [cpu, 0.5])) },
      1,
      false,
    );
  });
  onTestFinished(() => spy.mockRestore());
}

const cpusOf = (id: number) => /Cpus_allowed_list:\s*(\S+)/.exec(readKernelFile(`/proc/${id}/status`))?.[1];

test('a read is cut into short ones on a shared disk, and ends where the file does', async () => {
  const content = noise(MIB + 300 * KIB + 5);
  const file = await openDirect(`${await treeOf({ file: content })}/file`, { live: true });
  const read = vi.spyOn(file, 'read');
  const sharedPace = new SharedPace();
  sharedPace.pace = { bytesPerSecond: 1000 * MIB, readBytesMax: 256 * KIB };
  const buffer = allocateAligned(2 * MIB);
  expect(await new Throttle(sharedPace, capsOf({})).read(file, buffer, 0)).toBe(content.length);
  await file.close();
  expect(buffer.subarray(0, content.length).equals(content)).toBe(true);
  expect(new Set(read.mock.calls.map(([slice]) => slice.length))).toEqual(new Set([256 * KIB]));
});

test("a library call keeps its workers to the lowest priority and to one CPU, and leaves the caller's threads alone", async () => {
  pretendHalfBusy();
  const [dir, repo] = [await filesOf(2, 4 * MIB), await tempDir()];
  const [nice, cpus] = [getPriority(), cpusOf(process.pid)];
  const [seen, lowest] = [new Set<string>(), canReturnTo(5) ? 19 : 5];
  const onProgress = () => {
    for (const thread of listThreads())
      if (thread.nice === lowest && /^\d+$/.test(cpusOf(thread.id))) seen.add(thread.name.replace(/\d+/, ''));
  };
  await push({ dir, repos: [repo], pace: 'auto', maxReadRate: 10 * MIB, onProgress });
  expect([...seen]).toEqual(['backup-worker']);
  expect(threadsOf(process.pid).filter(({ policy }) => policy !== NORMAL)).toEqual([]);
  expect([getPriority(), cpusOf(process.pid)]).toEqual([nice, cpus]);
});

test.each([
  ['auto', [BATCH, IDLE]],
  ['off', [NORMAL]],
])('with --pace %s the command schedules every thread alike, without root', async (pace, policies) => {
  const [dir, repo] = [await filesOf(1, 8 * MIB), await tempDir()];
  chmodSync(dir, 0o755);
  chownSync(repo, SERVER_OWNER.uid, SERVER_OWNER.gid);
  const args = ['push', dir, '--repo', repo, '--pace', pace, '--max-read-rate', '1MB/s'];
  const child = spawnCli(args, { uid: SERVER_OWNER.uid });
  await vi.waitUntil(() => readdirSync(repo).includes('jobs'), { timeout: 60_000 });
  await vi.waitFor(
    () => {
      const threads = threadsOf(child.pid);
      expect(threads.filter(({ policy }) => !policies.includes(policy))).toEqual([]);
      expect(threads.some(({ name }) => name.endsWith('-worker'))).toBe(pace === 'auto');
    },
    { timeout: 60_000 },
  );
});

test.each([
  ['no group', '0::/system.slice/backup.service', [], '0', true],
  ['a group for each session', '0::/system.slice/backup.service', [], '1', false],
  ["the database's slice", '0::/system.slice/backup.service', ['system.slice'], '1', true],
  [
    'a group of its own',
    '0::/system.slice/backup.service',
    ['system.slice', 'system.slice/backup.service'],
    '0',
    false,
  ],
  ['a group of its own in cgroup v1', '3:cpu,cpuacct:/backup', [], '0', false],
])('with %s, the idle class is used only if it gives way', async (_, membership, weighted, autogroups, expected) => {
  const cgroups = await treeOf(Object.fromEntries(weighted.map((group) => [`${group}/cpu.weight`, '100'])));
  const procfs = await treeOf({
    'self/cgroup': membership,
    '77/cgroup': '0::/system.slice/postgresql.service',
    'self/mountinfo': `30 1 0:26 / ${cgroups} rw - cgroup2 cgroup2 rw`,
    'sys/kernel/sched_autogroup_enabled': autogroups,
  });
  useKernelRoots({ proc: procfs });
  expect(idleClassGivesWay(77)).toBe(expected);
});

test('in a container, the idle class is used only beside a server in the same one', async () => {
  const procfs = await treeOf({
    'self/cgroup': '3:cpu:/',
    'self/ns/pid': '',
    '77/cgroup': '3:cpu:/',
    '78/cgroup': '3:cpu:/../server',
    'sys/kernel/sched_autogroup_enabled': '0',
  });
  symlinkSync('cgroup:[4026532500]', `${procfs}/self/ns/cgroup`);
  useKernelRoots({ proc: procfs });
  expect([77, 78, null].map(idleClassGivesWay)).toEqual([true, false, false]);
});

test('finishWithin spreads a push over most of that time', async () => {
  const [dir, repo] = [await filesOf(4, 4 * MIB), await tempDir()];
  const { seconds, id } = await push({ dir, repos: [repo], finishWithin: '3s' });
  expect(seconds).toBeGreaterThan(1.8);
  await expectRestores(repo, id, describeTree(dir));
});

test('an unknown pace or an unreadable deadline is refused', async () => {
  const options = { dir: await filesOf(1, 1), repos: [await tempDir()] };
  await expect(push({ ...options, pace: 'slow' })).rejects.toMatchObject({ code: 'USAGE' });
  await expect(push({ ...options, finishWithin: 'soon' })).rejects.toMatchObject({ code: 'USAGE' });
});
