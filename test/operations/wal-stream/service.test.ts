import { chmod, readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { doctor, init, push, status, walStream } from '../../../src/index.js';
import { archived, note } from '../../recovery/story.js';
import { beginStory, closeSegment, markDone, restartWith, waitingIn } from '../../server/story.js';
import { LAUNCHER_PATH } from '../../support/cli.js';
import { DEFAULT_VERSION, SAMPLED_VERSIONS } from '../../support/cluster.js';
import { makeOwnedScratch } from '../../support/servers/scratch.js';
import { tempDir } from '../../support/temp.js';
import { catchUp, valueIn, waitUntil } from '../push/scenario.js';
import { startService, streamedNote, WAIT } from './service.js';

const QUICK = ['--interval', '0.1s'];

async function piecesIn(repo: string) {
  const paths = await readdir(join(repo, 'stream'), { recursive: true });
  return paths.filter((path) => /\/\d+-\d+\.[^/]+$/.test(path)).sort();
}

test.each(SAMPLED_VERSIONS)('a lost host keeps its last commit, across a restart and a crash (%i)', async (version) => {
  const { cluster, repo, backUp, notesAt } = await beginStory(version, { archives: true });
  await backUp();
  const service = startService(cluster, repo, ...QUICK);
  await streamedNote(cluster, repo, 'first');
  expect(await cluster.sql('TABLE pg_replication_slots')).toEqual([]);

  // A shutdown waits for every receiver of WAL.
  await cluster.stop();
  await service.says(/waiting: the server is not running/);
  await cluster.start();
  await streamedNote(cluster, repo, 'after a restart');
  await cluster.stop('immediate');
  await cluster.start();
  await streamedNote(cluster, repo, 'after a crash');
  await Promise.all([service.end('SIGKILL'), cluster.stop('immediate')]);

  expect(await notesAt()).toEqual(['first', 'after a restart', 'after a crash']);
});

test('it stores nothing while the server is idle, and the rest of what it has when it is stopped', async () => {
  const { cluster, repo, backUp, notesAt } = await beginStory(DEFAULT_VERSION, { archives: true });
  await backUp();
  const quick = startService(cluster, repo, ...QUICK);
  await streamedNote(cluster, repo, 'one');
  const [lsn, before] = [await valueIn(cluster, 'pg_current_wal_flush_lsn()'), await piecesIn(repo)];
  await sleep(1200);
  // The server may note its running transactions once more.
  const isIdle = lsn === (await valueIn(cluster, 'pg_current_wal_flush_lsn()'));
  expect((await piecesIn(repo)).length - before.length).toBeLessThanOrEqual(isIdle ? 1 : 2);
  expect(await quick.end()).toMatchObject({ status: 0, stdout: expect.stringMatching(/^Stopped/) });

  const known = (await piecesIn(repo)).length;
  const slow = startService(cluster, repo, '--interval', '1h');
  await vi.waitFor(async () => expect((await piecesIn(repo)).length).toBeGreaterThan(known), WAIT);
  const { lsn: committed } = await note(cluster, 'two');
  await waitUntil(cluster, `EXISTS (SELECT FROM pg_stat_replication WHERE sent_lsn >= '${committed}')`);
  await sleep(300);
  await slow.end();
  expect(await notesAt()).toEqual(['one', 'two']);
});

test('archive_command returns from the shell while the service archives to the same places, and only then', async () => {
  const { cluster, repo, backUp, objectOf } = await beginStory(DEFAULT_VERSION, { archives: true });
  await backUp();
  const dir = await cluster.ownedDir();
  const [node, starts] = [join(dir, 'node'), join(dir, 'starts')];
  await writeFile(node, `#!/bin/sh\nprintf . >>${starts}\nexec ${process.execPath} "$@"\n`);
  await chmod(node, 0o755);
  const archiveTo = async (repos: string) => {
    const command = `DIRECT_BACKUP_NODE=${node} ${LAUNCHER_PATH} wal-push ${repos} %p`;
    await cluster.sql(`ALTER SYSTEM SET archive_command = '${command}'`);
    await cluster.sql('SELECT pg_reload_conf()');
    await waitUntil(cluster, `current_setting('archive_command') = '${command}'`);
  };
  const next = async () => note(cluster, 'more').then(() => archived(cluster));
  await archiveTo(`--repo ${repo}`);
  const service = startService(cluster, repo, ...QUICK);
  await streamedNote(cluster, repo, 'one');
  await vi.waitFor(async () => {
    await next();
    const spools = await readdir(join(cluster.dir, 'pg_stat_tmp'), { recursive: true });
    expect(spools.join('\n')).toMatch(/^direct-backup-stream\.\w+\/owner$/m);
  }, WAIT);

  const before = await readFile(starts, 'utf8');
  for (let count = 0; count < 4; count++) await objectOf(await next());
  expect(await readFile(starts, 'utf8')).toBe(before);

  const second = await makeOwnedScratch('second', await tempDir());
  await init({ repo: second });
  await archiveTo(`--repo ${repo} --repo ${second}`);
  const names = [await next(), await next()];
  const inSecond = (await readdir(join(second, 'wal'), { recursive: true })).join('\n');
  for (const name of names) expect(inSecond).toContain(name);

  await archiveTo(`--repo ${repo}`);
  await next();
  await service.end('SIGKILL');
  await objectOf(await next());
});

test('a service that has fallen behind holds no WAL back, and goes on from what the archive lacks', async () => {
  const settings = { wal_sender_timeout: '1s', min_wal_size: '2MB', max_wal_size: '4MB' };
  const { cluster, repo, backUp, shipWaiting, notesAt } = await beginStory(DEFAULT_VERSION, { settings });
  await backUp();
  const service = startService(cluster, repo, ...QUICK);
  await streamedNote(cluster, repo, 'before');
  service.child.kill('SIGSTOP');
  const fill = "SELECT pg_logical_emit_message(true, 'fill', repeat('x', 3000000))";
  const first = await closeSegment(cluster);
  await cluster.sql(fill);
  await shipWaiting();
  for (const step of ['CHECKPOINT', fill, 'CHECKPOINT']) await cluster.sql(step);
  expect(await readdir(join(cluster.dir, 'pg_wal'))).not.toContain(first);
  expect(await waitingIn(cluster)).not.toEqual([]);

  service.child.kill('SIGCONT');
  await streamedNote(cluster, repo, 'after');
  expect(await notesAt()).toEqual(['before', 'after']);
});

test('after a failover, the service of the new primary archives what the old one never did', async () => {
  const { cluster, repo, backUp, notesAt } = await beginStory(DEFAULT_VERSION, { settings: { wal_keep_size: '64MB' } });
  await backUp();
  const standby = await cluster.standby();
  const [old, service] = [startService(cluster, repo, ...QUICK), startService(standby, repo, ...QUICK)];
  await service.says(/waiting: the server is a standby/);
  await streamedNote(cluster, repo, 'streamed');
  await old.end('SIGKILL');
  for (const text of ['unarchived', 'unarchived too']) await note(cluster, text).then(() => closeSegment(cluster));
  await note(cluster, 'in the last segment');
  await catchUp(standby, cluster);
  await cluster.stop('immediate');

  await standby.sql('SELECT pg_promote()');
  await streamedNote(standby, repo, 'promoted');
  expect(await notesAt()).toEqual(['streamed', 'unarchived', 'unarchived too', 'in the last segment', 'promoted']);
});

test('a promoted standby says that the old primary had streamed more than it got', async () => {
  const { cluster, repo, backUp, notesAt } = await beginStory(DEFAULT_VERSION);
  await backUp();
  const standby = await cluster.standby();
  await standby.stop();
  const old = startService(cluster, repo, ...QUICK);
  await streamedNote(cluster, repo, 'only in the repository');
  await Promise.all([old.end('SIGKILL'), cluster.stop('immediate')]);
  await standby.start();
  await standby.sql('SELECT pg_promote()');

  await startService(standby, repo).says(/timeline 1 has \d+ bytes of WAL that this server never got/);
  expect(await notesAt({ timeline: 1 })).toEqual(['only in the repository']);
});

test('a service that cannot work says why at its start', async () => {
  const { cluster, repo, store, ship } = await beginStory(DEFAULT_VERSION);
  const stream = (more = {}) => walStream({ dir: cluster.dir, repo, ...more });
  const refuses = (more, code: string, text: RegExp) =>
    expect(stream(more).catch((error) => `${error.code}: ${error.message}; ${error.hint}`)).resolves.toMatch(
      new RegExp(`^${code}: .*${text.source}`),
    );

  await refuses({ interval: '2h' }, 'USAGE', /from 0.01s to 1h/);
  await refuses({ dir: repo }, 'USAGE', /not a data directory/);
  await refuses({ repo: await tempDir() }, 'REPOSITORY_NOT_FOUND', /no repository/);
  await cluster.sql('CREATE ROLE plain LOGIN');
  await refuses({ dbname: 'user=plain' }, 'POSTGRES_PRIVILEGE', /ALTER ROLE "plain" REPLICATION/);

  const named = await tempDir();
  await push({ dir: cluster.dir, repo: named, source: 'shop', readers: 1, checkpoint: 'fast' });
  await refuses({ repo: named }, 'SOURCE_NOT_FOUND', /only as \d+\.shop; give the --repo and --source/);
  await refuses({ repo: named, source: 'shpo' }, 'SOURCE_NOT_FOUND', /no WAL of \d+\.shpo, and has/);
  await refuses({}, 'SOURCE_NOT_FOUND', /take the first backup/);

  // The server has archived more since, to another place.
  await ship();
  await note(cluster, 'elsewhere').then(() => closeSegment(cluster));
  for (const name of await waitingIn(cluster)) await markDone(cluster, name);
  await cluster.sql('CHECKPOINT');
  await note(cluster, 'elsewhere').then(async () => markDone(cluster, await closeSegment(cluster)));
  await refuses({}, 'SOURCE_NOT_FOUND', /archive_command does not archive to/);
  await note(cluster, 'here').then(() => ship());
  await note(cluster, 'here').then(() => ship());

  // As if another server had gone further: the segment is archived while this one writes it.
  await note(cluster, 'one');
  await store(await valueIn(cluster, 'pg_walfile_name(pg_current_wal_flush_lsn())'));
  await refuses({}, 'WAL_CONFLICT', /still writing it/);

  await writeFile(join(cluster.dir, 'pg_hba.conf'), 'local all all trust\n');
  await restartWith(cluster, {});
  await refuses({}, 'POSTGRES_PRIVILEGE', /local replication "\w+" peer/);
  await restartWith(cluster, { archive_mode: 'off' });
  await refuses({}, 'POSTGRES_SETTING', /archive_mode is off/);
});

test('without --synchronous, it never takes the place of a synchronous standby', async () => {
  const { cluster, repo, backUp } = await beginStory(DEFAULT_VERSION);
  await backUp();
  startService(cluster, repo, ...QUICK);
  await streamedNote(cluster, repo, 'one');
  await cluster.sql(`ALTER SYSTEM SET synchronous_standby_names = '*'`);
  await cluster.sql(`ALTER SYSTEM SET wal_sender_timeout = '2s'`);
  await cluster.sql('SELECT pg_reload_conf()');
  await waitUntil(cluster, 'EXISTS (SELECT FROM pg_stat_replication WHERE write_lsn IS NOT NULL)');
  const standbys = await cluster.sql('SELECT sync_state, flush_lsn FROM pg_stat_replication');
  expect(standbys).toEqual([{ sync_state: 'async', flush_lsn: null }]);

  await cluster.sql(`ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (other, "Direct-Backup")'`);
  await cluster.sql('SELECT pg_reload_conf()');
  const [here, unconfirmed] = [
    { dir: cluster.dir, repo },
    'commits wait for direct-backup, and no service confirms them',
  ];
  expect((await status(here)).problems.map(({ message }) => message)).toContain(unconfirmed);
  expect((await doctor(here)).findings).toContainEqual(
    expect.objectContaining({ status: 'problem', message: unconfirmed }),
  );
  await expect(walStream({ ...here, retire: true })).rejects.toThrow(/commits could wait for ever/);
});
