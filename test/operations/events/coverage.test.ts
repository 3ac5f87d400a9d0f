import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copy, events } from '../../../src/index.js';
import { runCli } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';
import { archivingCluster } from '../wal-push/scenario.js';
import { begin, brief, commit, filled, startScenario } from './scenario.js';

const deleted = (xid: number, rows: number) => ({ xid, database: 'postgres', kind: 'delete', table: 'public.t', rows });

test('a transaction that is open across a backup is counted from the backup before, and a gap is named and passed', async () => {
  const { cluster, repo, push, archive, loseWal } = await startScenario();
  const session = await cluster.connect();
  await session.query(filled('t', 5000));
  await push();
  const long = await begin(session, 'DELETE FROM t WHERE id <= 900');
  await push();
  const [{ since }] = (await cluster.sql("SELECT clock_timestamp() + '1 ms' AS since, pg_sleep(0.01)")) as [
    { since: Date },
  ];
  await session.query('DELETE FROM t WHERE id <= 1100; COMMIT');
  await archive();
  await commit(session, 'DELETE FROM t WHERE id <= 2500');
  await loseWal();
  await commit(session, 'UPDATE t SET note = 1 WHERE id = 5000');
  await archive();

  const stopped = await events({ repo, since });
  expect(stopped.events.map(brief)).toEqual([deleted(long, 1100)]);
  expect(stopped.warnings).toEqual([expect.stringMatching(/^nothing is listed after .*: the archive lacks segment/)]);

  const { id } = await push();
  const later = await commit(session, 'DELETE FROM t WHERE id <= 3700');
  await archive();
  const passed = await events({ repo, since });
  expect(passed.events.map(brief)).toEqual([deleted(long, 1100), deleted(later, 1200)]);
  expect(passed.warnings[0]).toMatch(
    new RegExp(`^nothing is listed between .* when backup ${id} ended: the archive lacks segment`),
  );
  await session.end();
});

test('work that a crash cut short is left out, and the latest WAL is fetched from a server whose names are hostile', async () => {
  const { cluster, repo, command } = await archivingCluster();
  await cluster.sql(`ALTER SYSTEM SET archive_command = '${command} wal-push --repo ${repo} %p'`);
  const name = `"it's\x1b[2J"`;
  await cluster.sql(filled(name, 2000));
  await cluster.sql('SELECT pg_reload_conf()');
  const options = { uid: cluster.owner.uid, env: { DIRECT_BACKUP_DBNAME: cluster.conninfo } };
  expect(await runCli(['push', cluster.dir, '--repo', repo], options)).toMatchObject({ status: 0 });
  await begin(await cluster.connect(), `DELETE FROM ${name}`);
  await cluster.stop('immediate');
  await cluster.start();
  const session = await cluster.connect();
  const xid = await commit(session, `TRUNCATE ${name}`);
  await session.end();

  const { stdout } = await runCli(['events', cluster.dir, '--repo', repo], options);
  expect(stdout.split('\n').slice(1)).toEqual([
    expect.stringContaining(`${xid}  postgres  TRUNCATE public."it's\\x1b[2J"`),
    '',
    `To get back what transaction ${xid} took:`,
    `direct-backup extract ${cluster.dir} --repo ${repo} --dbname postgres --table $'public."it\\'s\\x1b[2J"' --before-xid ${xid} --output back-${xid}.sql`,
    '',
  ]);
});

test('a TRUNCATE after a rewrite is listed, by its name in UTF-8', async () => {
  const { cluster, repo, push, archive } = await startScenario({ templates: true });
  await cluster.sql("CREATE DATABASE old ENCODING 'LATIN2' LOCALE 'C' TEMPLATE template0");
  const session = await cluster.connect('old');
  await session.query("SET client_encoding = 'UTF8'");
  await session.query(filled('"łąka"', 10));
  await push();
  const xid = await commit(session, 'ALTER TABLE "łąka" ALTER id TYPE bigint; TRUNCATE "łąka"');
  await session.end();
  await archive();
  expect((await events({ repo, table: 'łąka' })).events.map(brief)).toEqual([
    { xid, database: 'old', kind: 'truncate', table: 'public."łąka"', rows: null },
  ]);
});

test('it follows a promotion, and reads from a second repository what the first lacks', async () => {
  const { cluster, repo, push, archive } = await startScenario({ settings: { max_prepared_transactions: 1 } });
  await cluster.sql(filled('t', 3000));
  await push();
  const stale = join(await tempDir(), 'stale');
  await copy({ repo, to: stale });
  const session = await cluster.connect();
  const xid = await begin(session, 'DELETE FROM t WHERE id <= 1000');
  await session.query("PREPARE TRANSACTION 'across'");
  await archive();
  await cluster.stop();
  await writeFile(join(cluster.dir, 'standby.signal'), '');
  await cluster.start();
  await cluster.sql('SELECT pg_promote()');
  await cluster.sql("COMMIT PREPARED 'across'");
  await archive();
  expect((await events({ repo: [stale, repo] })).events.map(brief)).toEqual([deleted(xid, 1000)]);
  expect((await events({ repo, timeline: 1 })).events).toEqual([]);
});
