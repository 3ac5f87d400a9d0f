// A rule deletes all that is older than the last full backup.
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { init, keyAdd, keyList, keyRemove, list, push, restore, status, verify } from '../../../src/index.js';
import { codeOf, encrypted, keyFileOf } from '../../repository/keys/story.js';
import { LAUNCHER_PATH, runCli } from '../../support/cli.js';
import { startCluster, startClusterAt } from '../../support/cluster.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { describeTree, treeOf } from '../../support/trees.js';
import { expectRestores, namesIn } from './incremental/story.js';
import { newPath, valueIn, waitUntil } from './scenario.js';

/** Takes a full backup, and returns the names of all that was there before. */
async function pushFull({ repo, ...options }) {
  const older = namesIn(repo, '');
  await push({ dir: await treeOf({ a: 'text' }), repos: [repo], full: true, ...options });
  return older;
}

test('a promoted cluster goes on archiving, and is restored, after all before its full backup has expired', async () => {
  const primary = await startCluster();
  const [repo, keyFile] = [join(await primary.ownedDir(), 'repo'), await keyFileOf(undefined, 0o644)];
  await runCli(['init', '--repo', repo, '--key-file', keyFile], { uid: primary.owner.uid });
  const archive_command = `XDG_STATE_HOME=${await primary.ownedDir()} DIRECT_BACKUP_NODE=${process.execPath} ${LAUNCHER_PATH} wal-push --repo ${repo} --key-file ${keyFile} %p`;
  const cluster = await primary.standby({ settings: { archive_mode: 'on', archive_command } });
  const put = async (sql: string) => {
    await cluster.sql(sql);
    const name = await valueIn(cluster, 'pg_walfile_name(pg_switch_wal())');
    await waitUntil(cluster, `SELECT last_archived_wal >= '${name}' FROM pg_stat_archiver`);
  };
  await cluster.sql('SELECT pg_promote()');
  await put('CREATE TABLE t AS SELECT 1 AS n');
  await push({ dir: cluster.dir, repos: [repo], keyFile });
  await put('INSERT INTO t VALUES (2)');
  const older = fs.readdirSync(repo, { recursive: true }).map((name) => join(repo, name));
  const { id } = await push({ dir: cluster.dir, repos: [repo], keyFile, full: true });
  for (const path of older) if (fs.statSync(path, { throwIfNoEntry: false })?.isFile()) fs.rmSync(path);
  await put('INSERT INTO t VALUES (3)');

  expect((await list({ repo, keyFile })).backups).toMatchObject([{ id }]);
  expect((await verify({ repo, keyFile })).problems).toEqual([]);
  expect((await status({ repo, keyFile })).problems).toEqual([]);
  const restored = await startClusterAt((await restore({ dir: await newPath(), repo, keyFile })).dir);
  expect(await valueIn(restored, 'SELECT array_agg(n ORDER BY n) FROM t')).toEqual([1, 2, 3]);
});

test.for(['deleted', 'archived'])('a plain repository outlasts its marker being %s, time and again', async (fate) => {
  const [dir, repo] = [await treeOf({ a: 'text' }), new MemoryStorage()];
  await init({ repo });
  for (let round = 0; round < 3; round++) {
    const older = await pushFull({ repo, dir });
    if (fate === 'deleted') await repo.delete(older);
    else for (const name of older) repo.offline.add(name);
    await expectRestores(repo, 'latest', describeTree(dir));
  }
  expect(namesIn(repo, 'markers/').length).toBeLessThanOrEqual(2);
});

test('every key outlasts its slot, with no right to delete, and a removed one stays removed', async () => {
  const options = await encrypted();
  const { repo } = options;
  const [kept, removed] = [await keyFileOf(), await keyFileOf()];
  await keyAdd({ ...options, newKeyFile: kept, label: 'kept' });
  const { id } = await keyAdd({ ...options, newKeyFile: removed });
  const before = (await keyList(options)).keys;
  for (let round = 0; round < 2; round++) {
    repo.delete = () => Promise.reject(new Error('denied'));
    const older = await pushFull(options);
    delete repo.delete;
    await repo.delete(older);
    expect((await keyList(options)).keys).toEqual(before);
  }
  await pushFull(options);
  await keyRemove({ ...options, id });
  expect(namesIn(repo, 'keys/').filter((name) => name.includes(id))).toEqual([]);
  await repo.delete(await pushFull(options));
  expect(await codeOf(list({ repo, keyFile: kept }))).toBe('ok');
  expect(await codeOf(list({ repo, keyFile: removed }))).toBe('KEY_WRONG');
});

test.for(['spare', 'confirmation'])(
  'a key that is removed just before its %s is stored does not come back',
  async (what) => {
    const options = await encrypted();
    const { repo } = options;
    const removed = await keyFileOf();
    const { id } = await keyAdd({ ...options, newKeyFile: removed });
    const put = repo.put.bind(repo);
    repo.put = async (name, ...rest) => {
      if (name.includes(`${id}.spare-`) && name.endsWith('.confirmed') === (what === 'confirmation')) {
        await keyRemove({ ...options, id });
        repo.delete = () => Promise.reject(new Error('denied'));
      }
      return put(name, ...rest);
    };
    await pushFull(options);
    expect(await codeOf(list({ repo, keyFile: removed }))).toBe('KEY_WRONG');
    expect((await keyList(options)).keys).toHaveLength(1);
  },
);
