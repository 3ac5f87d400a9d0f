import { existsSync } from 'node:fs';
import { appendFile, chown, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { runCli } from '../../support/cli.js';
import { startCluster, startClusterAt } from '../../support/cluster.js';
import { cliLine, runJson } from '../scenario.js';

const PATIENTLY = { timeout: 60_000, interval: 100 };

test("a time from a database in another zone than the host's needs its zone, or its abbreviation", async () => {
  const cluster = await startCluster({ settings: { archive_mode: 'on', timezone: 'UTC', log_timezone: 'UTC' } });
  const { uid, gid } = cluster.owner;
  const home = await cluster.ownedDir();
  const [repo, target, included] = ['repo', 'restored', 'conf.d'].map((name) => join(home, name));
  await mkdir(included);
  await chown(included, uid, gid);
  await writeFile(join(included, 'zone.conf'), "TimeZone = 'Asia/Shanghai'\n", { mode: 0o644 });
  await appendFile(join(cluster.dir, 'postgresql.conf'), `include_dir = '${included}'\n`);
  await runJson(['init', '--repo', repo], { uid });
  await cluster.sql(`ALTER SYSTEM SET archive_command = $$${cliLine(['wal-push', '--repo', repo, '%p'])}$$`);
  await cluster.sql("ALTER SYSTEM SET log_timezone = 'Asia/Tokyo'");
  await cluster.sql('SELECT pg_reload_conf()');
  const push = () => runJson(['push', cluster.dir, '--repo', repo, '--dbname', cluster.conninfo], { uid });
  // With no server to ask, the zones have to come from the saved files, as they do for a backup of version 0.1.0.
  await cluster.stop();
  const { id } = await push();
  await cluster.start();

  await cluster.sql("CREATE TABLE events AS SELECT 'kept' AS event");
  const [{ shown }] = await cluster.sql("SELECT (clock_timestamp() AT TIME ZONE 'Asia/Shanghai')::text AS shown");
  await cluster.sql("INSERT INTO events VALUES ('regretted')");
  const [{ last }] = await cluster.sql('SELECT pg_walfile_name(pg_switch_wal()) AS last');
  const archiver = 'SELECT last_archived_wal AS last FROM pg_stat_archiver';
  await vi.waitFor(async () => expect(await cluster.sql(archiver)).toEqual([{ last }]), PATIENTLY);

  const run = (time: string, ...args: string[]) =>
    runCli([...args, '--repo', repo, '--to-time', time], { uid, env: { TZ: 'UTC' } });
  const refusal = (zones: string) => ({
    status: 2,
    stderr: expect.stringContaining(`this host's (UTC) differs from the database's (${zones})`),
  });
  const bare = await run(shown, 'restore', target);
  expect(bare).toMatchObject(refusal('Asia/Shanghai, Asia/Tokyo'));
  expect(bare.stderr).toContain(`write ${shown} Asia/Shanghai or`);
  expect(await run(shown, 'drill', '--scratch', home)).toMatchObject(refusal('Asia/Shanghai, Asia/Tokyo'));
  expect(existsSync(target)).toBe(false);

  expect(await run(`${shown} CST`, 'restore', target)).toMatchObject({ status: 0 });
  expect(await (await startClusterAt(target)).sql('TABLE events')).toEqual([{ event: 'kept' }]);

  // No configuration file has this one.
  await cluster.sql("ALTER DATABASE postgres SET timezone = 'America/Lima'");
  await push();
  expect((await run(shown, 'restore', `${target}2`)).stderr).toContain('America/Lima');
  expect((await run(shown, 'restore', `${target}2`, '--backup', id)).stderr).not.toContain('America/Lima');
});
