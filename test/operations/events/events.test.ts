import { readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { type EventsOptions, type EventsResult, events } from '../../../src/index.js';
import { runCli } from '../../support/cli.js';
import { CLIENT_VERSIONS, DEFAULT_VERSION, POSTGRES_VERSIONS } from '../../support/cluster.js';
import { postgresProgram } from '../../support/servers/tools.js';
import { tempDir } from '../../support/temp.js';
import { MIN_ROWS, playHistory } from './history.js';
import { brief } from './scenario.js';

describe.each(POSTGRES_VERSIONS)('on PostgreSQL %i', (version) => {
  let history: Awaited<ReturnType<typeof playHistory>>;
  let all: EventsResult;
  const find = async (options: EventsOptions) =>
    (await events({ repo: history.repo, minRows: MIN_ROWS, ...options })).events;

  beforeAll(async () => {
    history = await playHistory(version);
    all = await events({ repo: history.repo, minRows: MIN_ROWS });
  });

  test('every mistake is listed under the name that its table had, and nothing else is', () => {
    expect(all.events.map(brief)).toEqual(history.expected);
    expect(all.events.find(({ kind }) => kind === 'restore-point')?.name).toBe('before the migration');
  });

  test('it says where the WAL begins and ends, and which transaction began before that', () => {
    expect(all.warnings).toEqual([
      expect.stringMatching(/^nothing is listed before .*, when backup \w+.* ended/),
      expect.stringContaining(`transaction ${history.spanning} began before backup`),
      expect.stringMatching(/^the archive ends at /),
    ]);
  });

  test.runIf(CLIENT_VERSIONS.includes(version))('counts and positions are those of pg_waldump', async () => {
    const { file, fromLsn, toLsn } = history.orders;
    const { stdout } = await history.cluster.run('pg_waldump', [
      '-p',
      join(history.cluster.dir, 'pg_wal'),
      '-s',
      fromLsn,
      '-e',
      toLsn,
    ]);
    const listed = all.events.filter(({ table }) => table === 'public.orders').slice(0, 2);
    const dumped = listed.map(({ xid, kind }) => {
      const own = stdout.split('\n').filter((line) => new RegExp(`tx: +${xid},`).test(line));
      const change = new RegExp(`desc: (HOT_)?${kind.toUpperCase()}.* rel \\d+/\\d+/${file} `);
      const lsn = /lsn: (\S+),/.exec(own.find((line) => line.includes('desc: COMMIT')) ?? '')?.[1];
      return { rows: own.filter((line) => change.test(line)).length, lsn: lsn?.replace(/\/0+/, '/') };
    });
    expect(dumped).toHaveLength(2);
    expect(listed).toMatchObject(dumped);
  });

  // The rest does not differ by version.
  if (version !== DEFAULT_VERSION) return;

  describe('narrowed', () => {
    test.each<[EventsOptions, string[]]>([
      [{ minRows: undefined, table: 'ORDERS' }, ['delete public.orders', 'update public.orders']],
      [
        { table: 'parted' },
        ['delete public.parted', 'update public.parted_0', 'truncate public.parted_3', 'drop-database null'],
      ],
      [{ table: ['late.*', 'public.sales'], dbname: 'postgres' }, ['delete late.born', 'truncate late.born']],
      [{ dbname: 'user=nobody dbname=shop' }, ['delete gone.sales', 'drop-database null']],
    ])('by %j', async (options, listed) => {
      expect((await find(options)).map(({ kind, table }) => `${kind} ${table}`)).toEqual(listed);
    });

    test('by time, with both ends', async () => {
      expect(await find({ since: all.events[2]?.time, until: all.events[5]?.time })).toEqual(all.events.slice(2, 6));
    });

    test.each<[EventsOptions, string]>([
      [{ since: 'noon' }, 'is not a time with an offset'],
      [{ since: new Date(2), until: new Date(1) }, 'is later than --until'],
      [{ minRows: 0.5 }, 'cannot be 0.5'],
      [{ table: 'a.b.c' }, 'is not the name of a table'],
    ])('but not by %j', async (options, message) => {
      await expect(find(options)).rejects.toMatchObject({ code: 'USAGE', message: expect.stringContaining(message) });
    });
  });

  test('the last line gets back even a database that was dropped', async () => {
    const { repo } = history;
    const { stdout } = await runCli(['events', '--repo', repo, '--since', '1 hour ago']);
    const { xid } = all.events.at(-1) ?? {};
    expect(stdout).toMatch(/^TIME \(UTC\) +XID +DATABASE +WHAT\n/);
    expect(stdout).toMatch(/\n[\d-]{10} [\d:]{8} +\d+ +postgres +DELETE 6,000 rows of public.orders\n/);
    expect(stdout).not.toContain('private');
    const line = stdout.trimEnd().split('\n').at(-1) ?? '';
    expect(line).toBe(
      `direct-backup extract --repo ${repo} --dbname shop --before-xid ${xid} --output back-${xid}.sql`,
    );

    const cwd = await tempDir();
    const env = {
      DIRECT_BACKUP_PG_BIN: dirname(postgresProgram(version, 'postgres')),
      TMPDIR: await history.cluster.ownedDir(),
    };
    const { status, stderr } = await runCli(line.split(' ').slice(1), { cwd, env });
    expect(status, stderr).toBe(0);
    expect(await readFile(join(cwd, `back-${xid}.sql`), 'utf8')).toContain('\n2500\t');
  });
});
