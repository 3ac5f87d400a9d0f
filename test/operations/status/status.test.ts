import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { push } from '../../../src/index.js';
import { type StatusOptions, status } from '../../../src/operations/status/status.js';
import { recordDrill } from '../../../src/repository/records/results.js';
import { Repository } from '../../../src/repository/repository.js';
import { openStorage } from '../../../src/storage/open.js';
import { cleanUpLater } from '../../support/cleanup.js';
import { runCli } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';
import {
  archivedFiles,
  archiveSegment,
  finishSegment,
  newRepository,
  setArchiveCommand,
  startArchiving,
  walPush,
} from '../push/source/wal/archive-push-scenario.js';
import { parseExposition } from './exposition.js';

const HOUR_MS = 3600_000;

afterEach(() => vi.restoreAllMocks());

async function statusIn(hours: number, options: StatusOptions) {
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + hours * HOUR_MS);
  return status(options).finally(() => clock.mockRestore());
}

async function failingIn(hours: number, options: StatusOptions) {
  return (await statusIn(hours, options)).problems.map(({ check }) => check);
}

async function noteDrill(repo: string, source: string, backup: string, problem: string | null) {
  const storage = await openStorage({ url: repo });
  cleanUpLater(() => storage.close());
  const repository = new Repository(storage, new AbortController().signal);
  await repository.mustExist();
  const now = new Date().toISOString();
  const times = { startedAt: now, finishedAt: now, restoreSeconds: 2, recoverySeconds: 3 };
  await recordDrill(repository, source, { backup, ...times, ok: problem === null, host: 'here', problem });
}

async function plainBackup(repo: string, source?: string) {
  const dir = await tempDir();
  await writeFile(join(dir, 'file'), 'text');
  await push({ dir, repos: [repo], source });
  return dir;
}

test('status follows a cluster through backups, drills, a gap and a broken archiver', async () => {
  const repo = await newRepository();
  const cluster = await startArchiving(walPush(repo));
  const { dir } = cluster;
  const backUp = () => push({ dir, repos: [repo], dbname: cluster.conninfo, checkpoint: 'fast' });
  await archiveSegment(cluster);
  expect((await status({ repo })).problems).toMatchObject([{ check: 'backup-age', message: 'there is no backup' }]);

  const { id } = await backUp();
  const lost = await archiveSegment(cluster);
  const last = await archiveSegment(cluster);
  const healthy = await statusIn(1, { repo });
  const found = healthy.repos[0]?.sources[0];
  const source = String(found?.source);
  expect(healthy).toMatchObject({ ok: true, backlog: null });
  expect(found).toMatchObject({ lastBackup: { id }, lastWal: { name: last }, lastDrill: null, gaps: [] });
  expect(found?.recoverable).toHaveLength(1);
  expect(Math.floor(Number(found?.lastWal?.ageSeconds) / 3600)).toBe(1);
  expect(await failingIn(25, { repo })).toEqual([]);
  expect(await failingIn(27, { repo })).toEqual(['backup-age']);
  expect(await failingIn(27, { repo, maxAge: '2d', maxWalAge: '28h' })).toEqual([]);
  expect(await failingIn(2, { repo, maxWalAge: '1h', maxDrillAge: '1d' })).toEqual(['wal-age', 'drill-age']);

  await noteDrill(repo, source, id, 'pg_amcheck found damage');
  expect((await status({ repo })).problems).toMatchObject([
    { check: 'drill-failed', repo, source, message: expect.stringContaining('pg_amcheck found damage') },
  ]);
  await noteDrill(repo, source, id, null);
  expect(await failingIn(2, { repo, maxDrillAge: '3h' })).toEqual([]);
  expect(await failingIn(4, { repo, maxDrillAge: '3h' })).toEqual(['drill-age']);

  const metrics = await runCli(['status', dir, '--repo', repo, '--prometheus', '--quiet']);
  expect(metrics.status).toBe(0);
  expect(Object.fromEntries(parseExposition(metrics.stdout).map(({ name, value }) => [name, value]))).toMatchObject({
    healthy: 1,
    last_backup_timestamp_seconds: Date.parse(String(found?.lastBackup?.finishedAt)) / 1000,
    last_drill_duration_seconds: 5,
    recoverable_to_timestamp_seconds: Date.parse(String(found?.recoverable[0]?.to)) / 1000,
    backlog_segments: expect.any(Number),
  });

  await rename(String(archivedFiles(repo).get(lost)), join(repo, 'lost'));
  expect((await status({ repo, dir })).problems).toMatchObject([
    { check: 'wal-gap', message: expect.stringContaining(lost) },
    { check: 'wal-lost', message: expect.stringContaining(lost) },
  ]);
  await backUp();
  await archiveSegment(cluster);
  expect((await status({ repo })).repos).toMatchObject([{ ok: true, sources: [{ gaps: [{ firstMissing: lost }] }] }]);

  await setArchiveCommand(cluster, 'false');
  const waiting = await finishSegment(cluster);
  await finishSegment(cluster);
  await cluster.stop('immediate');
  expect(await status({ repo, dir })).toMatchObject({ ok: true, backlog: { segments: 2, oldest: { name: waiting } } });
  expect(await failingIn(0, { repo, dir, maxBacklog: 1 })).toEqual(['backlog']);
  expect(await failingIn(1, { repo, dir })).toEqual(['archiver-stalled']);
});

test('DIR or a name picks one source, and one that was never backed up is unhealthy', async () => {
  const repo = await tempDir();
  const dir = await plainBackup(repo, 'billing');
  await plainBackup(repo);
  const sourcesOf = async (options: StatusOptions) =>
    (await status({ repo, ...options })).repos[0]?.sources.map(({ source }) => source);

  expect(await sourcesOf({})).toHaveLength(2);
  for (const options of [{ dir }, { source: 'billing' }, { dir, source: 'billing' }])
    expect(await sourcesOf(options)).toEqual([expect.stringMatching(/\.billing$/)]);
  expect(await failingIn(2, { repo, maxWalAge: '1h', maxDrillAge: '1h' })).toEqual([]);
  expect(await failingIn(0, { repo, source: 'other' })).toEqual(['backup-age']);
  expect(await failingIn(0, { repo, dir: await tempDir() })).toEqual(['backup-age']);
  await expect(status({ repo, maxBacklog: Number.NaN })).rejects.toMatchObject({ code: 'USAGE' });
  await expect(status({ repo: [repo, `${repo}/`] })).rejects.toMatchObject({ code: 'USAGE' });
});

test('a missing repository exits 3 in every format, and the others are still reported', async () => {
  const repo = await tempDir();
  await plainBackup(repo);
  const missing = join(await tempDir(), 'a "b"\\\tc');
  await mkdir(missing);
  const run = (...flags: string[]) => runCli(['status', '--repo', missing, '--repo', repo, ...flags]);

  const text = await run();
  expect(text.status).toBe(3);
  expect(text.stdout).toMatch(/CANNOT BE READ.*last backup .* ago.*UNHEALTHY: 1 problem.*check --repo/s);
  const json = await run('--json');
  expect(json.status).toBe(3);
  expect(JSON.parse(json.stdout)).toMatchObject({ ok: false, repos: [{ readable: false }, { ok: true }] });
  const metrics = await run('--prometheus');
  expect(metrics.status).toBe(3);
  expect(parseExposition(metrics.stdout)).toEqual(
    expect.arrayContaining([
      { name: 'healthy', labels: {}, value: 0 },
      { name: 'problems', labels: { check: 'repository' }, value: 1 },
      { name: 'repository_up', labels: { repo: missing.replace('\t', '\\t') }, value: 0 },
      { name: 'repository_up', labels: { repo }, value: 1 },
    ]),
  );
});

test('--prometheus is refused with --json, also when the configuration file asks for that', async () => {
  const repo = await tempDir();
  const config = join(repo, 'config.toml');
  await writeFile(config, 'json = true\n');
  for (const flags of [['--json'], ['--config', config]]) {
    const { status, stderr } = await runCli(['status', '--repo', repo, '--prometheus', ...flags]);
    expect({ status, stderr }).toMatchObject({ status: 2, stderr: expect.stringContaining('two formats') });
  }
});

test('a newest backup whose manifest is damaged is ill health, although an older one is sound', async () => {
  const repo = await tempDir();
  const dir = await plainBackup(repo);
  const { id, source } = await push({ dir, repos: [repo] });
  await writeFile(join(repo, 'backups', source, id), Buffer.alloc(4096, 1));
  expect(await failingIn(0, { repo })).toEqual(['restore-refused']);
});
