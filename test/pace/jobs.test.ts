import { chmodSync, chownSync, readdirSync, readFileSync } from 'node:fs';
import { getPriority } from 'node:os';
import { expect, onTestFinished, test, vi } from 'vitest';
import { capsOf } from '../../src/host/caps.js';
import { Gate } from '../../src/host/gate.js';
import { PaceBoard } from '../../src/host/pace-board.js';
import { listThreads } from '../../src/host/thread-class.js';
import { ThreadPriority } from '../../src/host/thread-priority.js';
import { allocateAligned, openDirect, push, verify } from '../../src/index.js';
import { expectRestores } from '../incremental/story.js';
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

/** Tells every job how many CPUs others leave it, whatever else this machine is doing. */
function pretendSpareCpus(spareCpus: () => number) {
  const { observe } = ThreadPriority.prototype;
  const spy = vi.spyOn(ThreadPriority.prototype, 'observe').mockImplementation(function () {
    observe.call(this, 1, 2, spareCpus(), false);
  });
  onTestFinished(() => spy.mockRestore());
}

test('a read is cut into short ones on a shared disk, and ends where the file does', async () => {
  const content = noise(MIB + 300 * KIB + 5);
  const file = await openDirect(`${await treeOf({ file: content })}/file`, { live: true });
  const read = vi.spyOn(file, 'read');
  const board = new PaceBoard();
  board.pace = { bytesPerSecond: 1000 * MIB, readBytesMax: 256 * KIB };
  const buffer = allocateAligned(2 * MIB);
  expect(await new Gate(board, capsOf({})).read(file, buffer, 0)).toBe(content.length);
  await file.close();
  expect(buffer.subarray(0, content.length).equals(content)).toBe(true);
  expect(new Set(read.mock.calls.map(([slice]) => slice.length))).toEqual(new Set([256 * KIB]));
  expect(board.inFlight).toBe(0);
});

test("a library call puts its lanes in the idle class, and leaves the caller's threads alone", async () => {
  pretendSpareCpus(() => 2);
  const [dir, repo] = [await filesOf(2, 4 * MIB), await tempDir()];
  const nice = getPriority();
  const seen = new Set<string>();
  const onProgress = () => {
    for (const { name, isIdleClass } of listThreads()) if (isIdleClass) seen.add(name.replace(/\d+/, ''));
  };
  await push({ dir, repos: [repo], pace: 'auto', maxReadRate: 10 * MIB, onProgress });
  expect([...seen]).toEqual(['backup-lane']);
  expect(threadsOf(process.pid).filter(({ policy }) => policy !== NORMAL)).toEqual([]);
  expect(getPriority()).toBe(nice);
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
      expect(threads.some(({ name }) => name.endsWith('-lane'))).toBe(pace === 'auto');
    },
    { timeout: 60_000 },
  );
});

test.each([undefined, 512 * MIB])(
  'starved lanes are replaced in mid-task and nothing is lost, with a memory cap of %s',
  async (maxMemory) => {
    const [dir, repo] = [await filesOf(6, 9 * MIB), await tempDir()];
    const replaced = [];
    let hasBegun = false;
    const spy = vi.spyOn(ThreadPriority.prototype, 'observe').mockImplementation(function () {
      if (!hasBegun || replaced.includes(this)) return;
      replaced.push(this);
      this.replaceable.replaceLanes();
    });
    onTestFinished(() => spy.mockRestore());
    const options = { pace: 'auto', readers: 2, maxMemory, maxReadRate: 60 * MIB } as const;
    const onProgress = ({ phase, bytesDone }) => {
      hasBegun = phase === 'copying' && bytesDone > 0;
    };
    const { id, bytesRead } = await push({ dir, repos: [repo], ...options, onProgress });
    expect(bytesRead).toBe(54 * MIB);
    await expectRestores(repo, id, describeTree(dir));
    hasBegun = false;
    const checked = await verify({ repo, ...options, onProgress: ({ phase }) => (hasBegun = phase === 'copying') });
    expect(checked).toMatchObject({ ok: true, bytesChecked: 54 * MIB });
    expect(replaced).toHaveLength(2);
  },
);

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
