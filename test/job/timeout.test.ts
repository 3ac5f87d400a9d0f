import { join } from 'node:path';
import { Writable } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { copy, exportBackup, list, prune, push, restore, verify } from '../../src/index.js';
import { runJob } from '../../src/job/job.js';
import { expectRestores } from '../operations/push/incremental/story.js';
import { atPack } from '../support/at-pack.js';
import { runCli } from '../support/cli.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { tempDir } from '../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../support/trees.js';

const DAY_MS = 86_400_000;

/** Runs `start` with a timeout of a day, and gives the means to make that day pass at a chosen moment. */
function withinADay<Result>(start: (timeout: string) => Promise<Result>) {
  const timers = vi.spyOn(globalThis, 'setTimeout');
  const job = start('1d');
  const [check] = timers.mock.calls.find(([, ms]) => ms > DAY_MS / 2);
  timers.mockRestore();
  const expire = () => {
    const now = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + DAY_MS);
    check();
    now.mockRestore();
  };
  return { job, expire };
}

test('a push that timed out is resumed by the next', async () => {
  const dir = await treeOf(Object.fromEntries([0, 1, 2, 3, 4].map((i) => [`f${i}`, noise(16 * MIB, i)])));
  const repo = new MemoryStorage();
  atPack(repo, 4, () => expire());
  const { job, expire } = withinADay((timeout) => push({ dir, repos: [repo], readers: 1, timeout }));
  await expect(job).rejects.toMatchObject({ code: 'TIMEOUT', hint: expect.stringContaining('the next push goes on') });
  expect((await list({ repo })).backups).toEqual([]);

  const result = await push({ dir, repos: [repo], lockWait: 0 });
  expect(result.bytesResumed).toBeGreaterThan(15 * MIB);
  await expectRestores(repo, result.id, describeTree(dir));
});

test('a commit that succeeds counts, though the time ran out meanwhile', async () => {
  const [dir, repo] = [await treeOf({ a: 'a' }), new MemoryStorage()];
  const put = repo.put.bind(repo);
  repo.put = (name, ...rest) => {
    if (name.startsWith('backups/')) expire();
    return put(name, ...rest);
  };
  const { job, expire } = withinADay((timeout) => push({ dir, repos: [repo], readers: 1, timeout }));
  await expectRestores(repo, (await job).id, describeTree(dir));
});

test('every long call gives up on a store that does not answer', async () => {
  const [dir, repo] = [await treeOf({ a: 'a' }), new MemoryStorage()];
  await push({ dir, repos: [repo], readers: 1 });
  repo.list = async function* (_, { signal }) {
    if (!signal.aborted) await new Promise((resolve) => signal.addEventListener('abort', resolve));
    yield Promise.reject(signal.reason);
  };
  const options = { repo, readers: 1, timeout: '100ms' };
  const calls = [
    restore({ ...options, dir: await tempDir() }),
    verify(options),
    copy({ ...options, to: new MemoryStorage() }),
    exportBackup({ ...options, output: new Writable({ write: (_chunk, _encoding, done) => done() }) }),
    prune({ ...options, keepLast: 1 }),
  ];
  const codes = await Promise.all(calls.map((call) => call.catch((error) => error.code)));
  expect(codes).toEqual(Array(5).fill('TIMEOUT'));
});

test('the command exits 1', async () => {
  const args = ['push', await treeOf({ a: 'a' }), '--repo', join(await tempDir(), 'repo'), '--timeout', '1ms'];
  const { status, stdout } = await runCli([...args, '--json']);
  expect([status, JSON.parse(stdout).error.code]).toEqual([1, 'TIMEOUT']);
});

test('a timeout longer than a timer can hold comes on time, and one that is no duration is refused', async () => {
  await expect(runJob({ timeout: '5' }, async () => {})).rejects.toMatchObject({ code: 'USAGE' });
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
  onTestFinished(() => void vi.useRealTimers());
  await runJob({ timeout: '60d' }, async ({ signal }) => {
    vi.advanceTimersByTime(60 * DAY_MS - 1);
    expect(signal.aborted).toBe(false);
    vi.advanceTimersByTime(1);
    expect(signal.reason.code).toBe('TIMEOUT');
  });
});
