import { existsSync, mkdirSync, readdirSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { BackupError, list, pin, prune, restore, unpin } from '../../../src/index.js';
import { runJson, sampleDirectory, stallingLink } from '../../cli/scenario.js';
import { runCli, spawnCli } from '../../support/cli.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { newPath } from '../push/scenario.js';
import { callsOf, DAY_MS, history, STALE_MS, type Stage } from './stage.js';

const bytesIn = (stage: Stage) => [...stage.objects.values()].reduce((sum, { data }) => sum + data.length, 0);
const idsOf = (backups: readonly { id: string }[]) => backups.map(({ id }) => id);

afterEach(() => vi.useRealTimers());

test('it deletes what a dry run foretold, and what stays restores', async () => {
  const { stage, ids, expectRestores } = await history(4);
  await pin({ repo: stage, backup: ids[1] });
  const before = bytesIn(stage);
  const plan = await prune({ repo: stage.refusing('put', 'delete'), keepLast: 1, dryRun: true });
  const result = await prune({ repo: stage, keepLast: 1 });

  expect(result).toEqual({ ...plan, dryRun: false, seconds: result.seconds });
  expect(result).toMatchObject({
    kept: [
      { id: ids[1], reasons: ['pinned'] },
      { id: ids[3], reasons: ['newest', 'last'] },
    ],
    removed: [{ id: ids[0] }, { id: ids[2] }],
    bytesFreed: before - bytesIn(stage),
    warnings: [],
  });
  expect(result.packs).toBeGreaterThan(0);
  expect((await list({ repo: stage })).backups.map(({ pinned }) => pinned)).toEqual([true, false]);
  for (const id of [ids[1], ids[3]]) await expectRestores(stage, id);

  expect(await unpin({ repo: stage, backup: ids[1] })).toMatchObject({ pinned: false, changed: true });
  expect(idsOf((await prune({ repo: stage, keepLast: 1 })).removed)).toEqual([ids[1]]);
});

test("with no rule it writes and deletes nothing, and nor does a restore's dry run", async () => {
  const { stage } = await history(2);
  const dir = await newPath();
  const calls = await callsOf(stage, async (repo) => {
    expect((await prune({ repo })).warnings).toEqual([expect.stringContaining('no rule was given')]);
    await restore({ repo, dir, dryRun: true, readers: 1 });
  });
  expect(calls.filter(({ verb }) => verb === 'put' || verb === 'delete')).toEqual([]);
});

test.each([{ keepLast: 0 }, { keepDaily: 1.5 }, { keepWithin: '3m' }, { keepWal: -1 }])('it refuses %o', (rule) =>
  expect(prune({ repo: '/nowhere', ...rule })).rejects.toMatchObject({ code: 'USAGE' }),
);

test('each source is pruned by itself, and one with a damaged manifest not at all', async () => {
  const { stage, ids: damaged } = await history(2);
  const { ids: sound } = await history(2, stage);
  const [name] = stage.names('backups/').filter((candidate) => candidate.endsWith(damaged[0]));
  stage.objects.set(name, { data: Buffer.from('rubbish'), modifiedAt: new Date() });
  const source = name.split('/')[1];
  const itsNames = () => stage.names().filter((candidate) => candidate.includes(source));
  const before = itsNames();

  await expect(prune({ repo: stage, keepLast: 1 })).rejects.toMatchObject({
    code: 'OBJECT_DAMAGED',
    message: expect.stringContaining(`cannot prune ${source}`),
    hint: expect.stringContaining(`direct-backup forget ${damaged[0]}`),
  });
  expect(itsNames()).toEqual(before);
  expect(await stage.ids()).toEqual([damaged[1], sound[1]]);
});

test('a backup that has lost a pack does not take the place of a sound one', async () => {
  const { stage, ids, change, backUp, expectRestores } = await history(2);
  const packs = stage.names('data/');
  change();
  const broken = await backUp(stage);
  await stage.delete(stage.names('data/').filter((name) => !packs.includes(name)));

  const { kept, warnings } = await prune({ repo: stage, keepLast: 1 });
  expect(idsOf(kept)).toEqual([ids[1], broken.id]);
  expect(warnings).toEqual([expect.stringContaining(`${broken.id} does not count`)]);
  await expectRestores(stage, ids[1]);
});

test('a window does not move on while nothing is pushed, whatever the clocks of the host and the store say', async () => {
  const { stage, ids, backUp } = await history(3);
  const removed = async (repo: Stage) => idsOf((await prune({ repo, keepWithin: '2 weeks' })).removed);
  const aged = stage.clone();
  aged.pass(30 * DAY_MS);
  expect(await removed(aged)).toEqual([]);

  const realNowMs = Date.now();
  vi.useFakeTimers({ toFake: ['Date'], now: realNowMs + 30 * DAY_MS });
  const put = stage.put.bind(stage);
  const behind = Object.assign(stage.clone(), { objects: stage.objects });
  behind.put = async (name, data) => {
    await put(name, data);
    stage.objects.get(name).modifiedAt = new Date(realNowMs);
  };
  expect(await removed(behind)).toEqual([]);
  expect(await removed(stage)).toEqual([]);

  await backUp(stage);
  expect(await removed(stage)).toEqual([]);
  vi.setSystemTime(realNowMs + 45 * DAY_MS);
  await backUp(stage);
  expect(await removed(stage)).toEqual(ids);
});

test('what a push on another host left goes once it is stale, even with no backup, but never WAL', async () => {
  const { stage, backUp } = await history(0);
  await expect(backUp(stage.dying(({ name }) => name.includes('/commit-')))).rejects.toThrow('killed');
  const source = stage.names('jobs/')[0].split('/')[1];
  const wal = `wal/${source}/18/0000000100000000/000000010000000000000001`;
  const stranger = `data/${source}/README`;
  for (const name of [wal, stranger, `pinned/${source}/gone`, `damaged/${source}/gone`])
    await stage.put(name, Buffer.of(1));
  const before = stage.names();

  expect(await prune({ repo: stage, keepLast: 1 })).toMatchObject({
    busySources: [source],
    warnings: [expect.stringContaining('a push may still be at work')],
  });
  expect(stage.names().filter((name) => !name.startsWith('unused/'))).toEqual(before);
  stage.pass(STALE_MS);
  await prune({ repo: stage, keepLast: 1 });
  expect(stage.names()).toEqual([stranger, 'direct-backup.json', wal]);
});

test('it makes room in a store that is too full for its own records', async () => {
  const { stage, ids, expectRestores } = await history(3);
  const full = stage.view(({ verb }) => {
    if (verb === 'put') throw new BackupError('DISK_FULL', 'full', { hint: 'none' });
  });
  const result = await prune({ repo: full, keepLast: 1 });
  expect(result).toMatchObject({ removed: { length: 2 }, warnings: [expect.stringContaining('too full')] });
  expect(result.packs).toBeGreaterThan(0);
  await expectRestores(stage, ids[2]);
});

test('in a directory it clears abandoned temporary files, and jobs leave no folders', async () => {
  const repo = await newPath();
  const { backUp } = await history(0);
  const { source } = await backUp(repo);
  const abandon = (folder: string, ageSeconds: number) => {
    const path = join(repo, folder, `.direct-backup-${ageSeconds}.tmp`);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, 'half');
    utimesSync(path, new Date(), Date.now() / 1000 - ageSeconds);
    return path;
  };
  const paths = [abandon(`data/${source}/00`, 5), abandon(`wal/${source}/18`, 7200), abandon(`wal/${source}/18`, 5)];
  expect(await prune({ repo, keepLast: 1, dryRun: true })).toMatchObject({ leftovers: 2, bytesFreed: 8 });
  expect(await prune({ repo, keepLast: 1 })).toMatchObject({ leftovers: 2, bytesFreed: 8 });
  expect(paths.map((path) => existsSync(path))).toEqual([false, false, true]);
  expect(readdirSync(join(repo, 'jobs', source))).toEqual([]);
});

test('the command spares a push that runs on this host, and clears up at once after it is killed', async () => {
  const bucket = await s3Bucket();
  const link = await stallingLink(bucket, 30 * 2 ** 20);
  const pushing = spawnCli(['push', await sampleDirectory(64), '--repo', link.url, '--readers', '1']);
  await link.stalled;
  const args = ['prune', '--repo', bucket.url, '--keep-within', '90 min'];
  expect(await runJson(args)).toMatchObject({ packs: 0, busySources: { length: 1 } });

  pushing.kill('SIGKILL');
  await pushing.outcome;
  expect(await runJson(args)).toMatchObject({ busySources: [], leftovers: expect.toSatisfy((count) => count > 0) });
  expect(await runJson(args)).toMatchObject({ bytesFreed: 0 });
});

test('the commands say what stays and why, and what the store refuses', async () => {
  const bucket = await s3Bucket();
  const { backUp } = await history(0);
  const ids = [];
  for (let i = 0; i < 3; i++) ids.push((await backUp(bucket.url, { full: true })).id);
  const proxy = await startFaultProxy(bucket);
  proxy.rule = ({ method }) =>
    method === 'POST' || method === 'DELETE' ? { status: 403, code: 'AccessDenied' } : undefined;
  const run = (...args: string[]) => runCli([...args, '--repo', proxy.url]);

  expect((await run('pin', ids[0])).stdout).toBe(`Backup ${ids[0]} is now pinned\n`);
  expect((await run('list')).stdout).toMatch(new RegExp(`${ids[0]} +full .*\n +pinned\n`));
  const { stdout } = await run('prune', '--keep-daily', '1', '--dry-run');
  expect(stdout).toMatch(new RegExp(`${ids[0]} +keep +pinned\n.*${ids[1]} +delete +no rule keeps it\n`));
  expect(stdout).toMatch(/keep +the newest, --keep-daily\n\nWould delete 1 backup and \d+ packs, freeing [\d.]+ KiB\n/);
  for (const args of [
    ['prune', '--keep-last', '1'],
    ['unpin', ids[0]],
  ]) {
    expect(await run(...args)).toMatchObject({ status: 1, stderr: expect.stringMatching(/denied.*Object Lock/s) });
  }
  expect(await run('prune', '--keep-wal', '3m')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('3min or 3mo'),
  });
  expect(idsOf((await runJson(['prune', '--keep-last', '1', '--repo', bucket.url])).removed)).toEqual([ids[1]]);
});
