import { existsSync, renameSync } from 'node:fs';
import { mkdir, open, readdir, readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test, vi } from 'vitest';
import { copy, prune, push, verify } from '../../../src/index.js';
import { runJob } from '../../../src/job/job.js';
import { drill } from '../../../src/operations/drill/drill.js';
import { openRepository } from '../../../src/repository/open.js';
import { drillRecords } from '../../../src/repository/records/results.js';
import { LAUNCHER_PATH, runCli, spawnCli } from '../../support/cli.js';
import { type Cluster, POSTGRES_VERSIONS, startCluster } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';

const PATIENCE = { timeout: 60_000 };
const HAS_AMCHECK = Math.max(...POSTGRES_VERSIONS) >= 14;
const QUICK = { pace: 'off', checkpoint: 'fast' } as const;

let source: Cluster;
let publisher: Cluster;
let repo: string;
let tablespace: string;
let outside: string;
let pgBin: string;
let pushed: { id: string; source: string };

beforeAll(async () => {
  [source, publisher] = await Promise.all([
    startCluster({ templates: true, settings: { archive_mode: 'on', autovacuum: 'off', max_connections: '150' } }),
    startCluster({ templates: true, settings: { wal_level: 'logical' } }),
  ]);
  [repo, tablespace, outside] = await Promise.all([source.ownedDir(), source.ownedDir(), source.ownedDir()]);
  [{ setting: pgBin }] = await source.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'");
  await publisher.sql('CREATE TABLE fed (n int); CREATE PUBLICATION feed FOR TABLE fed');
  await publisher.sql("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
  const asOwner = { uid: source.owner.uid };
  expect(await runCli(['init', '--repo', repo], asOwner)).toMatchObject({ status: 0 });
  const literal = (text: string) => `$q$${text}$q$`;
  for (const statement of [
    `ALTER SYSTEM SET archive_command = 'DIRECT_BACKUP_NODE=${process.execPath} ${LAUNCHER_PATH} wal-push --repo ${repo} %p'`,
    `ALTER SYSTEM SET recovery_end_command = 'touch ${outside}/ended'`,
    'SELECT pg_reload_conf()',
    // From its next start, so the source itself never consumes the slot.
    `ALTER SYSTEM SET external_pid_file = '${outside}/pid'`,
    `CREATE TABLESPACE spare LOCATION '${tablespace}'`,
    'CREATE TABLE t (n int PRIMARY KEY) TABLESPACE spare; CREATE TABLE fed (n int)',
    `CREATE SUBSCRIPTION feed CONNECTION ${literal(publisher.conninfo)} PUBLICATION feed
       WITH (create_slot = false, copy_data = false, enabled = false)`,
  ])
    await source.sql(statement);
  const args = ['push', source.dir, '--repo', repo, '--dbname', source.conninfo, '--checkpoint', 'fast'];
  pushed = JSON.parse((await runCli([...args, '--pace', 'off', '--json'], asOwner)).stdout);
  // Enabled in the WAL that the drill replays, and without waking the source's own launcher.
  await source.sql('INSERT INTO t SELECT generate_series(1, 1000); UPDATE pg_subscription SET subenabled = true');
  await archiveSegment();
  await source.sql('ALTER SUBSCRIPTION feed DISABLE');
  await source.sql('CHECKPOINT');
}, 120_000);

async function archiveSegment() {
  const [{ name }] = await source.sql('SELECT pg_walfile_name(pg_switch_wal()) AS name');
  const archived = async () => (await source.sql('SELECT last_archived_wal AS name FROM pg_stat_archiver'))[0].name;
  await vi.waitUntil(async () => (await archived()) >= name, PATIENCE);
  return name;
}

async function filesIn(dir: string) {
  const names = (await readdir(dir, { recursive: true })).sort();
  return Promise.all(names.map(async (name) => [name, (await stat(join(dir, name))).ctimeMs]));
}

function recorded(where: string, sourceId: string, key = {}) {
  return runJob({}, async (job) => {
    const { repository } = await openRepository(job, where, key);
    await repository.mustExist();
    return drillRecords.latest(repository, sourceId);
  });
}

function drillArgs(scratch: string, ...more: string[]) {
  return ['drill', '--repo', repo, '--scratch', scratch, '--pg-bin', pgBin, '--pace', 'off', ...more];
}

async function serverIn(scratch: string): Promise<number> {
  const [root = ''] = await readdir(scratch);
  const text = await readFile(join(scratch, root, 'data/postmaster.pid'), 'utf8').catch(() => '');
  return /\nready/.test(text) && existsSync(join(scratch, root, 'data/asleep')) ? Number.parseInt(text, 10) : 0;
}

async function isRunning(pid: number) {
  return /\) [^Z]/.test(await readFile(`/proc/${pid}/stat`, 'utf8').catch(() => ''));
}

async function stalledDrill(scratch: string) {
  const stall = "COPY (SELECT 1) TO PROGRAM 'cat > asleep'; SELECT pg_sleep(600)";
  const child = spawnCli(drillArgs(scratch, '--query', stall));
  await expect.poll(() => serverIn(scratch), PATIENCE).toBeGreaterThan(0);
  return { child, pid: await serverIn(scratch) };
}

test('a drill passes beside its source, and touches neither tablespace, archive nor publisher', async () => {
  // Too long for a socket, and with what a shell or a configuration file could mistake.
  const scratch = join(await tempDir(), `it's 100%p ${'long'.repeat(20)}`);
  await mkdir(scratch);
  const slot = 'SELECT confirmed_flush_lsn, active FROM pg_replication_slots';
  await expect.poll(() => publisher.sql(slot), PATIENCE).toMatchObject([{ active: false }]);
  await publisher.sql('INSERT INTO fed VALUES (1)');
  const state = () => Promise.all([filesIn(tablespace), filesIn(join(repo, 'wal')), publisher.sql(slot)]);
  const before = await state();

  const query = [
    'SELECT count(*) FROM t',
    'INSERT INTO t VALUES (0); CHECKPOINT; SELECT pg_switch_wal() IS NOT NULL',
    'SELECT subenabled FROM pg_subscription',
    "SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type ~ 'logical|archiver'",
    "SELECT current_setting('listen_addresses') = '' AND current_setting('max_connections') = '150'",
  ];
  const result = await drill({ repo, scratch, pgBin, query, pace: 'off' });

  expect(result).toMatchObject({ problem: null, ok: true, backup: pushed.id, recorded: true });
  expect(result.amcheck).toBe(HAS_AMCHECK ? 'passed' : 'unsupported');
  expect(result.queries[0].value).toBe('1000');
  expect(Math.min(result.restoreSeconds, result.recoverySeconds)).toBeGreaterThan(0);
  expect(await state()).toEqual(before);
  expect([await readdir(scratch), await readdir(outside)]).toEqual([[], []]);
  expect(await recorded(repo, result.source)).toMatchObject({ ok: true, finishedAt: result.finishedAt });
});

test('a killed drill takes its server with it, and the next, whose queries fail, sweeps up and exits 3', async () => {
  const scratch = await tempDir();
  const { child, pid } = await stalledDrill(scratch);
  child.kill('SIGKILL');
  await expect.poll(() => isRunning(pid), PATIENCE).toBe(false);

  const queries = ['--query', 'SELECT count(*) = 1 FROM t', '--query', 'SELECT * FROM absent'];
  const { status, stdout } = await runCli(drillArgs(scratch, pushed.id, ...queries));
  expect(stdout).toMatch(/FAILED the drill: .*did not give true.*"absent" does not exist/);
  expect(status).toBe(3);
  expect(await readdir(scratch)).toEqual([]);
  expect(await recorded(repo, pushed.source)).toMatchObject({ ok: false, problem: expect.stringMatching(/absent/) });
});

test('an interrupt leaves no server, file or record', async () => {
  const scratch = await tempDir();
  const before = await recorded(repo, pushed.source);
  const { child, pid } = await stalledDrill(scratch);
  child.kill('SIGINT');
  expect(await child.outcome).toMatchObject({ status: 130 });
  expect([await isRunning(pid), await readdir(scratch)]).toEqual([false, []]);
  expect(await recorded(repo, pushed.source)).toEqual(before);
});

test('a drill needs the right PostgreSQL, and keeps a tablespace that replay creates in its scratch space', async () => {
  const scratch = await tempDir();
  await expect(drill({ repo, scratch, pgBin: scratch })).rejects.toMatchObject({ code: 'DRILL_UNAVAILABLE' });
  const location = await source.ownedDir();
  await source.sql(`CREATE TABLESPACE late LOCATION '${location}'`);
  const segment = await archiveSegment();
  const isInScratch = `SELECT starts_with(pg_tablespace_location(oid), '${scratch}/') FROM pg_tablespace WHERE spcname = 'late'`;
  expect(await drill({ repo, scratch, pgBin, query: isInScratch })).toMatchObject({ problem: null });

  // The same segment, arriving only once the drill has looked at the archive.
  const stored = (await readdir(repo, { recursive: true })).find((name) => name.endsWith(segment));
  const [archived, aside] = [join(repo, stored), join(await tempDir(), segment)];
  renameSync(archived, aside);
  const onProgress = ({ phase }) => phase === 'copying' && existsSync(aside) && renameSync(aside, archived);
  const query = "SELECT count(*) = 0 FROM pg_tablespace WHERE spcname = 'late'";
  expect(await drill({ repo, scratch, pgBin, query, onProgress, pace: 'off' })).toMatchObject({ problem: null });
  expect(existsSync(archived)).toBe(true);
  expect(await readdir(scratch)).toEqual([]);
});

test('a damaged table or pack fails the drill, whose records are encrypted and trouble no other command', async () => {
  const cluster = await startCluster({ templates: true });
  await cluster.sql('CREATE TABLE u AS SELECT 1 AS n; CREATE INDEX broken ON u (n)');
  const [{ path }] = await cluster.sql("SELECT pg_relation_filepath('broken') AS path");
  await cluster.sql(`UPDATE pg_authid SET rolname = 'another', rolcanlogin = false WHERE oid = 10`);
  await cluster.stop();
  await writeFile(join(cluster.dir, path), Buffer.alloc(16384));
  const [own, scratch] = [await tempDir(), await tempDir()];
  const key = { passphrase: 'a long enough passphrase' };
  const options = { repo: own, ...key, pace: 'off' } as const;
  const { source: sourceId } = await push({ ...key, ...QUICK, dir: cluster.dir, repos: [own] });

  const first = await drill({ ...options, scratch, pgBin });
  expect(first.amcheck).toBe(HAS_AMCHECK ? 'failed' : 'unsupported');
  expect(first.problem ?? 'none').toMatch(HAS_AMCHECK ? /broken/ : /none/);
  await expect(verify(options)).resolves.toMatchObject({ ok: true });
  await prune({ ...options, keepLast: 1 });
  await copy({ repo: own, ...key, to: await tempDir(), pace: 'off' });
  const [name] = await readdir(join(own, 'drills', sourceId));
  expect(await readFile(join(own, 'drills', sourceId, name), 'latin1')).not.toContain(first.backup);

  const pack = (await readdir(join(own, 'data'), { recursive: true })).find((one) => /[0-9a-f]{32}$/.test(one));
  const file = await open(join(own, 'data', pack), 'r+');
  await file.write(Buffer.alloc(64, 1), 0, 64, 200);
  await file.close();
  const second = await drill({ ...options, scratch, pgBin });
  expect(second).toMatchObject({ ok: false, amcheck: 'not run', problem: expect.stringMatching(/does not restore/) });
  expect(await recorded(own, sourceId, key)).toMatchObject({ problem: second.problem });
  expect(await readdir(scratch)).toEqual([]);
});

test.each(POSTGRES_VERSIONS.filter((version) => version === 16))(
  'no event trigger of the original fires in a drill of PostgreSQL %i, beside a name that is not UTF-8',
  async (version) => {
    const cluster = await startCluster({ version, templates: true, initdbArgs: ['--encoding=LATIN1', '--locale=C'] });
    await cluster.sql('CREATE DATABASE café');
    await cluster.sql(`CREATE FUNCTION tell() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'fired'; END $$;
      CREATE EVENT TRIGGER tell ON ddl_command_start EXECUTE FUNCTION tell(); ALTER EVENT TRIGGER tell ENABLE ALWAYS`);
    const [{ setting }] = await cluster.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'");
    const own = await tempDir();
    await push({ dir: cluster.dir, repos: [own], ...QUICK });

    expect(await drill({ repo: own, pgBin: setting, pace: 'off' })).toMatchObject({ ok: true, amcheck: 'passed' });
  },
);
