import { spawn } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push, restore, verify } from '../../../src/index.js';
import { waitingIn } from '../../server/story.js';
import { CLIENT_VERSIONS, type Cluster, SAMPLED_VERSIONS, startClusterAt } from '../../support/cluster.js';
import { outcomeOf } from '../../support/servers/processes.js';
import { catchUp, createNumbers, expectNumbers, newPath, valueIn, waitUntil } from '../push/scenario.js';
import {
  archivedFiles,
  archiveSegment,
  finishSegment,
  newRepository,
  ownedDir,
  setArchiveCommand,
  startArchiving,
  walPush,
} from '../push/source/wal/archive-push-scenario.js';
import { walFetch } from './scenario.js';

const REWIND_VERSIONS = [...new Set([CLIENT_VERSIONS[0], CLIENT_VERSIONS.at(-1)])];

/** A primary that has died with two segments unarchived, and its standby. */
async function afterCrash(repo: string, version: number | undefined, settings: Record<string, string>) {
  const primary = await startArchiving(walPush(repo), { version });
  await push({ dir: primary.dir, repos: [repo] });
  const heir = await primary.standby({ settings });
  await archiveSegment(primary);
  await setArchiveCommand(primary, 'false');
  await createNumbers(primary, 'before');
  const unarchived = [await finishSegment(primary), await finishSegment(primary)];
  await primary.sql('CREATE TABLE at_fork ()');
  await catchUp(heir, primary);
  await primary.stop('immediate');
  return { heir, unarchived };
}

async function expectWholeArchive(heir: Cluster, repo: string) {
  await createNumbers(heir, 'after');
  await archiveSegment(heir);
  expect(await waitingIn(heir)).toEqual([]);
  expect(await verify({ repo })).toMatchObject({ problems: [] });
  const restored = await startClusterAt((await restore({ dir: await newPath(), repo })).dir);
  for (const table of ['before', 'after']) await expectNumbers(restored, table);
}

test.each(SAMPLED_VERSIONS)('in PostgreSQL %i, unarchived WAL outlasts a promotion in an outage', async (version) => {
  const repo = await newRepository();
  const { heir, unarchived } = await afterCrash(repo, version, { restore_command: walFetch(repo) });
  // With an archiver that does nothing, only the promotion itself can have held them.
  await setArchiveCommand(heir, 'false wal-push');
  renameSync(repo, `${repo}.away`);

  await heir.sql('SELECT pg_promote()');
  await heir.sql('CHECKPOINT');
  await setArchiveCommand(heir, walPush(repo));
  await finishSegment(heir);
  await heir.sql('CHECKPOINT');
  for (const name of unarchived) expect(existsSync(join(heir.dir, 'pg_wal', name))).toBe(true);
  renameSync(`${repo}.away`, repo);

  await expectWholeArchive(heir, repo);
});

test.each(REWIND_VERSIONS)("pg_rewind %i uses restore's command, from anywhere and with no shell", async (version) => {
  const repo = await newRepository();
  const first = await startArchiving(walPush(repo), { version, settings: { wal_log_hints: 'on' } });
  await push({ dir: first.dir, repos: [repo] });
  await archiveSegment(first);
  await first.stop();
  const { dir } = await restore({ dir: await ownedDir(), repo, standby: true, keepArchiving: true });
  const old = await startClusterAt(dir);
  await old.sql('SELECT pg_promote()');
  const command: string = await valueIn(old, "current_setting('restore_command')");
  await push({ dir, repos: [repo] });
  const heir = await old.standby({ settings: { wal_keep_size: '64MB' } });
  await createNumbers(old, 'shared');
  await catchUp(heir, old);
  await heir.sql('SELECT pg_promote()');
  await createNumbers(heir, 'numbers');
  await heir.sql('CHECKPOINT');
  await archiveSegment(heir);
  await createNumbers(old, 'lost');
  const name = await archiveSegment(old);
  const path = join(dir, 'pg_wal', name);
  const content = readFileSync(path);
  await archiveSegment(old);
  await old.stop();
  rmSync(path, { force: true });

  const [program, ...args] = command.replace('%f', name).replace('"%p"', path).split(' ');
  const direct = spawn(program, args, { cwd: heir.dir, uid: old.owner.uid, gid: old.owner.gid });
  expect(await outcomeOf(direct)).toMatchObject({ status: 0, stderr: '' });
  expect(readFileSync(path).equals(content)).toBe(true);
  rmSync(path);
  await heir.run('pg_rewind', ['-D', dir, '--restore-target-wal', '--no-sync', `--source-server=${heir.conninfo}`]);

  // Both took commits after the fork. Only the rewound node's backup shows which were given up.
  await expect(restore({ dir: await newPath(), repo, dryRun: true })).rejects.toMatchObject({
    code: 'TIMELINE_AMBIGUOUS',
  });
  await writeFile(join(dir, 'standby.signal'), '');
  const rewound = await startClusterAt(dir, { settings: { primary_conninfo: heir.conninfo } });
  await catchUp(rewound, heir);
  await push({ dir, repos: [repo] });
  await createNumbers(heir, 'later');
  await archiveSegment(heir);
  const restored = await startClusterAt((await restore({ dir: await newPath(), repo })).dir);
  for (const table of ['numbers', 'later']) await expectNumbers(restored, table);
  expect(await valueIn(restored, "to_regclass('lost')")).toBeNull();
});

test('a standby without a restore_command fills the gap too, and offers another tool nothing twice', async () => {
  const [repo, other] = [await newRepository(), await ownedDir()];
  const archive_command = `${walPush(repo)} && cp %p ${other}`;
  const { heir, unarchived } = await afterCrash(repo, undefined, { archive_command, wal_keep_size: '32MB' });

  await heir.sql('SELECT pg_promote()');
  await waitUntil(heir, 'SELECT archived_count > 0 FROM pg_stat_archiver');

  expect([...archivedFiles(repo).keys()]).toEqual(expect.arrayContaining(unarchived));
  await expectWholeArchive(heir, repo);
  expect(readdirSync(other).filter((name) => /^00000001\w{16}$/.test(name))).toEqual([]);
});
