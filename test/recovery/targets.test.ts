import { existsSync } from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { formatTime, parseTimestamp } from '../../src/common/time.js';
import { list, restore, verify } from '../../src/index.js';
import { newPath, valueIn } from '../operations/push/scenario.js';
import { OLDEST_VERSIONS } from '../support/cluster.js';
import { archived, archivingCluster, note } from './story.js';

describe.each(OLDEST_VERSIONS)('on PostgreSQL %i', (version) => {
  let story: Awaited<ReturnType<typeof archivingCluster>>;
  const at: Record<string, Awaited<ReturnType<typeof note>>> = {};
  const ids: string[] = [];

  beforeAll(async () => {
    story = await archivingCluster({ version });
    const { cluster } = story;
    at.a = await note(cluster, 'a');
    ids.push((await story.backUp()).id);
    at.b = await note(cluster, 'b');
    await cluster.sql("SELECT pg_create_restore_point('it''s after b')");
    at.c = await note(cluster, 'c');
    await archived(cluster);
    ids.push((await story.backUp()).id);
    at.d = await note(cluster, 'd');
    at.e = await note(cluster, 'e');
    await archived(cluster);
  });

  test('a moment between two commits has the first and not the second, from the newest backup before it', async () => {
    expect(await story.recover({ toTime: at.b.time })).toMatchObject({ id: ids[0], notes: ['a', 'b'] });
    expect(await story.recover({ toTime: at.d.time })).toMatchObject({ id: ids[1], notes: ['a', 'b', 'c', 'd'] });
  });

  test('a name, a transaction and an LSN each find their own backup', async () => {
    expect(await story.recover({ toName: "it's after b" })).toMatchObject({ id: ids[0], notes: ['a', 'b'] });
    expect(await story.recover({ toXid: at.c.xid })).toMatchObject({ id: ids[0], notes: ['a', 'b', 'c'] });
    expect(await story.recover({ toLsn: at.d.lsn })).toMatchObject({ id: ids[1], notes: ['a', 'b', 'c', 'd'] });
  });

  test('with no target all WAL is replayed, from whichever backup, onto a new timeline with archiving off', async () => {
    const { notes, server, recovery, warnings } = await story.recover({ backup: ids[0] });
    expect(notes).toEqual(['a', 'b', 'c', 'd', 'e']);
    expect(recovery).toMatchObject({ target: { kind: 'end' }, timeline: 1, standby: false });
    expect(warnings).toEqual([expect.stringContaining('ARCHIVING IS OFF')]);
    expect(await valueIn(server, 'pg_walfile_name(pg_current_wal_lsn())')).toMatch(/^00000002/);
    expect(await valueIn(server, "current_setting('archive_mode')")).toBe('off');
  });

  test("a backup's own end can be the target, and pg_verifybackup accepts a backup whose WAL was archived", async () => {
    expect((await story.recover({ backup: ids[0], toBackupEnd: true })).notes).toEqual(['a']);
    const { dir, postgres } = await restore({ dir: await newPath(), repo: story.repo, noRecover: true });
    expect(postgres.archivedUntilLsn).not.toBeNull();
    expect((await story.cluster.verifyBackup(dir)).stdout).toContain('successfully verified');
  });

  test('list gives one span, from the first backup to the last commit, and verify reads the WAL', async () => {
    const { backups, recoverable, gaps } = await list({ repo: story.repo });
    expect(recoverable).toMatchObject([{ timeline: 1, from: backups[0].postgres.stopTime }]);
    expect(parseTimestamp(recoverable[0].to)).toBeGreaterThan(parseTimestamp(at.d.time));
    expect(parseTimestamp(recoverable[0].to)).toBeLessThanOrEqual(parseTimestamp(at.e.time));
    expect(gaps).toEqual([]);
    const { ok, walFiles } = await verify({ repo: story.repo });
    expect(ok).toBe(true);
    expect(walFiles).toBeGreaterThan(4);
  });

  test('both ends of the span that list gives can be recovered', async () => {
    const [{ from, to }] = (await list({ repo: story.repo })).recoverable;
    expect((await story.recover({ toTime: from })).notes).toEqual(['a']);
    expect((await story.recover({ toTime: to })).notes).toEqual(['a', 'b', 'c', 'd', 'e']);
  });

  test('an unreachable target is explained, with the nearest reachable one, before anything is written', async () => {
    const [span] = (await list({ repo: story.repo })).recoverable;
    const [from, to] = [span.from, span.to].map(formatTime);
    const dir = await newPath();
    for (const [options, why, nearest] of [
      [{ toTime: at.a.time }, 'no backup ended before it', from],
      [{ toTime: at.e.time }, 'no commit after it', to],
      [{ toTime: at.b.time, backup: ids[1] }, 'not on the way there', '--to-end'],
      [{ toName: 'after b' }, 'no such restore point', '"it\'s after b"'],
      [{ toXid: 999_999 }, 'no such commit', to],
      [{ toLsn: 'FF/0' }, 'no record at or after it', 'the last LSN'],
      [{ timeline: 7 }, 'no timeline 7', 'its timelines are 1'],
    ] as const) {
      await expect(restore({ dir, repo: story.repo, ...options })).rejects.toMatchObject({
        code: 'TARGET_UNREACHABLE',
        message: expect.stringContaining(why),
        hint: expect.stringContaining(nearest),
      });
    }
    expect(existsSync(dir)).toBe(false);
  });

  test('a dry run says what would happen and writes nothing', async () => {
    const { dir, id, dryRun, bytesWritten, recovery } = await story.dryRun({ toTime: at.b.time });
    expect({ id, dryRun, bytesWritten }).toEqual({ id: ids[0], dryRun: true, bytesWritten: 0 });
    expect(recovery).toMatchObject({ target: { kind: 'time' }, timeline: 1, newTimeline: 2, leftToServer: null });
    expect(existsSync(dir)).toBe(false);
  });
});

test('a restore point is found in a segment that has more of them than its summary lists', async () => {
  const { cluster, backUp, dryRun } = await archivingCluster();
  await backUp();
  await cluster.sql("SELECT pg_create_restore_point('point ' || n) FROM generate_series(1, 150) n");
  await archived(cluster);
  expect((await dryRun({ toName: 'point 150' })).recovery.segments).toBe(2);
});

test.each([
  { toTime: '2026-10-18 02:30' },
  { toTime: '2026-02-30T00:00Z' },
  { toLsn: '12' },
  { toXid: 'x' },
  { toName: 'n'.repeat(64) },
  { toName: 'n', toEnd: true },
  { timeline: 0 },
])('%o is refused as wrong usage', async (options) => {
  await expect(restore({ dir: await newPath(), repo: await newPath(), ...options })).rejects.toMatchObject({
    code: 'USAGE',
  });
});
