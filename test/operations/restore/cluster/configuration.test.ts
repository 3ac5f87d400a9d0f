import { appendFile, chmod, readdir, readFile, rename, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push } from '../../../../src/index.js';
import { tmpfsDir } from '../../../io/files.js';
import { writeFiles } from '../../../postgres/config-files.js';
import {
  type Cluster,
  POSTGRES_VERSIONS,
  SAMPLED_VERSIONS,
  startCluster,
  startClusterAt,
} from '../../../support/cluster.js';
import {
  createNumbers,
  expectNumbers,
  newPath,
  restoreAndStart,
  restoreVerified,
  valueIn,
  waitUntil,
} from '../../push/scenario.js';

/** A running cluster laid out and started as Debian's pg_createcluster and pg_ctlcluster do. */
async function startDebianCluster(version: number) {
  const plain = await startCluster({ version });
  await plain.stop();
  const [etc, run] = [await plain.ownedDir(), await plain.ownedDir()];
  for (const name of ['postgresql.conf', 'pg_ident.conf']) await rename(join(plain.dir, name), join(etc, name));
  await rm(join(plain.dir, 'pg_hba.conf'));
  await appendFile(
    join(etc, 'postgresql.conf'),
    `data_directory = '${plain.dir}'
    hba_file = '${etc}/pg_hba.conf'
    ident_file = '${etc}/pg_ident.conf'
    external_pid_file = '${run}/main.pid'
    ${version < 15 ? `stats_temp_directory = '${await plain.ownedDir()}'` : ''}
    include_dir = 'conf.d'\n`,
  );
  await writeFiles(etc, {
    'conf.d/tuning.conf': "work_mem = '7MB'\n",
    'pg_hba.conf': 'local all,replication @admins trust\n',
    admins: 'postgres\nalice\n',
  });
  const source = await startClusterAt(plain.dir, { settings: { config_file: join(etc, 'postgresql.conf') } });
  await createNumbers(source, 'numbers');
  return { source, etc, pidFile: join(run, 'main.pid') };
}

async function expectSelfContained(cluster: Cluster) {
  await expectNumbers(cluster, 'numbers');
  expect(await valueIn(cluster, "current_setting('work_mem')")).toBe('7MB');
  expect(await valueIn(cluster, 'SELECT user_name::text FROM pg_hba_file_rules')).toBe('{postgres,alice}');
  const outside = await cluster.sql(
    `SELECT name FROM pg_settings WHERE name <> 'unix_socket_directories'
      AND (setting LIKE '/%' AND NOT starts_with(setting, $1) AND source <> 'default' OR NOT starts_with(sourcefile, $1))`,
    [cluster.dir],
  );
  expect(outside).toEqual([]);
}

test.each(SAMPLED_VERSIONS)(
  "Debian's layout of PostgreSQL %i restores to a directory that stands alone, and so does its own backup",
  async (version) => {
    const { source, pidFile } = await startDebianCluster(version);
    const pid = await readFile(pidFile, 'utf8');
    const [repo, secondRepo] = [await newPath(), await newPath()];
    await push({ dir: source.dir, repos: [repo] });

    const restored = await restoreAndStart(source, repo);
    await expectSelfContained(restored);
    expect(await readFile(pidFile, 'utf8')).toBe(pid);

    await push({ dir: restored.dir, repos: [secondRepo] });
    await expectSelfContained(await restoreAndStart(restored, secondRepo));
  },
);

test("a stopped cluster in Debian's layout is backed up with its configuration", async () => {
  const { source } = await startDebianCluster(Math.max(...POSTGRES_VERSIONS));
  await source.stop();
  const repo = await newPath();
  await push({ dir: source.dir, repos: [repo] });

  await expectSelfContained(await restoreAndStart(source, repo));
});

test("a restored cluster stays out of the original's archive unless asked", async () => {
  const source = await startCluster({ settings: { archive_mode: 'on', archive_command: 'touch archived-%f' } });
  const repo = await newPath();
  await push({ dir: source.dir, repos: [repo] });

  const { dir, warnings } = await restoreVerified(source, repo);
  const restored = await startClusterAt(dir);
  await waitUntil(restored, 'NOT pg_is_in_recovery()');
  await restored.sql('SELECT pg_switch_wal()');

  expect(warnings).toContainEqual(expect.stringContaining('WAL ARCHIVING IS OFF'));
  expect(await valueIn(restored, "current_setting('archive_mode')")).toBe('off');
  expect((await readdir(join(dir, 'pg_wal/archive_status'))).filter((name) => name.endsWith('.ready'))).toEqual([]);
  const kept = await restoreAndStart(source, repo, { keepArchiving: true });
  expect(await valueIn(kept, "current_setting('archive_mode')")).toBe('on');
});

test('a linked postgresql.conf is restored as a file, and the one it led to is left alone', async () => {
  const source = await startCluster({ settings: { work_mem: '7MB' } });
  const [link, target] = [join(source.dir, 'postgresql.conf'), join(await source.ownedDir(), 'shared.conf')];
  await rename(link, target);
  await symlink(target, link);
  const repo = await newPath();
  await push({ dir: source.dir, repos: [repo] });
  await appendFile(target, "work_mem = '9MB'\n");

  const restored = await restoreAndStart(source, repo);

  expect(await valueIn(restored, "current_setting('work_mem')")).toBe('7MB');
  expect(await readFile(target, 'utf8')).toContain("work_mem = '9MB'");
});

test('a file that an earlier restore saved, and that was since deleted, does not come back into force', async () => {
  const { source, etc } = await startDebianCluster(Math.max(...POSTGRES_VERSIONS));
  await writeFiles(join(source.dir, 'direct-backup.config', etc), { 'conf.d/withdrawn.conf': "work_mem = '9MB'\n" });
  const repo = await newPath();
  await push({ dir: source.dir, repos: [repo] });

  await expectSelfContained(await restoreAndStart(source, repo));
});

test('settings and keys on tmpfs are saved, and leave the backup a direct one', async () => {
  const source = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  const [secrets, repo] = [await tmpfsDir(), await newPath()];
  await chmod(secrets, 0o755);
  await writeFiles(secrets, { 'extra.conf': "work_mem = '7MB'\n", 'server.key': 'a key\n' });
  await appendFile(join(source.dir, 'postgresql.conf'), `include '${secrets}/extra.conf'\n`);
  await symlink(join(secrets, 'server.key'), join(source.dir, 'server.key'));

  for (const io of ['auto', 'direct'] as const) {
    const result = await push({ dir: source.dir, repo, io, full: true });
    expect(result.io.mode).toBe('direct');
    expect(result.warnings.join()).not.toContain('direct I/O');
  }
  const restored = await restoreAndStart(source, repo);
  expect(await valueIn(restored, "current_setting('work_mem')")).toBe('7MB');
  expect(await readFile(join(restored.dir, 'server.key'), 'utf8')).toBe('a key\n');
});
