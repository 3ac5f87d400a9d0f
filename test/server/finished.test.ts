import { existsSync } from 'node:fs';
import { appendFile, readdir, readFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { copy, doctor, type Progress, status } from '../../src/index.js';
import { readControlFile } from '../../src/postgres/control-file.js';
import { openStorage } from '../../src/storage/open.js';
import { newPath, valueIn } from '../operations/push/scenario.js';
import { archived, note, notesIn } from '../recovery/story.js';
import { OLDEST_VERSIONS, POSTGRES_VERSIONS, SAMPLED_VERSIONS, startClusterAt } from '../support/cluster.js';
import { tempDir } from '../support/temp.js';
import { beginStory, programsOf, type Story } from './story.js';

describe.each(SAMPLED_VERSIONS)('a restore of PostgreSQL %i', (version) => {
  let story: Story;
  const steps: { name: string; committedAt: string }[] = [];

  beforeAll(async () => {
    story = await beginStory(version, { settings: { track_commit_timestamp: 'on' } });
    await story.backUp();
    for (const text of 'abcd') {
      const { xid } = await note(story.cluster, text);
      const committedAt = await valueIn(story.cluster, `to_json(pg_xact_commit_timestamp('${xid}')) #>> '{}'`);
      steps.push({ name: await story.ship(), committedAt });
    }
    await story.cluster.stop();
  });

  test('leaves a cluster that is shut down at its target, with no trace of the recovery', async () => {
    const { dir, recovered, recovery } = await story.restoreTo();

    expect(recovered).toBe(true);
    expect(recovery).toMatchObject({ timeline: 1, newTimeline: 2, leftToServer: null, restoreCommand: null });
    expect(Date.parse(recovery.reachesTime)).toBe(Date.parse(steps[3].committedAt));
    expect(await readControlFile(dir)).toMatchObject({ state: 'shut down', timeline: 2 });
    const originals = await readdir(story.cluster.dir);
    expect((await readdir(dir)).sort()).toEqual(originals.filter((name) => name !== 'postmaster.opts').sort());
    const inWal = await readdir(join(dir, 'pg_wal'));
    expect(inWal.filter((name) => !/^(00000002[0-9A-F]{16}|archive_status|summaries)$/.test(name))).toEqual([
      '00000002.history',
    ]);
    expect(await readFile(join(dir, 'postgresql.auto.conf'), 'utf8')).not.toMatch(/recovery_|restore_command|preload/);
    const server = await startClusterAt(dir);
    expect(await notesIn(server)).toEqual([...'abcd']);
    expect(server.log()).not.toMatch(/recovery|redo/);
  });

  test('says what time its replay has reached', async () => {
    const storage = await openStorage({ url: story.repo });
    onTestFinished(() => storage.close());
    const reports: Progress[] = [];
    const isAtB = ({ reachedTime }: Progress) => Date.parse(reachedTime) === Date.parse(steps[1].committedAt);
    const get = storage.get.bind(storage);
    storage.get = async (name, options) => {
      const isWaitedFor = name.endsWith(steps[2].name) && reports.at(-1)?.phase === 'replaying';
      if (isWaitedFor) await vi.waitUntil(() => reports.some(isAtB), { timeout: 60_000 });
      return get(name, options);
    };

    await story.restoreTo({ repo: storage, onProgress: (progress) => void reports.push(progress) });

    const { phase, bytesDone, bytesTotal } = reports.find(isAtB);
    expect({ phase, segmentsLeft: (bytesTotal - bytesDone) / 2 ** 20 }).toEqual({
      phase: 'replaying',
      segmentsLeft: 2,
    });
    expect(reports.at(-1).phase).toBe('finishing');
  });

  test("refuses a pgBin without that major's programs, and writes nothing", async () => {
    const others = POSTGRES_VERSIONS.filter((other) => other !== version).map(programsOf);
    for (const pgBin of [await tempDir(), ...others.slice(0, 1)]) {
      const dir = await newPath();
      await expect(story.restoreTo({ dir, pgBin })).rejects.toMatchObject({
        code: 'USAGE',
        message: `PostgreSQL ${version} is not in ${pgBin}`,
      });
      expect(existsSync(dir)).toBe(false);
    }
  });

  const isInUsualPlace = [`/usr/lib/postgresql/${version}`, `/usr/pgsql-${version}`].some(existsSync);
  test.skipIf(isInUsualPlace)('leaves replay to the server on a host without that major, and says so', async () => {
    const elsewhere = process.env.PATH.split(':').filter((dir) => !existsSync(join(dir, 'postgres')));
    vi.stubEnv('PATH', elsewhere.join(':'));
    onTestFinished(() => void vi.unstubAllEnvs());

    const { recovered, recovery, warnings, notes } = await story.recover({ pgBin: undefined });

    const why = `PostgreSQL ${version} is not on the PATH or in the usual places (--pg-bin names another)`;
    expect({ recovered, why: recovery.leftToServer, notes }).toEqual({ recovered: false, why, notes: [...'abcd'] });
    expect(warnings).toContain(`replay is left to the server, because ${why}`);
  });
});

describe.each(OLDEST_VERSIONS)('on PostgreSQL %i', (version) => {
  test('the end is unknown while one of the repositories is down', async () => {
    const { cluster, repo, backUp, ship, restoreTo, notesAt } = await beginStory(version);
    await note(cluster, 'a');
    const first = await backUp();
    const stale = await newPath();
    await copy({ repo, to: stale });
    await note(cluster, 'b');
    await ship();

    await rename(repo, `${repo}.away`);
    for (const more of [{}, { noRecover: true }, { backup: first.id }]) {
      await expect(restoreTo({ repo: [repo, stale], ...more })).rejects.toMatchObject({
        code: 'STORAGE_NOT_FOUND',
        message: expect.stringContaining(`is unknown while ${repo} is down`),
        hint: expect.stringContaining(`give just --repo ${stale}`),
      });
    }
    expect(await notesAt({ repo: stale })).toEqual(['a']);
    await rename(`${repo}.away`, repo);
    expect(await notesAt({ repo: [repo, stale] })).toEqual(['a', 'b']);
  });

  test('a cluster with segments of 64 MiB is restored and drilled', async () => {
    const story = await beginStory(version, { initdbArgs: ['--wal-segsize=64'], templates: true });
    await story.backUp();
    const { time } = await note(story.cluster, 'a');
    await note(story.cluster, 'b');
    await story.ship();

    expect(await story.notesAt({ toTime: time })).toEqual(['a']);
    expect(await story.drill()).toMatchObject({ ok: true, problem: null });
    expect((await status({ repo: story.repo })).problems).toEqual([]);
  });

  test('targets are found whatever the encodings, date styles and zones', async () => {
    const { cluster, repo, backUp, notesAt, drill } = await beginStory(version, {
      initdbArgs: ['--wal-segsize=1', '--encoding=LATIN1'],
      templates: true,
      archives: true,
      settings: {
        datestyle: 'SQL, DMY',
        intervalstyle: 'sql_standard',
        timezone: 'Asia/Kathmandu',
        log_timezone: 'Asia/Kolkata',
        timezone_abbreviations: 'India',
        bytea_output: 'escape',
        ...(version < 19 && { standard_conforming_strings: 'off' }),
        array_nulls: 'off',
        extra_float_digits: -3,
      },
    });
    await appendFile(join(cluster.dir, 'postgresql.conf'), Buffer.from('# caf\xe9 \xff\xfe\n', 'latin1'));
    const points = [
      { database: 'café', encoding: 'LATIN1', name: 'café' },
      { database: 'bytes', encoding: 'SQL_ASCII', name: 'naïve' },
      { database: 'nihon', encoding: 'EUC_JP', name: '東京' },
    ];
    const inUtf8 = (database: string, statement: string) =>
      cluster.run('psql', [`--dbname=dbname=${database} client_encoding=UTF8`, '--command', statement]);
    for (const { database, encoding } of points)
      await inUtf8('postgres', `CREATE DATABASE "${database}" TEMPLATE template0 ENCODING '${encoding}'`);
    await backUp();
    const { time } = await note(cluster, 'first');
    for (const { database, encoding, name } of points) {
      await note(cluster, encoding);
      await inUtf8(encoding === 'LATIN1' ? 'postgres' : database, `SELECT pg_create_restore_point('${name}')`);
    }
    await note(cluster, 'last');
    await archived(cluster);

    expect(await notesAt({ toTime: time })).toEqual(['first']);
    expect(await notesAt({ toName: 'café' })).toEqual(['first', 'LATIN1']);
    expect(await notesAt({ toName: 'naïve' })).toEqual(['first', 'LATIN1', 'SQL_ASCII']);
    expect(await notesAt({ toName: '東京', noRecover: true })).toEqual(['first', 'LATIN1', 'SQL_ASCII', 'EUC_JP']);
    expect(await drill()).toMatchObject({ ok: true, problem: null });
    expect(await doctor({ dir: cluster.dir, repos: [repo] })).toMatchObject({ ok: true });
  });
});
