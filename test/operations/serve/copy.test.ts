import { existsSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { list, prune, push, type ServedServer, serve } from '../../../src/index.js';
import { serverProcesses } from '../../../src/postgres/running-servers.js';
import { notesIn } from '../../recovery/story.js';
import { beginStory, programsOf, type Story, waitingIn } from '../../server/story.js';
import { runCli, spawnCli } from '../../support/cli.js';
import { DEFAULT_VERSION, SAMPLED_VERSIONS } from '../../support/cluster.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { PostgresServer } from '../../support/servers/postgres-server.js';
import { freePort } from '../../support/servers/processes.js';
import { treeOf } from '../../support/trees.js';
import { newPath, valueIn } from '../push/scenario.js';
import { mountsIn, spoil, startServing } from './scenario.js';

const BALLAST = 'CREATE TABLE ballast AS SELECT id, md5(id::text) AS text FROM generate_series(1, 300000) id';

test.for(SAMPLED_VERSIONS)(
  'a copy of PostgreSQL %i has the rows of its target, and leaves nothing',
  async (version) => {
    const { cluster, repo, backUp, ship } = await beginStory(version);
    const [first, later] = [await cluster.ownedDir(), await cluster.ownedDir()];
    await cluster.sql(`CREATE TABLESPACE first LOCATION '${first}'`);
    await cluster.sql('CREATE TABLE placed TABLESPACE first AS SELECT generate_series(1, 5000) AS id');
    await backUp();
    await cluster.sql("UPDATE placed SET id = -id WHERE id % 1000 = 0; INSERT INTO notes (note) VALUES ('backed up')");
    await backUp();
    await cluster.sql(`CREATE TABLESPACE later LOCATION '${later}'`);
    await cluster.sql('ALTER TABLE notes SET TABLESPACE later');
    await cluster.sql("INSERT INTO notes (note) VALUES ('replayed')");
    await cluster.sql("SELECT pg_create_restore_point('here')");
    await cluster.sql('DROP TABLE placed; DELETE FROM notes');
    await ship();
    const dir = join(await newPath(), 'deeper');

    const { server, ready, end } = await startServing(dir, [
      '--repo',
      repo,
      '--to-name',
      'here',
      '--pg-bin',
      programsOf(version),
    ]);

    expect(ready).toMatchObject({ user: cluster.user, timeline: 2, sealed: true, fill: false });
    expect(await notesIn(server)).toEqual(['backed up', 'replayed']);
    expect(await valueIn(server, '(SELECT count(*) FROM placed WHERE id < 0)')).toBe('5');
    expect(await valueIn(server, "current_setting('archive_mode') || current_setting('listen_addresses')")).toBe('off');
    await server.sql("TRUNCATE placed; INSERT INTO notes (note) VALUES ('only in the copy'); CHECKPOINT");
    const { status, stdout } = await end('SIGTERM');
    expect([status, stdout.trim().split('\n').length]).toEqual([0, 1]);
    expect([existsSync(join(dir, '..')), mountsIn(dir)]).toEqual([false, []]);
    expect(await notesIn(cluster)).toEqual([]);
  },
);

describe('of one backup', () => {
  let story: Story;
  let args: string[];
  let ballast: string;
  beforeAll(async () => {
    story = await beginStory(DEFAULT_VERSION, {
      initdbArgs: [],
      settings: { archive_mode: 'off', timezone: 'Asia/Tokyo' },
    });
    await story.cluster.sql(`${BALLAST}; INSERT INTO notes (note) VALUES ('kept')`);
    ballast = await valueIn(story.cluster, "pg_relation_filepath('ballast')");
    writeFileSync(
      join(story.cluster.dir, 'pg_hba.conf'),
      'local all all trust\nhost postgres all 127.0.0.1/32 trust\n',
    );
    await story.backUp();
    args = ['--repo', story.repo, '--pg-bin', programsOf(DEFAULT_VERSION)];
  });

  test('two copies run side by side, and one listens under the rules of the original', async () => {
    const [port, mine] = [await freePort(), await newPath()];
    const [one, other] = await Promise.all([
      startServing(mine, args),
      startServing(await newPath(), [...args, '--port', `${port}`]),
    ]);
    await one.server.sql('DELETE FROM notes');
    const client = new pg.Client({ host: '127.0.0.1', port, user: other.ready.user, database: 'postgres' });
    await client.connect();
    const { rows } = await client
      .query("SELECT note, current_setting('timezone') AS zone FROM notes")
      .finally(() => client.end());

    expect(rows).toEqual([{ note: 'kept', zone: 'Asia/Tokyo' }]);
    await expect(new pg.Client({ host: '127.0.0.1', port, user: 'x', database: 'x' }).connect()).rejects.toThrow(
      'pg_hba.conf',
    );
    for (const words of [
      ['serve', mine],
      ['restore', mine],
      ['restore', mine, '--delta'],
    ])
      expect((await runCli([...words, ...args])).stderr).toMatch(/error: .*(serves|serve` is running)/);
    expect((await runCli(['serve', await newPath(), ...args, '--port', `${port}`])).stderr).toContain(
      `cannot listen on port ${port}`,
    );
    await other.server.run('pg_ctl', ['stop', '-D', other.ready.dir]);
    expect([(await other.outcome).status, (await one.end('SIGINT')).status]).toEqual([0, 0]);
  });

  test('a copy that is restarted ends, and leaves nothing', async () => {
    const dir = await newPath();
    const { server, outcome } = await startServing(dir, args);
    await server.run('pg_ctl', ['restart', '-D', dir, '-l', `${dir}/restart.log`]).catch(() => {});
    expect(await outcome).toMatchObject({ status: 0, stderr: expect.not.stringContaining('warning') });
    expect([existsSync(dir), serverProcesses().filter((one) => one.dir.startsWith(dir))]).toEqual([false, []]);
  });

  test("a fill that was killed before its target leaves no pin, even if the next command's plan fails", async () => {
    const dir = await newPath();
    const isPinned = async () => (await list({ repo: story.repo })).backups.some((one) => one.pinned);
    const child = spawnCli(['serve', dir, '--fill', '--max-read-rate', '100kB/s', ...args]);
    await vi.waitFor(async () => expect(await isPinned()).toBe(true), { timeout: 60_000 });
    child.kill('SIGKILL');
    await child.outcome;
    expect((await runCli(['serve', dir, '--fill', '--backup', '1999', ...args])).stderr).toContain('1999');
    expect([await isPinned(), existsSync(dir)]).toEqual([false, false]);
  });

  test('a damaged page is an error for its reader alone, until it is mended, and a killed copy is cleared away', async () => {
    const dir = await newPath();
    mkdirSync(dir, { mode: 0o755 });
    const mend = await spoil(story.repo, ballast);
    const first = await startServing(dir, args);
    try {
      await expect(first.server.sql('SELECT count(*) FROM ballast')).rejects.toThrow(/Input\/output error/);
      await first.says(`a read of ${dir}/${ballast} failed`);
      expect(await notesIn(first.server)).toEqual(['kept']);
    } finally {
      mend();
    }
    expect(await valueIn(first.server, '(SELECT count(*) FROM ballast)')).toBe('300000');
    await first.server.sql('DELETE FROM notes');
    await first.end('SIGKILL');

    const second = await startServing(dir, args);
    expect(await notesIn(second.server)).toEqual(['kept']);
    expect((await second.end('SIGINT')).stderr).toContain('holds what a killed serve left');
    expect([readdirSync(dir), statSync(dir).mode & 0o777]).toEqual([[], 0o755]);
  });

  test('an encrypted backup is fetched only where it is read, from the repository that answers, and outlasts a prune', async () => {
    const [failing, sound] = [new MemoryStorage(), new MemoryStorage()];
    const keys = { passphrase: 'a long enough passphrase' };
    const backUp = () =>
      push({ dir: story.cluster.dir, repos: [failing, sound], ...keys, full: true, checkpoint: 'fast' });
    const { bytesTotal } = await backUp();
    const stop = new AbortController();
    const options = {
      ...keys,
      dir: await newPath(),
      pgBin: programsOf(DEFAULT_VERSION),
      readers: 1,
      signal: stop.signal,
    };
    let onReady: (server: ServedServer) => void;
    const ready = new Promise<ServedServer>((resolve) => (onReady = resolve));
    const serving = serve({ ...options, repo: [failing, sound], onReady });
    try {
      const server = PostgresServer.at(await Promise.race([ready, serving]));
      await backUp();
      await prune({ repo: sound, ...keys, keepLast: 1, keepUnused: 0 });
      for (const name of failing.objects.keys()) if (name.startsWith('data/')) failing.objects.delete(name);
      expect(await valueIn(server, "(SELECT id FROM ballast WHERE ctid = '(1000,1)')")).toBe(120_001);
    } finally {
      stop.abort();
    }

    const { bytesFetched, warnings } = await serving;
    expect(bytesFetched).toBeLessThan(bytesTotal / 4);
    expect(warnings).toContainEqual(expect.stringContaining(`in ${failing.url}`));
    expect(await waitingIn(story.cluster)).toEqual([]);
  });

  test.for([
    [{ keepArchiving: true }, 'needs --fill'],
    [{ fill: true, maxCache: 2 ** 30 }, 'keeps every page'],
    [{ maxCache: 1024 }, 'too small'],
    [{ port: 70_000 }, 'a port cannot be'],
    [{ maxMemory: 2 ** 26 }, 'too small for one reader'],
    [{ toName: 'never' }, 'never'],
    [{ pgBin: '/nowhere' }, 'is not in /nowhere'],
  ] as const)('%o is refused, and makes nothing', async ([more, said]) => {
    const dir = await newPath();
    await expect(serve({ dir, repo: story.repo, pgBin: programsOf(DEFAULT_VERSION), ...more })).rejects.toThrow(said);
    expect(existsSync(dir)).toBe(false);
  });

  test("a directory with somebody's files is refused", async () => {
    const dir = await treeOf({ precious: 'text' });
    await expect(serve({ dir, repo: story.repo, pgBin: programsOf(DEFAULT_VERSION) })).rejects.toThrow('not empty');
    expect(readdirSync(dir)).toEqual(['precious']);
  });
});
