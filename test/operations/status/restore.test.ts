import { open, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { list, push, restore, status, verify } from '../../../src/index.js';
import { runCli } from '../../support/cli.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { tempDir } from '../../support/temp.js';
import { createNumbers, newPath, valueIn } from '../push/scenario.js';
import {
  archivedFiles,
  archiveSegment,
  newRepository,
  startArchiving,
  walPush,
} from '../push/source/wal/archive-push-scenario.js';
import { parseExposition } from './exposition.js';

afterEach(() => vi.useRealTimers());

const failing = async (options) => (await status(options)).problems.map(({ check }) => check);

async function plainSource() {
  const [dir, repo] = [await tempDir(), new MemoryStorage()];
  await writeFile(join(dir, 'file'), crypto.getRandomValues(new Uint8Array(50_000)));
  const { id } = await push({ dir, repos: [repo] });
  const pack = [...repo.objects.keys()].find((name) => name.startsWith('data/'));
  return { dir, repo, id, pack };
}

async function flip(path: string, position: number) {
  const file = await open(path, 'r+');
  await file.write('rot!', position);
  await file.close();
}

test("the answer comes first, and is the restore's own, through damaged WAL, a gap and a bad page", async () => {
  const repo = await newRepository();
  const cluster = await startArchiving(walPush(repo));
  const { dir } = cluster;
  const { id } = await push({ dir, repos: [repo] });
  await createNumbers(cluster, 'numbers');
  const middle = await archiveSegment(cluster);
  await archiveSegment(cluster);
  await archiveSegment(cluster);

  const { recovery } = await restore({ dir: await newPath(), repo, dryRun: true });
  const answer = { backup: id, timeline: 1, reaches: recovery.reachesTime, refusal: null };
  expect(await status({ repo })).toMatchObject({ ok: true, restores: [answer] });
  expect((await list({ repo })).sources).toMatchObject([{ restore: answer, faults: [] }]);
  expect((await runCli(['status', dir, '--repo', repo])).stdout).toMatch(
    /^A restore of \d+ now would reach .*\n.*\n {2}and lose no commit\.\n/,
  );
  const beforeMs = Date.now();
  await cluster.sql('INSERT INTO numbers VALUES (0)');
  const [{ lossSeconds }] = (await status({ repo, dir })).restores;
  expect(lossSeconds).toBeGreaterThan(0);
  expect(lossSeconds).toBeLessThanOrEqual((Date.now() - beforeMs) / 1000 + 0.001);

  const path = archivedFiles(repo).get(middle);
  const sound = await readFile(path);
  await flip(path, sound.length - 40);
  expect(await failing({ repo })).toEqual([]);
  await verify({ repo });
  await verify({ repo, quick: true });
  expect((await status({ repo })).problems).toMatchObject([
    { check: 'damage', message: expect.stringContaining(middle) },
  ]);
  await writeFile(path, sound);
  expect(await failing({ repo })).toEqual([]);

  await writeFile(path, '');
  expect((await status({ repo })).restores).toMatchObject([{ backup: null, refusal: { code: 'OBJECT_DAMAGED' } }]);
  expect((await runCli(['list', '--repo', repo])).stdout).toMatch(/not recoverable after 20.*REFUSED/s);
  const clean = await push({ dir, repos: [repo] });
  const { gaps, recoverable } = await list({ repo });
  expect(gaps).toMatchObject([{ firstMissing: middle, from: recoverable[0].to, to: recoverable[1].from }]);
  expect(await failing({ repo, dir })).toEqual([]);

  await cluster.sql('CHECKPOINT');
  await flip(join(dir, await valueIn(cluster, "pg_relation_filepath('numbers')")), 3 * 8192 + 5000);
  await push({ dir, repos: [repo], changes: 'content' });
  expect(await failing({ repo })).toEqual(['bad-pages']);
  const { backups } = await list({ repo });
  expect(backups.slice(-2)).toMatchObject([{ id: clean.id, faults: [] }, { faults: [{ kind: 'bad-pages' }] }]);
});

test('damage that verify marked is ill health until the pack is mended, or stored again', async () => {
  const { dir, repo, id, pack } = await plainSource();
  const { data } = repo.objects.get(pack);
  data[5000] ^= 1;
  await verify({ repo });
  expect(await status({ repo })).toMatchObject({
    problems: [{ check: 'damage', message: expect.stringContaining(pack) }],
    repos: [{ sources: [{ lastVerify: { ok: false } }] }],
  });
  expect((await list({ repo })).backups).toMatchObject([{ id, faults: [{ kind: 'damage' }] }]);

  data[5000] ^= 1;
  await verify({ repo });
  expect(await failing({ repo })).toEqual([]);

  data[5000] ^= 1;
  await verify({ repo });
  await push({ dir, repos: [repo] });
  expect(await failing({ repo })).toEqual([]);
  expect((await list({ repo })).backups).toMatchObject([{ faults: [{ kind: 'damage' }] }, { faults: [] }]);
});

test('a pack that is missing or in an archive storage class, and a lost manifest, need no verify to show', async () => {
  const { dir, repo, pack } = await plainSource();
  repo.offline.add(pack);
  expect((await status({ repo })).problems).toMatchObject([{ message: expect.stringContaining('GLACIER') }]);
  await repo.delete([pack]);
  expect((await status({ repo })).problems).toMatchObject([{ message: expect.stringContaining('is missing') }]);

  await push({ dir, repos: [repo] });
  const { source, id } = await push({ dir, repos: [repo] });
  await repo.delete([`backups/${source}/${id}`]);
  expect((await status({ repo })).problems).toMatchObject([{ check: 'damage', message: expect.stringContaining(id) }]);
});

test('a date in the future is ill health, and hides nothing that follows it', async () => {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 3650 * 86_400_000, shouldAdvanceTime: true });
  const { dir, repo } = await plainSource();
  await verify({ repo });
  vi.useRealTimers();
  expect(await failing({ repo })).toEqual(['future-date']);

  const { id } = await push({ dir, repos: [repo] });
  await verify({ repo, quick: true });
  expect(await status({ repo })).toMatchObject({
    ok: true,
    restores: [{ backup: id }],
    repos: [{ sources: [{ lastBackup: { id }, lastVerify: { quick: true } }] }],
  });
});

test('the metrics give the loss window, sizes, the duration and the last verify', async () => {
  const [dir, repo] = [await tempDir(), await newPath()];
  await writeFile(join(dir, 'file'), 'x'.repeat(12_345));
  await push({ dir, repos: [repo] });
  await verify({ repo });
  const [{ startedAt, finishedAt, bytesStored }] = (await list({ repo })).backups;

  const { stdout } = await runCli(['status', '--repo', repo, '--prometheus']);

  const metrics = Object.fromEntries(parseExposition(stdout).map(({ name, value }) => [name, value]));
  expect(metrics).toMatchObject({
    restore_possible: 1,
    loss_window_seconds: expect.closeTo(metrics.status_timestamp_seconds - Date.parse(startedAt) / 1000, 2),
    last_backup_size_bytes: 12_345,
    last_backup_stored_bytes: bytesStored,
    last_backup_duration_seconds: (Date.parse(finishedAt) - Date.parse(startedAt)) / 1000,
    last_verify_success: 1,
  });
  expect(metrics.repository_size_bytes).toBeGreaterThan(bytesStored);
  expect(metrics.last_verify_timestamp_seconds).toBeGreaterThanOrEqual(Date.parse(finishedAt) / 1000);
});

test('with several repositories the answer is that of a restore from them all', async () => {
  const { dir, repo: older } = await plainSource();
  const newer = new MemoryStorage();
  const { id } = await push({ dir, repos: [newer] });
  expect((await status({ repo: [older, newer] })).restores).toMatchObject([{ backup: id }]);
  expect((await status({ repo: [older, await tempDir()] })).restores).toMatchObject([
    { backup: null, refusal: { code: 'REPOSITORY_NOT_FOUND' } },
  ]);
});
