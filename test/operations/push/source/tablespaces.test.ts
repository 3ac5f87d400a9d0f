import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { push, restore } from '../../../../src/index.js';
import { runCli } from '../../../support/cli.js';
import { type Cluster, SAMPLED_VERSIONS, startCluster, startClusterAt } from '../../../support/cluster.js';
import { catchUp, createNumbers, expectNumbers, newPath, restoreAndStart } from '../scenario.js';
import { copySource, open } from './copy-source.js';

async function addTablespace(cluster: Cluster, name = 'space') {
  const location = await cluster.ownedDir();
  await cluster.sql(`CREATE TABLESPACE ${name} LOCATION '${location}'`);
  return location;
}

/** Hides what is in `location`, and returns the way back. */
function unmount(location: string) {
  fs.renameSync(location, `${location}.volume`);
  fs.mkdirSync(location);
  return () => fs.renameSync(`${location}.volume`, location);
}

async function backUpWithTablespace() {
  const source = await startCluster();
  const [location, repo] = [await addTablespace(source), await newPath()];
  await createNumbers(source, 'numbers', { tablespace: 'space' });
  await push({ dir: source.dir, repos: [repo] });
  return { source, location, repo };
}

describe.each(SAMPLED_VERSIONS)('PostgreSQL %i', (version) => {
  test('a tablespace created during the backup is moved by the restore, and by a server put only in its own place, when that is empty', async () => {
    const source = await startCluster({ version });
    const [location, repo] = [await source.ownedDir(), await newPath()];
    const create = [
      `CREATE TABLESPACE late LOCATION '${location}'`,
      'CREATE TABLE numbers TABLESPACE late AS SELECT generate_series(1, 10000) n',
    ];
    const psql = fs
      .readFileSync(join(source.dir, 'postmaster.opts'), 'utf8')
      .split(' ')[0]
      .replace(/postgres$/, 'psql');
    const { warnings } = await push({
      dir: source.dir,
      repos: [repo],
      // Synchronous, so that the backup stands still meanwhile.
      onProgress: ({ phase }) => {
        if (phase === 'copying') for (const sql of create.splice(0)) execFileSync(psql, [source.conninfo, '-c', sql]);
      },
    });
    expect(warnings).toEqual([]);

    const [dir, hint] = [await newPath(), expect.stringContaining('can put it nowhere else')];
    const tablespaceMap = { [location]: await newPath() };
    await expect(restore({ dir, repo, tablespaceMap, noRecover: true })).rejects.toMatchObject({ code: 'USAGE', hint });
    await expect(restore({ dir, repo, noRecover: true })).rejects.toMatchObject({ code: 'TARGET_NOT_EMPTY', hint });
    expect(fs.existsSync(dir)).toBe(false);
    await restore({ dir, repo, tablespaceMap });
    await expectNumbers(await startClusterAt(dir), 'numbers');

    await source.stop();
    fs.rmSync(location, { recursive: true });
    await expectNumbers(await restoreAndStart(source, repo), 'numbers');
  });

  test('on a standby a tablespace is new until a checkpoint after it has been replayed', async () => {
    const primary = await startCluster({ version });
    await addTablespace(primary, 'old');
    const standby = await primary.standby();
    const location = await addTablespace(primary);
    await catchUp(standby, primary);
    expect((await copySource(standby.dir)).info.newTablespaces).toMatchObject([{ location }]);

    await primary.sql('CHECKPOINT');
    await catchUp(standby, primary);
    expect((await copySource(standby.dir)).info.newTablespaces).toEqual([]);
  });
});

test('a tablespace created after the tree was copied is recorded as new', async () => {
  const source = await startCluster();
  const { info } = await copySource(source.dir, { meanwhile: () => addTablespace(source) });
  expect(info).toMatchObject({ tablespaces: [], newTablespaces: [{}] });
});

test('a tablespace that is not mounted fails the backup of a running or stopped cluster before it starts', async () => {
  const source = await startCluster();
  const mount = unmount(await addTablespace(source));
  const refusal = { code: 'PATH_NOT_FOUND', hint: expect.stringContaining('mount its volume') };
  await expect(open(source.dir)).rejects.toMatchObject(refusal);
  await source.stop();
  await expect(open(source.dir)).rejects.toMatchObject(refusal);
  mount();
  await open(source.dir);
});

test('a tablespace that goes missing during the backup fails it, unless it was dropped', async () => {
  const source = await startCluster();
  const location = await addTablespace(source);
  let mount: () => void;
  const meanwhile = async () => (mount = unmount(location));
  await expect(copySource(source.dir, { meanwhile })).rejects.toMatchObject({ code: 'PATH_NOT_FOUND' });
  mount();
  const { warnings } = await copySource(source.dir, { meanwhile: () => source.sql('DROP TABLESPACE space') });
  expect(warnings).toEqual([]);
});

test('of two restores that want one directory for a tablespace, only one gets it', async () => {
  const { location, repo } = await backUpWithTablespace();
  const [shared, ...dirs] = [await newPath(), await newPath(), await newPath()];

  const outcomes = await Promise.allSettled(
    dirs.map((dir) => restore({ dir, repo, tablespaceMap: { [location]: shared } })),
  );

  const loser = outcomes.findIndex(({ status }) => status === 'rejected');
  expect(outcomes[loser]).toMatchObject({ reason: { code: 'TARGET_NOT_EMPTY' } });
  expect(outcomes[1 - loser].status).toBe('fulfilled');
  expect(fs.existsSync(dirs[loser]) ? fs.readdirSync(dirs[loser]) : []).toEqual([]);
  expect(fs.readdirSync(shared)).toEqual([expect.stringMatching(/^PG_/)]);
});

test('a place for a tablespace that cannot be written to is refused before anything is', async () => {
  const source = await startCluster();
  const location = await addTablespace(source);
  const [repo, dir, locked] = [await source.ownedDir(), await source.ownedDir(), await source.ownedDir()];
  const user = { uid: source.owner.uid };
  await runCli(['push', source.dir, '--repo', repo, '--dbname', source.conninfo], user);
  fs.chmodSync(locked, 0o500);

  const { stderr } = await runCli(
    ['restore', dir, '--repo', repo, '--tablespace-map', `${location}=${locked}/a/b`],
    user,
  );

  expect(stderr).toContain('permission denied');
  expect(fs.readdirSync(dir)).toEqual([]);
});

test('a repository behind a link in the data directory is refused, even before it exists', async () => {
  const source = await startCluster();
  const [volume, future] = [await source.ownedDir(), await newPath()];
  fs.symlinkSync(volume, join(source.dir, 'backups'));
  fs.symlinkSync(future, join(source.dir, 'future'));
  for (const repo of [join(volume, 'repo'), future]) {
    await expect(push({ dir: source.dir, repos: [repo] })).rejects.toMatchObject({ code: 'REPOSITORY_UNSUITABLE' });
    expect(fs.existsSync(repo)).toBe(false);
  }
});
