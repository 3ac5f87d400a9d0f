import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { runCli } from '../support/cli.js';
import { startCluster, startClusterAt } from '../support/cluster.js';
import { cliLine } from './scenario.js';

const PATIENTLY = { timeout: 60_000, interval: 100 };

test('a cluster that archives comes back as it was at a local time between two commits', async () => {
  const cluster = await startCluster({
    settings: { archive_mode: 'on', timezone: 'Asia/Kolkata', log_timezone: 'Asia/Calcutta' },
  });
  const repo = join(await cluster.ownedDir(), 'repo');
  const run = (args) => runCli([...args, '--repo', repo], { uid: cluster.owner.uid, env: { TZ: 'Asia/Kolkata' } });
  const succeed = async (...args) => {
    const outcome = await run(args);
    expect(outcome.status, outcome.stderr).toBe(0);
    return outcome;
  };

  expect((await succeed('init')).stdout).toMatch(/^Created the repository /);
  expect((await succeed('init')).stdout).toMatch(/already exists\n$/);
  await cluster.sql(`ALTER SYSTEM SET archive_command = $$${cliLine(['wal-push', '--repo', repo, '%p'])}$$`);
  await cluster.sql('SELECT pg_reload_conf()');

  const push = ['push', cluster.dir, '--dbname', cluster.conninfo, '--if-role'];
  expect((await succeed(...push, 'standby')).stdout).toMatch(/^Skipped .*: its server is a primary/);
  const pushed = await succeed(...push, 'primary');
  expect(pushed.stdout).toMatch(/^ {2}WAL +in the archive$/m);
  const [, id] = /^Backup (\S+)/.exec(pushed.stdout);

  await cluster.sql("CREATE TABLE events AS SELECT 'kept' AS event");
  const [{ local }] = await cluster.sql(
    "SELECT to_char(clock_timestamp() AT TIME ZONE 'Asia/Kolkata', 'YYYY-MM-DD HH24:MI:SS.US') AS local",
  );
  await cluster.sql("INSERT INTO events VALUES ('regretted')");
  const [{ last }] = await cluster.sql('SELECT pg_walfile_name(pg_switch_wal()) AS last');
  const archiver = 'SELECT last_archived_wal AS last, failed_count::int AS failures FROM pg_stat_archiver';
  await vi.waitFor(async () => expect(await cluster.sql(archiver)).toEqual([{ last, failures: 0 }]), PATIENTLY);

  const listed = await succeed('list');
  const span = /TIMELINE +FROM +TO\n +1 {2}(\S+ \S+) +(\d\S+ \S+)\n\nA restore/.exec(listed.stdout);
  expect(span, listed.stdout).not.toBeNull();
  expect((await succeed('verify')).stdout).toMatch(/Checked 1 backup and \d+ WAL files .*no damage found/);

  const target = join(await cluster.ownedDir(), 'restored');
  for (const end of span.slice(1)) await succeed('restore', target, '--to-time', end, '--dry-run');
  const planned = await succeed('restore', target, '--to-time', local, '--dry-run', '--quiet');
  expect(planned.stdout).toContain(`Would restore backup ${id}`);
  expect(planned.stderr).toMatch(new RegExp(`^note: --to-time is read as ${local}\\+05:30\n`));
  const tooEarly = await run(['restore', target, '--to-time', '2001-01-01', '--json']);
  expect([tooEarly.status, JSON.parse(tooEarly.stdout).error.code]).toEqual([1, 'TARGET_UNREACHABLE']);
  expect(await run(['restore', target, '--to-time', local, '--to-end'])).toMatchObject({ status: 2 });
  expect(existsSync(target)).toBe(false);

  const restored = await succeed('restore', target, '--to-time', local);
  expect(restored.stdout).toMatch(new RegExp(`^ {2}target +${local}\\+05:30$`, 'm'));
  const copy = await startClusterAt(target);
  const state = 'SELECT pg_is_in_recovery() AS recovering';
  await vi.waitFor(async () => expect(await copy.sql(state)).toEqual([{ recovering: false }]), PATIENTLY);
  expect(await copy.sql('TABLE events')).toEqual([{ event: 'kept' }]);
});
