import { chown, lstat, mkdir, readdir, realpath, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { push, restore } from '../../../../src/index.js';
import { type Cluster, startCluster } from '../../../support/cluster.js';
import { makeOwnedScratch } from '../../../support/servers/scratch.js';
import { tempDir } from '../../../support/temp.js';
import { createNumbers, expectNumbers, newPath, restoreAndStart, restoreVerified, valueIn } from '../scenario.js';

async function backUp(source: Cluster) {
  const repo = await newPath();
  await push({ dir: source.dir, repos: [repo] });
  return repo;
}

async function fillTablespace(source: Cluster, location: string) {
  await source.sql(`CREATE TABLESPACE space LOCATION '${location}'`);
  await createNumbers(source, 'numbers', { tablespace: 'space' });
}

async function realFileOf(cluster: Cluster, table: string) {
  return realpath(join(cluster.dir, await valueIn(cluster, `pg_relation_filepath('${table}')`)));
}

test('unlogged tables keep their rows in a backup of a stopped cluster, and are empty in a hot one', async () => {
  const source = await startCluster();
  await createNumbers(source, 'unlogged', { kind: 'UNLOGGED' });
  const hot = await backUp(source);
  await source.stop();
  const cold = await backUp(source);

  await expectNumbers(await restoreAndStart(source, cold), 'unlogged');
  expect(await valueIn(await restoreAndStart(source, hot), 'SELECT count(*) FROM unlogged')).toBe('0');
});

test('a mapped tablespace lets the restored cluster run beside its source', async () => {
  const source = await startCluster();
  const [original, moved] = [await source.ownedDir(), await newPath()];
  await fillTablespace(source, original);

  const restored = await restoreAndStart(source, await backUp(source), { tablespaceMap: { [original]: moved } });

  expect(await realFileOf(restored, 'numbers')).toContain(`${moved}/`);
  await expectNumbers(restored, 'numbers');
  await restored.sql('DROP TABLE numbers; CHECKPOINT');
  await source.stop();
  await source.start();
  await expectNumbers(source, 'numbers');
});

test("a restore into a tablespace's occupied place is refused before anything is written", async () => {
  const source = await startCluster();
  await fillTablespace(source, await source.ownedDir());
  const [repo, dir] = [await backUp(source), await source.ownedDir()];

  await expect(restore({ dir, repo })).rejects.toMatchObject({
    code: 'TARGET_NOT_EMPTY',
    hint: expect.stringContaining('--tablespace-map'),
  });

  expect(await readdir(dir)).toEqual([]);
  await expectNumbers(source, 'numbers');
});

test('a tablespace inside the data directory is stored once and moves with it', async () => {
  const source = await startCluster();
  const location = join(source.dir, 'inner');
  await mkdir(location);
  await chown(location, source.owner.uid, source.owner.gid);
  await fillTablespace(source, location);
  const repo = await backUp(source);
  const moved = await newPath();

  const mapped = await restoreAndStart(source, repo, { tablespaceMap: { [location]: moved } });
  await expectNumbers(mapped, 'numbers');
  expect(await readdir(join(mapped.dir, 'inner')).catch(() => [])).toEqual([]);

  const unmapped = await restoreAndStart(source, repo);
  expect(await realFileOf(unmapped, 'numbers')).toContain(`${unmapped.dir}/inner/`);
  await expectNumbers(unmapped, 'numbers');
});

test.each(['running', 'stopped'])('the linked pg_wal of a %s cluster becomes a directory of its own', async (state) => {
  const walDir = await makeOwnedScratch('wal', await tempDir());
  const source = await startCluster({ initdbArgs: [`--waldir=${walDir}`] });
  await createNumbers(source, 'numbers');
  if (state === 'stopped') await source.stop();

  const restored = await restoreAndStart(source, await backUp(source));

  expect((await lstat(join(restored.dir, 'pg_wal'))).isDirectory()).toBe(true);
  await expectNumbers(restored, 'numbers');
});

test.each([
  { initdbArgs: ['--allow-group-access'], umask: 0o077, modes: ['directory 750', 'file 640'] },
  { initdbArgs: [], umask: 0o000, modes: ['directory 700', 'file 600'] },
])('every entry is restored as $modes whatever the umask', async ({ initdbArgs, umask, modes }) => {
  const source = await startCluster({ initdbArgs, distinct: true });
  const repo = await backUp(source);
  const previous = process.umask(umask);
  onTestFinished(() => void process.umask(previous));

  const { dir } = await restoreVerified(source, repo);

  const found = new Set<string>();
  for (const path of ['', ...(await readdir(dir, { recursive: true }))]) {
    const status = await lstat(join(dir, path));
    expect(status.uid, path).toBe(source.owner.uid);
    found.add(`${status.isDirectory() ? 'directory' : 'file'} ${(status.mode & 0o7777).toString(8)}`);
  }
  expect([...found].sort()).toEqual(modes);
});

test('files with awkward names are restored and listed in backup_manifest', async () => {
  const source = await startCluster();
  const names = [Buffer.from('a\\b="c" #d\ne'), Buffer.from('caf\xe9', 'latin1')];
  for (const name of names) await writeFile(Buffer.concat([Buffer.from(`${source.dir}/`), name]), name);

  const { dir } = await restoreVerified(source, await backUp(source));

  expect(await readdir(dir, { encoding: 'buffer' })).toEqual(expect.arrayContaining(names));
});
