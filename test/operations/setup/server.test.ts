import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { readFile, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { shellWord } from '../../../src/common/text.js';
import { newPath } from '../../cli/scenario.js';
import { type Cluster, startClusterAt } from '../../support/cluster.js';
import { homeVariables } from '../../support/servers/environment.js';
import { successOf } from '../../support/servers/processes.js';
import { SERVER_OWNER } from '../../support/servers/scratch.js';
import { AWKWARD, contentOf, execWords, ownedDir, runSetup, stoppedCluster } from './scenario.js';

const ARCHIVING = { timeout: 30_000 };

/** As a unit or Patroni would run it: as the owner, in the root directory, and with no Node on the PATH. */
async function runAsOwner([program, ...args]: string[]) {
  const home = await ownedDir('home');
  const env = { PATH: '/usr/bin:/bin', HOME: home, DIRECT_BACKUP_PACE: 'off', ...homeVariables(home) };
  return successOf(spawn(program, args, { uid: SERVER_OWNER.uid, gid: SERVER_OWNER.gid, cwd: '/', env }));
}

function stepLines({ steps }, pattern: RegExp): string {
  return steps
    .flatMap(({ commands }) => commands)
    .filter((line) => pattern.test(line))
    .join(' && ');
}

function initRepository(result) {
  return runAsOwner(['sh', '-c', stepLines(result, / init /).replace(/^.*? \/usr\/bin\/env /, 'env ')]);
}

async function archiveSegment(server: Cluster): Promise<string> {
  const [{ name }] = await server.sql('SELECT pg_walfile_name(pg_switch_wal()) AS name');
  const archived = async () => (await server.sql('SELECT last_archived_wal AS name FROM pg_stat_archiver'))[0].name;
  await expect.poll(async () => (await archived()) >= name, ARCHIVING).toBe(true);
  return name;
}

test('with the settings installed the server archives, and the units back up, prune, verify and drill', async () => {
  const dir = await stoppedCluster(AWKWARD);
  const repo = join(await ownedDir(AWKWARD), 'repo');
  const result = await runSetup([dir, '--repo', repo, '--checkpoint', 'fast', '--output', await newPath(AWKWARD)]);
  await initRepository(result);
  const addSettings = stepLines(result, /^(install -m|grep)/);
  await successOf(spawn('sh', ['-c', `${addSettings} && ${addSettings}`]));
  expect((await readFile(join(dir, 'postgresql.conf'), 'utf8')).match(/direct-backup/g)).toHaveLength(1);

  const server = await startClusterAt(dir);
  await server.sql('CREATE TABLE t AS SELECT 1 AS n');
  await archiveSegment(server);

  const run = async (job: string, ...more: string[]) =>
    JSON.parse((await runAsOwner([...execWords(contentOf(result, `${job}.service`)), ...more, '--json'])).stdout);
  const pushed = await run('push');
  expect(pushed).toMatchObject({ wal: 'archive', repos: [{ url: repo, ok: true }] });
  expect(await run('prune')).toMatchObject({ kept: [{ id: pushed.id }], removed: [] });
  const [{ setting: pgBin }] = await server.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'");
  expect(await run('drill', '--pg-bin', pgBin)).toMatchObject({ ok: true, backup: pushed.id, recorded: true });
  expect(await run('verify')).toMatchObject({ ok: true, backups: [{ id: pushed.id }] });
});

test("Patroni's YAML archives, and makes a standby that catches up from the archive", async () => {
  const dir = await stoppedCluster(AWKWARD);
  const repo = join(await ownedDir(AWKWARD), 'repo');
  const result = await runSetup([dir, '--repo', repo, '--checkpoint', 'fast', '--patroni']);
  const { postgresql } = parse(contentOf(result, 'patroni.yml'), { version: '1.1' });
  expect(postgresql).toMatchObject({
    parameters: { archive_mode: 'on' },
    create_replica_methods: ['direct_backup', 'basebackup'],
    direct_backup: { no_params: true },
  });
  await initRepository(result);
  const primary = await startClusterAt(dir, { settings: postgresql.parameters });
  const push = execWords(contentOf(result, 'push.service'));
  await runAsOwner(push);
  await primary.sql('CREATE TABLE t AS SELECT 1 AS n');
  const segment = await archiveSegment(primary);
  await primary.stop();

  // As around pg_rewind, from outside the data directory.
  // By a plain name, since nothing escapes %p for the shell.
  const link = await newPath('data');
  await symlink(dir, link);
  const fetched = join(link, 'pg_wal', 'RECOVERYXLOG');
  const { restore_command } = postgresql.recovery_conf;
  const placeholders = { '%%': '%', '%f': segment, '%p': fetched };
  await runAsOwner(['sh', '-c', restore_command.replace(/%./g, (found) => placeholders[found])]);
  expect(existsSync(fetched)).toBe(true);

  await runAsOwner(['sh', '-c', `find ${shellWord(dir)} -mindepth 1 -delete && ${postgresql.direct_backup.command}`]);
  const standby = await startClusterAt(dir, { settings: { ...postgresql.parameters, restore_command } });
  const rows = () => standby.sql('SELECT n, pg_is_in_recovery() AS standby FROM t').catch(() => []);
  await expect.poll(rows, ARCHIVING).toEqual([{ n: 1, standby: true }]);
  expect((await runAsOwner(push)).stdout).toMatch(/^Skipped/);
  expect(await standby.sql('SHOW max_logical_replication_workers')).toEqual([{ max_logical_replication_workers: '4' }]);
});
