import { expect, test, vi } from 'vitest';
import { parseCommandLine } from '../../../src/cli/options/command-line.js';
import { printable } from '../../../src/cli/output/escape.js';
import { list, push, restore, verify } from '../../../src/index.js';

vi.mock('../../../src/index.js', () => ({ push: vi.fn(), restore: vi.fn(), list: vi.fn(), verify: vi.fn() }));

/** What the command prints when the library's function of the same name returns `result`. */
async function render(args, result, env = {}) {
  ({ list, push, restore, verify })[args[0]].mockResolvedValue(result);
  const { lines } = await parseCommandLine(args, env)({}, () => {});
  return lines.map(printable).join('\n');
}

const RECOVERY = {
  target: { kind: 'time', value: '2026-10-18T02:30:00.123456+08:00' },
  timeline: 2,
  standby: false,
  segments: 12,
  reachesTime: '2026-10-17T18:29:59.000001Z',
  leftToServer: '--no-recover was given',
  restoreCommand: 'direct-backup wal-fetch %f "%p"',
  serverNeeds: ['Credentials for the bucket.'],
};
const RESTORED = {
  id: 'B1',
  dir: '/pg/data',
  files: 3,
  bytesTotal: 2 ** 30,
  bytesWritten: 2 ** 20,
  seconds: 12,
  postgres: { version: 18 },
  tablespaces: [],
  droppedDatabases: [],
  dryRun: false,
  recovery: RECOVERY,
  repos: [],
};

test('restore says what it chose, and what the server needs', async () => {
  expect(await render(['restore', '/pg/data', '--delta'], RESTORED)).toBe(`Restored backup B1 into /pg/data
  1.00 GiB in 3 files, checked and 1.00 MiB of it written in 12s

Replay is left to the server, because --no-recover was given. Once started, it recovers:
  target        2026-10-18 02:30:00.123456+08:00
  timeline      2
  WAL           12 segments from the archive
  reaches       2026-10-17 18:29:59.000001+00
  then          accepts writes
  fetches with  direct-backup wal-fetch %f "%p"
  to run it     Credentials for the bucket.

Start the server with PostgreSQL 18, as the user who owns the directory:
  pg_ctl -D /pg/data start`);
});

test('a dry run says what it would do, and not how to start a server', async () => {
  const target = { kind: 'backup-end', value: null };
  const recovery = {
    target,
    timeline: 1,
    standby: false,
    segments: 0,
    serverNeeds: [],
    newTimeline: 3,
    leftToServer: null,
    reachesTime: RECOVERY.reachesTime,
  };
  const plan = { ...RESTORED, dryRun: true, recovery, tablespaces: [{ oid: 16400, location: '/mnt/fast' }] };
  expect(await render(['restore', '/pg/data', '--dry-run'], plan)).toBe(`Would restore backup B1 into /pg/data
  1.00 GiB in 3 files
  tablespace 16400 would be in /mnt/fast

It would be recovered:
  target    the end of the backup
  timeline  1
  WAL       none from the archive
  reaches   2026-10-17 18:29:59.000001+00
  then      accepts writes, on timeline 3

Nothing was changed. Run it again without --dry-run to restore.`);
});

test.each([
  ['end', null, 'the end of the archived WAL'],
  ['lsn', '0/2000028', 'WAL position 0/2000028'],
  ['name', 'before\nupgrade', 'restore point "before\\nupgrade"'],
  ['xid', '731', 'transaction 731'],
  ['before-xid', '731', 'just before transaction 731'],
])('a target of the kind %s is put in words', async (kind, value, words) => {
  const recovery = { ...RECOVERY, target: { kind, value } };
  expect(await render(['restore', 'dir'], { ...RESTORED, recovery })).toContain(`  target        ${words}\n`);
});

test('the options of one restore reach the library from flags, and never from the environment', async () => {
  const flags = [
    '--to-time',
    '2026-10-18 02:30:00.000001+08',
    '--timeline',
    '10',
    '--allow-gap',
    '--standby',
    '--no-recover',
  ];
  const names = ['TO_LSN', 'TO_NAME', 'TO_XID', 'TO_END', 'TO_BACKUP_END', 'DELTA', 'DISCARD_WAL', 'DRY_RUN'];
  for (const variable of names.map((name) => `DIRECT_BACKUP_${name}`))
    await expect(render(['restore', 'dir', ...flags], RESTORED, { [variable]: '1' })).rejects.toThrow(
      `${variable} is never read`,
    );
  await render(['restore', 'dir', ...flags], RESTORED);
  const toTime = '2026-10-18T02:30:00.000001+08:00';
  expect(restore.mock.lastCall).toEqual([
    { dir: 'dir', toTime, timeline: 10, allowGap: true, standby: true, noRecover: true, tablespaceMap: {} },
  ]);
});

test('list shows the spans of each timeline, and the gaps', async () => {
  const span = (timeline, from, to) => ({ source: 'main', timeline, from: `2026-10-${from}Z`, to: `2026-10-${to}Z` });
  const gap = (firstMissing, lastMissing, cause, to) => ({
    source: 'main',
    timeline: 1,
    firstMissing,
    lastMissing,
    cause,
    from: '2026-10-17T09:00:00.5Z',
    to,
  });
  const text = await render(['list'], {
    backups: [],
    recoverable: [span(1, '17T01:00:00.5', '17T09:00:00.5'), span(12, '18T01:00:00.5', '18T01:00:00.5')],
    gaps: [gap('SEGMENT3', 'SEGMENT3', 'torn', '2026-10-18T01:00:00.5Z'), gap('SEGMENT5', 'SEGMENT8', 'missing', null)],
    sources: [],
  });
  expect(text).toContain(`
Recoverable times of main
  TIMELINE  FROM                      TO
         1  2026-10-17 01:00:00.5+00  2026-10-17 09:00:00.5+00
        12  2026-10-18 01:00:00.5+00  (that moment only)

GAP IN THE WAL of main, timeline 1
  not recoverable between 2026-10-17 09:00:00.5+00 and 2026-10-18 01:00:00.5+00
  SEGMENT3: torn
GAP IN THE WAL of main, timeline 1
  not recoverable after 2026-10-17 09:00:00.5+00
  SEGMENT5 to SEGMENT8: missing
Recovery cannot cross a gap.`);
});

test('verify counts the WAL, and names the times that a fault affects', async () => {
  const times = [
    { source: 'main', timeline: 1, from: '2026-10-17T01:00:00Z', to: '2026-10-18T01:00:00Z' },
    { source: 'main', timeline: 2, from: '2026-10-19T01:00:00Z', to: null },
  ];
  const problems = [{ object: 'wal/x', message: 'it is damaged', backups: [], files: [], times }];
  const result = { ok: false, backups: [], walFiles: 7, problems, bytesChecked: 1024, seconds: 1 };
  expect(await render(['verify'], result)).toContain(`it is damaged
  object: wal/x
  not recoverable: main, timeline 1, between 2026-10-17 01:00:00+00 and 2026-10-18 01:00:00+00
  not recoverable: main, timeline 2, after 2026-10-19 01:00:00+00

Checked 0 backups and 7 WAL files (1.00 KiB) in 1s: 1 problem`);
});

test.each([
  [['push', null], 'The next push will store those pages again. Run it now (direct-backup push DIR)'],
  [['push', 'full push'], 'would inherit it.\nTake a full backup now (direct-backup push DIR --full)'],
])('verify says which push cures the damage: %j', async (cures, advice) => {
  const problems = cures.map((cure) => ({ object: 'x', message: 'damaged', backups: [], files: [], times: [], cure }));
  const result = { ok: false, backups: [], walFiles: 0, problems, bytesChecked: 0, seconds: 1 };
  expect(await render(['verify'], result)).toContain(advice);
});

test('a push that is skipped says which role it found', async () => {
  expect(await render(['push', '/pg/data', '--if-role', 'primary'], { skipped: true, role: 'stopped' })).toBe(
    'Skipped /pg/data: no server is running there, and --if-role asks for a primary',
  );
});
