import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { list, push } from '../../../../../src/index.js';
import { type Cluster, SAMPLED_VERSIONS } from '../../../../support/cluster.js';
import { createNumbers, expectSoundBank, openBank, restoreAndStart, underLoad, valueIn } from '../../scenario.js';
import {
  archivedFiles,
  archiveSegment,
  expectRestorable,
  finishSegment,
  newRepository,
  ownedDir,
  setArchiveCommand,
  startArchiving,
  walPush,
} from './archive-push-scenario.js';

const NOT_CONFIRMED = 'WAL ARCHIVING TO THIS REPOSITORY IS NOT CONFIRMED';

/** A role that can take a backup, but neither a slot nor a new segment. */
async function createOperator(cluster: Cluster) {
  const functions =
    cluster.version >= 15 ? 'pg_backup_start, pg_backup_stop' : 'pg_start_backup, pg_stop_backup(boolean, boolean)';
  await cluster.sql(`CREATE ROLE operator LOGIN IN ROLE pg_read_all_settings;
    GRANT EXECUTE ON FUNCTION ${functions} TO operator`);
  return 'user=operator';
}

describe.each(SAMPLED_VERSIONS)('a primary of PostgreSQL %i', (version) => {
  test('that archives here is backed up under load without a slot, and restores from the archive', async () => {
    const repo = await newRepository();
    const cluster = await startArchiving(walPush(repo), { version, settings: { max_replication_slots: 0 } });
    await openBank(cluster);
    const dbname = await createOperator(cluster);
    await cluster.sql('GRANT EXECUTE ON FUNCTION pg_switch_wal TO operator');

    const { result } = await underLoad(cluster, () => push({ dir: cluster.dir, repos: [repo], dbname }));

    expect(result).toMatchObject({ wal: 'archive', warnings: [] });
    await cluster.stop('immediate');
    await expectSoundBank(await restoreAndStart(cluster, repo, { toBackupEnd: true }));
  });

  test('that archives with another tool carries its WAL, with no warning and no extra switch', async () => {
    const [repo, other] = [await newRepository(), await ownedDir()];
    const cluster = await startArchiving(`cp %p ${other}/%f`, { version, settings: { log_statement: 'all' } });
    await createNumbers(cluster, 'numbers');
    await archiveSegment(cluster);

    const result = await push({ dir: cluster.dir, repos: [repo] });

    expect(result).toMatchObject({ wal: 'carried', warnings: [], postgres: { archivedUntilLsn: null } });
    expect(cluster.log()).toContain('pg_stat_archiver');
    expect(cluster.log()).not.toContain('SELECT pg_switch_wal()');
    expect(archivedFiles(repo).size).toBe(0);
    await expectRestorable(cluster, repo);
  });

  test('whose wal-push fails is backed up all the same, with a warning', async () => {
    const repo = await newRepository();
    const cluster = await startArchiving(walPush(join(await ownedDir(), 'unmounted')), { version });
    await createNumbers(cluster, 'numbers');

    const { wal, warnings } = await push({ dir: cluster.dir, repos: [repo] });

    expect(wal).toBe('carried');
    expect(warnings).toEqual([expect.stringMatching(`^${NOT_CONFIRMED}: archive_command fails on [0-9A-F]{24} `)]);
    await expectRestorable(cluster, repo);
  });
});

test('a wal-push to another source of the same repository is not taken for this one', async () => {
  const repo = await newRepository();
  const cluster = await startArchiving(walPush(repo, '--source other'));

  const elsewhere = await push({ dir: cluster.dir, repos: [repo] });
  expect(elsewhere).toMatchObject({ wal: 'carried', warnings: [expect.stringContaining('did not arrive here')] });
  expect(await push({ dir: cluster.dir, repos: [repo], source: 'other' })).toMatchObject({ wal: 'archive' });
});

test("a clone's segment of the same name is no proof", async () => {
  const repo = await newRepository();
  const [original, clone] = [await startArchiving(walPush(repo)), await startArchiving('true')];
  expect(await archiveSegment(clone)).toBe(await archiveSegment(original));

  expect(await push({ dir: clone.dir, repos: [repo] })).toMatchObject({ wal: 'carried', warnings: [] });
});

test('a file that was archived here before the command changed is no proof', async () => {
  const repo = await newRepository();
  const cluster = await startArchiving(walPush(repo));
  await archiveSegment(cluster);
  await setArchiveCommand(cluster, 'true');

  expect((await push({ dir: cluster.dir, repos: [repo] })).wal).toBe('carried');
});

test('a script around wal-push is recognised by what it stores', async () => {
  const repo = await newRepository();
  const script = join(await ownedDir(), 'archive');
  writeFileSync(script, `${walPush(repo).replace('%p', '"$1"')}\n`);
  const cluster = await startArchiving(`sh ${script} %p`);
  await archiveSegment(cluster);

  expect(await push({ dir: cluster.dir, repos: [repo] })).toMatchObject({ wal: 'archive', warnings: [] });
});

test('the push that makes the repository finds that archiving then works', async () => {
  const repo = await ownedDir();
  const cluster = await startArchiving(walPush(repo));
  await finishSegment(cluster);
  await expect
    .poll(() => valueIn(cluster, 'SELECT failed_count > 0 FROM pg_stat_archiver'), { timeout: 30_000 })
    .toBe(true);

  expect(await push({ dir: cluster.dir, repos: [repo] })).toMatchObject({ wal: 'archive', warnings: [] });
});

test('a role that cannot switch needs REPLICATION until the server has archived something', async () => {
  const repo = await newRepository();
  const cluster = await startArchiving(walPush(repo));
  const options = { dir: cluster.dir, repos: [repo], dbname: await createOperator(cluster) };
  const warnings: string[] = [];

  await expect(push({ ...options, onWarning: (warning) => warnings.push(warning) })).rejects.toMatchObject({
    code: 'POSTGRES_PRIVILEGE',
    hint: expect.stringContaining('REPLICATION'),
  });
  expect(warnings).toEqual([expect.stringContaining('GRANT EXECUTE ON FUNCTION pg_switch_wal()')]);

  await archiveSegment(cluster);
  expect(await push(options)).toMatchObject({ wal: 'archive', warnings: [] });
});

describe('an archiver that has just worked', () => {
  /** From now on the server runs `trouble` in place of wal-push, with no change to its settings. */
  async function startWithTrouble(trouble: string) {
    const [repo, flag] = [await newRepository(), join(await ownedDir(), 'flag')];
    const cluster = await startArchiving(`if test -e ${flag}; then ${trouble}; else ${walPush(repo)}; fi`);
    await createNumbers(cluster, 'numbers');
    await archiveSegment(cluster);
    writeFileSync(flag, '');
    await cluster.sql('SELECT pg_current_xact_id()');
    return { repo, cluster };
  }

  test.each([
    ['fails', 'false', [expect.stringContaining('BEGAN TO FAIL DURING THE BACKUP: archive_command fails on')]],
    ['claims success for nothing', 'true', []],
  ])('and then %s has its work done by push', async (_, trouble, warnings) => {
    const { repo, cluster } = await startWithTrouble(trouble);

    expect(await push({ dir: cluster.dir, repos: [repo] })).toMatchObject({ wal: 'archive', warnings });

    await cluster.stop('immediate');
    await expectRestorable(cluster, repo);
  });

  test('and then loses segments for good fails the backup, which is not committed', async () => {
    const { repo, cluster } = await startWithTrouble('rm %p');

    await expect(push({ dir: cluster.dir, repos: [repo] })).rejects.toMatchObject({ code: 'WAL_MISSING' });
    expect((await list({ repo })).backups).toEqual([]);
  });
});

test('a backup carries the segments whose names another cluster has taken in the archive', async () => {
  const repo = await newRepository();
  const [cluster, clone] = [await startArchiving(walPush(repo)), await startArchiving('true')];
  await archiveSegment(cluster);
  await archiveSegment(clone);
  await setArchiveCommand(clone, walPush(repo));
  for (let i = 0; i < 2; i++) await archiveSegment(clone);

  const { wal, warnings } = await push({ dir: cluster.dir, repos: [repo] });

  expect(wal).toBe('carried');
  // A second warning follows once the archiver, too, has run into the conflict.
  expect(warnings[0]).toMatch(/^could not add [0-9A-F]{24} to the WAL archive: .* with other content/);
});
