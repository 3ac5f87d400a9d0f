import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { push, restore } from '../../../../src/index.js';
import { type Cluster, startCluster, startClusterAt } from '../../../support/cluster.js';
import { describeTree } from '../../../support/trees.js';
import { createNumbers, expectNumbers, newPath, restoreVerified, valueIn } from '../../push/scenario.js';

const MARKER = 'direct-backup.unfinished';
let source: Cluster;
let repo: string;
let logs: string;

beforeAll(async () => {
  source = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  [repo, logs] = [await newPath(), await source.ownedDir()];
  await source.sql(`ALTER SYSTEM SET log_directory = '${logs}'`);
  await source.sql("ALTER SYSTEM SET recovery_min_apply_delay = '1h'");
  await createNumbers(source, 'numbers');
  await push({ dir: source.dir, repos: [repo] });
});

const linkIn = (dir: string) => fs.readlinkSync(join(dir, 'pg_wal'));

/** Leaves a restore that has written its files, as a failure then would. */
async function interrupted(dir: string, walDir: string) {
  const stop = new AbortController();
  const onProgress = ({ phase }) => phase === 'finishing' && stop.abort();
  await expect(restore({ dir, repo, walDir, noRecover: true, onProgress, signal: stop.signal })).rejects.toThrow();
  expect(fs.readdirSync(walDir)).toEqual(expect.arrayContaining([MARKER, 'archive_status']));
}

test('a new standby has its WAL on a disk of its own, and keeps its logs and its delay', async () => {
  const walDir = await newPath();
  fs.mkdirSync(join(walDir, 'lost+found'), { recursive: true, mode: 0o755 });

  const { dir } = await restoreVerified(source, repo, { walDir, standby: true, noRecover: false });

  const { uid } = fs.statSync(source.dir);
  expect([linkIn(dir), fs.lstatSync(join(dir, 'pg_wal')).uid]).toEqual([walDir, uid]);
  expect(fs.statSync(walDir)).toMatchObject({ uid, mode: 0o40700 });
  expect(fs.readdirSync(walDir)).not.toContain(MARKER);
  const standby = await startClusterAt(dir);
  await expectNumbers(standby, 'numbers');
  expect(await valueIn(standby, "current_setting('log_directory')")).toBe(logs);
  expect(await valueIn(standby, "current_setting('recovery_min_apply_delay')")).toBe('1h');
});

test('a WAL directory that is not free is refused, and nothing is written', async () => {
  const [dir, full, free, plain] = [await newPath(), await source.ownedDir(), await newPath(), await newPath()];
  fs.writeFileSync(join(full, 'notes'), 'mine');
  const refusals = {
    wal: 'not an absolute path',
    [join(dir, 'wal')]: 'not apart',
    [join(dir, '..')]: 'not apart',
    [full]: 'not empty',
    [join(full, 'notes')]: 'not a directory',
    [join(source.dir, 'pg_wal')]: 'holds WAL',
  };
  for (const [walDir, why] of Object.entries(refusals))
    for (const delta of [false, true]) await expect(restore({ dir, repo, walDir, delta }), walDir).rejects.toThrow(why);
  await push({ dir: full, repos: [plain] });
  await expect(restore({ dir, repo: plain, walDir: free })).rejects.toThrow('plain directory');

  expect(await restore({ dir, repo, walDir: free, dryRun: true })).toMatchObject({ walDir: free });
  expect([dir, free].filter(fs.existsSync)).toEqual([]);
});

test('no part of a restore goes inside another cluster, its WAL directory or its tablespace', async () => {
  const [wal, space, own, dir, free] = [
    await source.ownedDir(),
    await source.ownedDir(),
    await newPath(),
    await newPath(),
    await newPath(),
  ];
  const other = await startCluster({ initdbArgs: ['--wal-segsize=1', `--waldir=${wal}`] });
  await other.sql(`CREATE TABLESPACE space LOCATION '${space}'`);
  await push({ dir: other.dir, repos: [own] });
  const version = join(space, String(fs.readdirSync(space)[0]));
  const link = await newPath();
  fs.symlinkSync(join(other.dir, 'pg_twophase'), link);
  const places = {
    [join(other.dir, 'pg_twophase')]: 'data directory',
    [join(other.dir, 'pg_tblspc/new/deeper')]: 'data directory',
    [link]: 'data directory',
    [join(wal, 'new')]: 'WAL directory',
    [version]: 'tablespace',
    [join(version, 'new')]: 'tablespace',
  };
  const sound = { dir, repo: own, tablespaceMap: { [space]: free } };
  for (const [place, what] of Object.entries(places)) {
    for (const astray of [{ dir: place }, { walDir: place }, { tablespaceMap: { [space]: place } }])
      for (const mode of [{}, { dryRun: true, delta: true }])
        await expect(restore({ ...sound, ...astray, ...mode }), place).rejects.toThrow(`another cluster's ${what}`);
    expect(fs.existsSync(place) ? fs.readdirSync(place) : []).toEqual([]);
  }
  expect([dir, free].filter(fs.existsSync)).toEqual([]);
  await expect(restore({ ...sound, walDir: join(space, 'beside'), dryRun: true })).resolves.toMatchObject({ dir });
});

test('a failed restore is begun again or resumed, and --delta moves the WAL', async () => {
  const [dir, first, second] = [await newPath(), await newPath(), await newPath()];
  await interrupted(dir, first);
  await expect(restore({ dir: await newPath(), repo, walDir: first })).rejects.toThrow('holds WAL');
  fs.rmSync(dir, { recursive: true });
  await interrupted(dir, first);
  expect(await restore({ dir, repo, delta: true })).toMatchObject({ walDir: first, recovered: true });
  expect(fs.readdirSync(first)).not.toContain(MARKER);
  const copy = await startClusterAt(dir);
  await copy.sql('DELETE FROM numbers');
  await copy.stop();

  const before = describeTree(first);
  await expect(restore({ dir, repo, delta: true, walDir: second })).rejects.toThrow('WAL');
  const { warnings } = await restore({ dir, repo, delta: true, discardWal: true, walDir: second });
  expect(warnings.join()).toContain(`replaced by one to ${second}`);
  expect([linkIn(dir), describeTree(first)]).toEqual([second, before]);
  await restore({ dir, repo, delta: true, discardWal: true, walDir: second, noRecover: true });

  fs.rmSync(join(dir, 'pg_wal'));
  fs.renameSync(second, join(dir, 'pg_wal'));
  await restore({ dir, repo, delta: true, discardWal: true, walDir: second });
  expect(linkIn(dir)).toBe(second);
  await expectNumbers(await startClusterAt(dir), 'numbers');
});
