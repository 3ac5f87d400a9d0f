import { existsSync, readdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { list, prune, push } from '../../../src/index.js';
import { notesIn } from '../../recovery/story.js';
import { beginStory, closeSegment, programsOf, waitingIn } from '../../server/story.js';
import { runCli } from '../../support/cli.js';
import { DEFAULT_VERSION, startClusterAt } from '../../support/cluster.js';
import { freePort } from '../../support/servers/processes.js';
import { newPath, valueIn, waitUntil } from '../push/scenario.js';
import { mountsIn, spoil, startServing } from './scenario.js';

test('a fill replaces the original, keeps its commits and its backup through a kill, and leaves an ordinary cluster', async () => {
  const story = await beginStory(DEFAULT_VERSION, { archives: true, settings: { work_mem: '7MB' } });
  const { cluster, repo } = story;
  const [old, moved, dir] = [await cluster.ownedDir(), await newPath(), await newPath()];
  await cluster.sql(`CREATE TABLESPACE far LOCATION '${old}'`);
  await cluster.sql('CREATE TABLE cold TABLESPACE far AS SELECT generate_series(1, 50000) AS id');
  const cold = await valueIn(cluster, "pg_relation_filepath('cold')");
  const { id } = await story.backUp();
  await cluster.sql("INSERT INTO notes (note) VALUES ('archived')");
  await waitUntil(cluster, `(SELECT last_archived_wal >= '${await closeSegment(cluster)}' FROM pg_stat_archiver)`);
  const from = ['--repo', repo, '--pg-bin', programsOf(DEFAULT_VERSION)];
  const args = [...from, '--fill', '--keep-archiving', '--tablespace-map', `${old}=${moved}`];
  const pinned = async () => (await list({ repo })).backups.filter((one) => one.pinned).map((one) => one.id);
  const refusal = async (...words: string[]) => (await runCli(words)).stderr;

  expect(await refusal('serve', dir, ...args, '--port', `${await freePort()}`)).toContain(
    'the original is still running',
  );
  expect([existsSync(dir), existsSync(moved), await pinned()]).toEqual([false, false, []]);
  await cluster.stop();

  const mend = await spoil(repo, cold);
  const first = await startServing(dir, args);
  expect(first.ready).toMatchObject({ host: cluster.socketDir, port: cluster.port, sealed: false, timeline: 2 });
  expect(await valueIn(first.server, "current_setting('work_mem') || current_setting('fsync')")).toBe('7MBon');
  await first.server.sql("INSERT INTO notes (note) VALUES ('checkpointed'); CHECKPOINT");
  await first.server.sql("INSERT INTO notes (note) VALUES ('acknowledged')");
  const restart = ({ server }: typeof first) =>
    server.run('pg_ctl', ['restart', '-D', dir, '-l', `${dir}/restart.log`]);
  await restart(first);
  await first.end('SIGKILL');

  expect(await pinned()).toEqual([id]);
  expect(await refusal('serve', dir, ...from)).toContain('add --fill to resume it');
  expect(await refusal('restore', dir, '--delta', '--discard-wal', ...from)).toContain(
    'serve` is running there, or was killed',
  );
  expect(await refusal('push', dir, '--repo', repo)).toMatch(/no pg_control.*serve` again/s);
  expect(await story.failToStart(dir)).toContain('could not find the database system');
  renameSync(moved, `${moved}.unmounted`);
  expect(await refusal('serve', dir, ...args)).toContain('is not as it was left');
  renameSync(`${moved}.unmounted`, moved);

  const second = await startServing(dir, args);
  await restart(second);
  // Longer than it waits for a server to come back.
  await second.server.sql("SELECT pg_sleep(3.5); INSERT INTO notes (note) VALUES ('resumed'); CHECKPOINT");
  const interrupted = await second.end('SIGINT');
  expect([interrupted.status, mountsIn(dir)]).toEqual([130, []]);
  expect(interrupted.stderr).toContain('the same command resumes it');

  const third = await startServing(dir, args);
  mend();
  await push({ dir, repos: [repo], checkpoint: 'fast', readers: 1 });
  await third.filled();
  expect(await pinned()).toEqual([]);
  expect((await prune({ repo, keepLast: 1, keepUnused: 0 })).removed.map((one) => one.id)).toEqual([id]);
  await third.server.sql("INSERT INTO notes (note) VALUES ('filled')");
  expect((await third.end('SIGTERM')).status).toBe(0);
  expect(
    [dir, join(dir, 'global'), moved]
      .flatMap((one) => readdirSync(one))
      .filter((name) => /serve|unfinished/.test(name)),
  ).toEqual([]);

  expect(await waitingIn(third.server)).toEqual([]);
  const notes = ['archived', 'checkpointed', 'acknowledged', 'resumed', 'filled'];
  const ordinary = await startClusterAt(dir);
  expect(ordinary.log()).toContain('database system was shut down at');
  expect([await notesIn(ordinary), await valueIn(ordinary, '(SELECT count(*) FROM cold)')]).toEqual([notes, '50000']);
  expect(await story.notesAt({ tablespaceMap: { [moved]: await newPath() } })).toEqual(notes);
});
