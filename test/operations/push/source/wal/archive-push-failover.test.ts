import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { push, restore } from '../../../../../src/index.js';
import { NEWEST_VERSIONS, startClusterAt } from '../../../../support/cluster.js';
import { treeOf } from '../../../../support/trees.js';
import { catchUp, createNumbers, expectNumbers, newPath, restoreAndStart, valueIn, waitUntil } from '../../scenario.js';
import {
  archivedFiles,
  archiveSegment,
  expectRestorable,
  finishSegment,
  newRepository,
  setArchiveCommand,
  startArchiving,
  walPush,
} from './archive-push-scenario.js';

const settings = { wal_keep_size: '32MB' };

describe.each(NEWEST_VERSIONS)('PostgreSQL %i', (version) => {
  test("a standby's backup uses the archived segments and carries the one that an idle primary keeps", async () => {
    const repo = await newRepository();
    const primary = await startArchiving(walPush(repo), { version, settings });
    await primary.sql('CREATE TABLE t (n int); INSERT INTO t VALUES (1)');
    const standby = await primary.standby({ settings: { shared_buffers: '128kB' } });
    await archiveSegment(primary);
    await archiveSegment(primary);
    await createNumbers(primary, 'numbers');
    await catchUp(standby, primary);
    // A standby's backup ends at the last page that it has written out; a scan through so few buffers writes them all.
    await standby.sql('SELECT count(*) FROM pg_proc p, LATERAL (SELECT p::text) t; SELECT count(*) FROM pg_attribute');

    const { wal, warnings } = await push({ dir: standby.dir, repos: [repo] });

    expect({ wal, warnings }).toEqual({ wal: 'both', warnings: [] });
    await primary.stop('immediate');
    const restored = await restoreAndStart(standby, repo, { toBackupEnd: true });
    expect(await valueIn(restored, 'SELECT count(*) FROM t')).toBe('1');
  });

  test("a standby's backup restores to its end when no WAL follows its checkpoint", async () => {
    const repo = await newRepository();
    const primary = await startArchiving(walPush(repo), { version, settings });
    const standby = await primary.standby();
    await archiveSegment(primary);
    await createNumbers(primary, 'numbers');
    await primary.sql('CHECKPOINT');
    await catchUp(standby, primary);
    await primary.stop('immediate');

    await push({ dir: standby.dir, repos: [repo] });

    await expectRestorable(standby, repo);
  });

  test('after a failover, push fills the gap that the old primary left, and no more', async () => {
    const repo = await newRepository();
    const primary = await startArchiving(walPush(repo), { version, settings });
    const first = await push({ dir: primary.dir, repos: [repo] });
    const heir = await primary.standby();
    await archiveSegment(primary);
    await setArchiveCommand(primary, 'false');
    await createNumbers(primary, 'before');
    const unarchived = [await finishSegment(primary), await finishSegment(primary)];
    await primary.sql('CREATE TABLE at_fork ()');
    const fork = await valueIn(primary, 'pg_walfile_name(pg_current_wal_lsn())');
    await catchUp(heir, primary);
    await primary.stop('immediate');
    await heir.sql('SELECT pg_promote()');
    await createNumbers(heir, 'numbers');
    await archiveSegment(heir);
    // As if the heir had been promoted with another archive_command.
    for (const name of ['00000002.history', ...unarchived]) rmSync(archivedFiles(repo).get(name));

    const second = await push({ dir: heir.dir, repos: [repo] });

    expect(second).toMatchObject({ wal: 'archive', warnings: [], postgres: { timeline: 2 } });
    const names = [...archivedFiles(repo).keys()];
    expect(names).toEqual(expect.arrayContaining([...unarchived, '00000002.history']));
    expect(names.filter((name) => name.startsWith('00000001') && name >= fork)).toEqual([]);
    await expectRestorable(heir, repo);
    const fromFirst = await startClusterAt((await restore({ dir: await newPath(), repo, backup: first.id })).dir);
    await waitUntil(fromFirst, 'NOT pg_is_in_recovery()');
    for (const table of ['before', 'numbers']) await expectNumbers(fromFirst, table);
  });
});

test('a history file that cannot be added to the archive is a warning, and the backup carries its WAL', async () => {
  const repo = await newRepository();
  const heir = await (await startArchiving(walPush(repo), { settings })).standby();
  await heir.sql('SELECT pg_promote()');
  await archiveSegment(heir);
  writeFileSync(archivedFiles(repo).get('00000002.history'), 'damaged');

  expect(await push({ dir: heir.dir, repos: [repo] })).toMatchObject({
    wal: 'carried',
    warnings: [expect.stringContaining('could not add 00000002.history')],
  });
});

test('ifRole backs up the node with that role, and skips the others without touching the repository', async () => {
  const primary = await startArchiving('');
  const standby = await primary.standby();
  const repo = await newPath();
  const run = ({ dir }, ifRole) => push({ dir, repos: [repo], ifRole });

  expect(await run(primary, 'standby')).toEqual({ skipped: true, role: 'primary', warnings: [] });
  expect(await run(standby, 'primary')).toEqual({ skipped: true, role: 'standby', warnings: [] });
  expect(existsSync(repo)).toBe(false);
  expect(await run(primary, 'primary')).toMatchObject({ wal: 'carried', warnings: [], postgres: { role: 'primary' } });
  expect(await run(standby, 'standby')).toMatchObject({ wal: 'carried', postgres: { role: 'standby' } });

  for (const node of [standby, primary]) {
    await node.stop();
    for (const role of ['primary', 'standby']) expect(await run(node, role)).toMatchObject({ role: 'stopped' });
  }
  await expect(run(primary, 'leader')).rejects.toMatchObject({ code: 'USAGE' });
  await expect(run({ dir: await treeOf({ file: 'x' }) }, 'primary')).rejects.toMatchObject({ code: 'USAGE' });
});
