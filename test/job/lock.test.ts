import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { constants, userInfo } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test, vi } from 'vitest';
import { addon } from '../../src/common/addon.js';
import { parseWait } from '../../src/common/duration.js';
import { push, restore, walPush } from '../../src/index.js';
import { holdersIn } from '../../src/linux/lock-holder.js';
import { LAUNCHER_PATH, runCli, spawnCli } from '../support/cli.js';
import { startCluster } from '../support/cluster.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { tempDir } from '../support/temp.js';
import { describeTree, treeOf } from '../support/trees.js';
import { heldPush, latch } from './story.js';

const newPath = async () => join(await tempDir(), 'new');
const pushNow = (dir, more = {}) => push({ dir, repos: [new MemoryStorage()], readers: 1, lockWait: 0, ...more });

test('a later push says whom it waits for, touches nothing meanwhile, and then takes its turn', async () => {
  const [dir, link, repo] = [await treeOf({ a: 'a' }), await newPath(), new MemoryStorage()];
  fs.symlinkSync(dir, link);
  const first = await heldPush(dir);
  const warned = latch<string>();
  const second = push({ dir: link, repos: [repo], readers: 1, onWarning: warned.open });
  const warning = await warned.opened;
  expect(warning).toBe(`waiting for another job in this process (pid ${process.pid}) to finish with ${link}`);
  await pushNow(await treeOf({ other: 'directory' }));
  expect(repo.objects.size).toBe(0);

  expect((await first.finish()).footprint.secondsWaitingForLock).toBe(0);
  const result = await second;
  expect(result.warnings).toEqual([warning]);
  expect(result.footprint.secondsWaitingForLock).toBeGreaterThan(0);
});

test('the wait ends with lockWait, a timeout or an abort, and a job that failed holds nothing', async () => {
  const dir = await treeOf({ a: 'a' });
  const first = await heldPush(dir);
  await expect(pushNow(dir)).rejects.toMatchObject({ code: 'LOCKED' });
  await expect(pushNow(dir, { lockWait: '150ms' })).rejects.toMatchObject({ code: 'LOCKED' });
  await expect(pushNow(dir, { lockWait: '1h', timeout: 150 })).rejects.toMatchObject({ code: 'TIMEOUT' });
  const controller = new AbortController();
  const aborted = pushNow(dir, { lockWait: '1h', signal: controller.signal, onWarning: () => controller.abort() });
  await expect(aborted).rejects.toMatchObject({ code: 'ABORTED' });
  await expect(pushNow(dir, { lockWait: 'soon' })).rejects.toMatchObject({ code: 'USAGE' });
  // A job's lock is not handed down to its children, as a wrapper's is.
  const child = await runCli(['push', dir, '--repo', await newPath(), '--lock-wait', '0', '--json']);
  expect([child.status, JSON.parse(child.stdout).error.code]).toEqual([1, 'LOCKED']);
  await first.finish();

  await expect(pushNow(dir, { repos: [join(dir, 'inside')] })).rejects.toMatchObject({ code: 'REPOSITORY_UNSUITABLE' });
  await pushNow(dir);
});

test('another process is named without its arguments, and its lock dies with it', async () => {
  const dir = await treeOf({ a: Buffer.alloc(64 * 2 ** 20, 1) });
  const holder = spawnCli(['push', dir, '--repo', await newPath(), '--source', 'hush', '--max-read-rate', '1MiB']);
  await vi.waitFor(() => expect(fs.readFileSync('/proc/locks', 'utf8')).toMatch(new RegExp(`FLOCK.* ${holder.pid} `)), {
    timeout: 60_000,
    interval: 2,
  });
  holder.kill('SIGSTOP');
  const warned = latch<string>();
  const waiting = pushNow(dir, { lockWait: '1h', onWarning: warned.open });
  const warning = await warned.opened;
  const since = /since (\S+)\)/.exec(warning)?.[1];
  expect(warning).toBe(
    `waiting for direct-backup push (pid ${holder.pid}, user ${userInfo().username}, running since ${since}) to finish with ${dir}`,
  );
  expect(Math.abs(Date.now() - Date.parse(since))).toBeLessThan(120_000);
  holder.kill('SIGKILL');
  expect((await waiting).files).toBe(1);
});

test('a child that outlives the job does not keep its lock', async () => {
  const dir = await treeOf({ a: 'a' });
  const first = await heldPush(dir);
  const child = spawn('sleep', ['600']);
  onTestFinished(() => void child.kill());
  await once(child, 'spawn');
  await first.finish();
  expect((await pushNow(dir)).warnings).toEqual([]);
});

test.each([
  ['is its parent', 'flock "$1" "$0" push "$1" --repo "$2" --lock-wait 0'],
  ['has passed on the descriptor', 'exec 9<"$1"; flock 9; exec "$0" push "$1" --repo "$2" --lock-wait 0'],
])('a push does not wait for a wrapper that locked the directory and %s', async (_, script) => {
  const args = ['-c', script, LAUNCHER_PATH, await treeOf({ a: 'a' }), await newPath()];
  const env = { ...process.env, DIRECT_BACKUP_NODE: process.execPath };
  expect((await promisify(execFile)('sh', args, { env })).stdout).toMatch(/^Backup /);
});

test('a restore holds its directory, even a new one, and waits for a push; a dry run does not', async () => {
  const [source, dir, repo] = [await treeOf({ a: 'a' }), await newPath(), new MemoryStorage()];
  await pushNow(source, { repos: [repo] });
  let holders: number[];
  const onProgress = ({ phase }) => {
    if (phase === 'finishing')
      holders ??= holdersIn(fs.readFileSync('/proc/locks', 'utf8'), fs.statSync(dir, { bigint: true }));
  };
  await restore({ dir, repo, readers: 1, onProgress });
  expect(holders).toContain(process.pid);

  fs.writeFileSync(join(source, 'a'), 'changed');
  const pushing = await heldPush(source);
  const delta = { dir: source, repo, readers: 1, delta: true };
  await restore({ ...delta, dryRun: true, lockWait: 0 });
  await expect(restore({ ...delta, lockWait: 0 })).rejects.toMatchObject({ code: 'LOCKED' });
  const warned = latch<string>();
  const restoring = restore({ ...delta, onWarning: warned.open });
  await warned.opened;
  expect(fs.readFileSync(join(source, 'a'), 'utf8')).toBe('changed');
  await pushing.finish();
  await restoring;
  expect(describeTree(source)).toEqual(describeTree(dir));
});

test('WAL is archived, and a push for another role is skipped, while a push has the cluster', async () => {
  const cluster = await startCluster();
  const [{ name }] = await cluster.sql('select pg_walfile_name(pg_switch_wal()) as name');
  const path = join(cluster.dir, 'pg_wal', name);
  const repo = new MemoryStorage();
  await pushNow(await treeOf({ a: 'a' }), { repos: [repo] });
  const first = await heldPush(cluster.dir);
  await expect(pushNow(cluster.dir)).rejects.toMatchObject({ code: 'LOCKED' });

  await walPush({ path, dir: cluster.dir, repos: [repo] });
  expect([...repo.objects.keys()].filter((object) => object.includes(name))).toHaveLength(1);
  expect(await pushNow(cluster.dir, { ifRole: 'standby' })).toMatchObject({ skipped: true });
  await first.finish();
});

test('where the file system cannot lock, a push says so and goes on', async () => {
  const dir = await treeOf({ a: 'a' });
  const tryLock = vi.spyOn(addon<{ tryLock(): number }>(), 'tryLock').mockReturnValue(-constants.errno.ENOLCK);
  onTestFinished(() => tryLock.mockRestore());
  expect((await pushNow(dir)).warnings).toEqual([
    `the file system cannot lock ${dir} (ENOLCK), so other jobs on it will not wait for this one`,
  ]);
});

test('only an flock on the very inode counts, and not its waiters or a pid that is hidden', () => {
  const locks = [
    '1: POSIX  ADVISORY  WRITE 11 103:02:77 0 EOF',
    '2: FLOCK  ADVISORY  WRITE 12 103:03:77 0 EOF',
    '3: FLOCK  ADVISORY  READ 13 103:02:77 0 EOF',
    '3: -> FLOCK  ADVISORY  WRITE 14 103:02:77 0 EOF',
    '4: FLOCK  ADVISORY  READ 0 103:02:77 0 EOF',
    '5: FLOCK  ADVISORY  WRITE 15 103:02:777 0 EOF',
  ].join('\n');
  expect(holdersIn(locks, { dev: 0x10302n, ino: 77n })).toEqual([13]);
});

test('a wait may be zero, with or without a unit', () => {
  expect([0, '0', ' 0s', '0 min', '2h', 5].map(parseWait)).toEqual([0, 0, 0, 0, 7_200_000, 5]);
  for (const wait of [-1, '-1s', '', '5', '0x', Number.NaN]) expect(() => parseWait(wait), `${wait}`).toThrow();
});
