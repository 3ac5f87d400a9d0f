import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import fc from 'fast-check';
import * as v from 'valibot';
import { beforeAll, describe, expect, test } from 'vitest';
import { SegmentDigest } from '../../../src/archive/object.js';
import { digestSegment, joinDigests } from '../../../src/postgres/wal/digest.js';
import { formatLsn, parseLsn } from '../../../src/postgres/wal/lsn.js';
import { WalRecordList, walkSegment } from '../../../src/postgres/wal/record-list.js';
import { joins } from '../../../src/postgres/wal/seam.js';
import { POSTGRES_VERSIONS } from '../../support/cluster.js';
import { dumpRecords, PAGE_BYTES, padUntil, readSegments, SEGMENT_BYTES, startWalCluster } from './samples.js';

const ANY_XID = { min: 0, max: 2 ** 32 - 1 };

const subtransactions = (count) =>
  `DO $$ BEGIN FOR i IN 1..${count} LOOP BEGIN INSERT INTO t VALUES (i); EXCEPTION WHEN others THEN END; END LOOP; END $$`;

const holds = ({ options }, lsn) => lsn >= options.startLsn && lsn < options.startLsn + BigInt(SEGMENT_BYTES);

/** The records that end in the last of `segments`. */
async function recordsIn(segments) {
  const walked = async (distance) => {
    const segment = segments.at(-1 - distance);
    return segment ? walkSegment(segment.bytes, segment.options.startLsn) : null;
  };
  return [...(await WalRecordList.of(await walked(0), walked)).forwards()];
}

const endOf = (record, { version }) => {
  const event = record.event(version);
  return event?.kind === 'transaction-end' ? { xid: event.xid, timeUs: event.timeUs } : null;
};

/** What the joined digest of `segment` must say, according to pg_waldump. */
function expectedOf(segment, allRecords) {
  const records = allRecords.filter((record) => holds(segment, record.lastByteLsn));
  const ends = records.flatMap((record) => record.end ?? []);
  const matching = (pattern) =>
    records.flatMap(({ text, lsn }) => (pattern.test(text) ? [[formatLsn(lsn), ...pattern.exec(text).slice(1)]] : []));
  const last = records.findLast((record) => holds(segment, record.lsn));
  const xids = ends.map((end) => end.xid);
  return {
    lastRecordLsn: last ? formatLsn(last.lsn) : null,
    lastCommitUs: ends.length > 0 ? Math.max(...ends.map((end) => end.timeUs)) : null,
    xids: ends.length > 0 ? { min: Math.min(...xids), max: Math.max(...xids) } : null,
    restorePoints: matching(/^XLOG RESTORE_POINT (.*)/).map(([lsn, name]) => ({ name, lsn })),
    newTablespaces: matching(/^Tablespace CREATE (\d+) "(.+)"/).map(([lsn, oid, location]) => ({
      oid: Number(oid),
      location,
      lsn,
    })),
    minimalLsn: matching(/^XLOG PARAMETER_CHANGE .*wal_level=minimal/)[0]?.[0] ?? null,
    isTruncated: false,
  };
}

async function expectAgreement(cluster, segments) {
  const records = await dumpRecords(cluster, segments);
  for (const segment of segments) {
    expect(segment.joined).toMatchObject(expectedOf(segment, records));
    expect(v.parse(SegmentDigest, JSON.parse(JSON.stringify(segment.joined)))).toEqual(segment.joined);
  }
  for (const [i, segment] of segments.entries()) {
    const found = await recordsIn(segments.slice(0, i + 1));
    expect(found.map((record) => ({ lsn: record.lsn, end: endOf(record, cluster) }))).toEqual(
      records.filter(({ lastByteLsn }) => holds(segment, lastByteLsn)).map(({ lsn, end }) => ({ lsn, end })),
    );
    expect(segment.own.seam.end).toBe('whole');
    if (i > 0) expect(joins(segments[i - 1].own.seam, segment.own.seam)).toBe(true);
  }
  return records;
}

describe.each(POSTGRES_VERSIONS)('PostgreSQL %i', (version) => {
  test('digests agree with pg_waldump wherever a page or a segment cuts a record', async () => {
    const { cluster, startLsn } = await startWalCluster(version);
    const session = await cluster.connect();
    await session.query("CREATE TABLE t (n int); SELECT pg_replication_origin_create('elsewhere')");
    const work = `CREATE TABLE gone (n int); DROP TABLE gone; ${subtransactions(3)}`;
    const prepared = `BEGIN; ${work}; PREPARE TRANSACTION 'p'`;
    const steps = [
      ['BEGIN; INSERT INTO t VALUES (1)', 'COMMIT'],
      [`BEGIN; ${work}`, 'ROLLBACK'],
      [prepared, "COMMIT PREPARED 'p'"],
      [prepared, "ROLLBACK PREPARED 'p'"],
      ['', "SELECT pg_create_restore_point('before the «big» change')"],
    ];
    const cuts = [8, 16, 24, 32].map((left) => [left, PAGE_BYTES]).concat([8, 32].map((left) => [left, SEGMENT_BYTES]));
    for (const [leftBytes, unitBytes] of cuts) {
      for (const [before, statement] of steps) {
        await session.query(before);
        await padUntil(cluster, leftBytes, unitBytes);
        await session.query(statement);
      }
    }
    await session.query("SELECT pg_replication_origin_session_setup('elsewhere')");
    for (const statement of steps.flat()) await session.query(statement);
    await session.query('BEGIN; SAVEPOINT s; INSERT INTO t VALUES (1); ROLLBACK TO s; COMMIT');
    await session.query(`CREATE TABLESPACE space LOCATION '${await cluster.ownedDir()}'`);
    await session.end();
    for (const setting of ['wal_level = minimal', 'max_wal_senders = 0'])
      await cluster.sql(`ALTER SYSTEM SET ${setting}`);
    await cluster.stop();
    await cluster.start();

    const segments = await readSegments(cluster, startLsn);
    const records = await expectAgreement(cluster, segments);
    const straddling = records.filter(
      (record) => !segments.some((s) => holds(s, record.lsn) && holds(s, record.lastByteLsn)),
    );
    expect(straddling.map(({ text }) => text.split(' ')[1])).toEqual(
      expect.arrayContaining(['COMMIT', 'ABORT', 'COMMIT_PREPARED', 'ABORT_PREPARED', 'RESTORE_POINT']),
    );
    expect(segments.flatMap(({ joined }) => joined.newTablespaces)).toHaveLength(1);
    expect(segments.filter(({ joined }) => joined.minimalLsn)).toHaveLength(1);
  });

  test('checkpoints, restore points and prepares are activity, and no time target stops at them', async () => {
    const { cluster, startLsn } = await startWalCluster(version);
    const now = async () => Number((await cluster.sql('SELECT extract(epoch FROM now()) AS s'))[0].s) * 1e6;
    for (const statement of ['CHECKPOINT', "SELECT pg_create_restore_point('a')", "BEGIN; PREPARE TRANSACTION 'p'"]) {
      const fromUs = await now();
      await cluster.sql(statement);
      const { joined } = (await readSegments(cluster, startLsn)).at(-1);
      expect(joined).toMatchObject({ lastCommitUs: null, xids: null });
      expect(joined.lastActivityUs).toBeGreaterThan(fromUs - (statement === 'CHECKPOINT' ? 1.1e6 : 0));
      expect(joined.lastActivityUs).toBeLessThan(await now());
    }
  });
});

test.each(POSTGRES_VERSIONS)(
  'a record that a crash of PostgreSQL %i left unfinished is passed over',
  async (version) => {
    const { cluster, startLsn } = await startWalCluster(version);
    await cluster.sql('CHECKPOINT');
    await cluster.sql(`SELECT pg_logical_emit_message(true, 'p', repeat('x', ${2.5 * SEGMENT_BYTES}))`);
    const [{ name }] = await cluster.sql('SELECT pg_walfile_name(pg_current_wal_insert_lsn()) AS name');
    await cluster.stop('immediate');
    const walDir = join(cluster.dir, 'pg_wal');
    for (const file of await readdir(walDir)) if (/^0/.test(file) && file >= name) await rm(join(walDir, file));
    await cluster.start();
    await cluster.sql('CREATE TABLE after_crash ()');
    const records = await expectAgreement(cluster, await readSegments(cluster, startLsn));
    expect(records.map(({ text }) => text)).toContainEqual(expect.stringContaining('OVERWRITE_CONTRECORD'));
  },
);

test.each([
  { count: 1000, leftBytes: 4000, isExact: true },
  { count: 1000, leftBytes: 64, isExact: false },
  { count: 300_000, leftBytes: 64, isExact: false },
])('a prepared commit of $count subtransactions cut after $leftBytes bytes is found', async (options) => {
  const { cluster, startLsn } = await startWalCluster();
  await cluster.sql('CREATE UNLOGGED TABLE t (n int)');
  await cluster.sql(`BEGIN; ${subtransactions(options.count)}; PREPARE TRANSACTION 'p'`);
  const xid = Number((await cluster.sql('SELECT transaction FROM pg_prepared_xacts'))[0].transaction);
  await padUntil(cluster, options.leftBytes, SEGMENT_BYTES);
  await cluster.sql("COMMIT PREPARED 'p'");
  const segments = await readSegments(cluster, startLsn);
  const { lsn, end } = (await dumpRecords(cluster, segments)).findLast((record) => record.end);
  const last = segments.at(-1);
  expect(last.own.xids).toBeNull();
  expect(last.joined).toMatchObject({
    lastCommitUs: end.timeUs,
    xids: options.isExact ? { min: xid, max: xid } : ANY_XID,
  });
  const [commit] = await recordsIn(segments);
  expect([commit.lsn, endOf(commit, cluster)]).toEqual([lsn, { xid, timeUs: end.timeUs }]);
  expect(joinDigests({ ...last.previous, tail: { ...last.previous.tail, nextSegmentLsn: '0/0' } }, last.own)).toEqual(
    last.own,
  );
  expect(Math.max(...segments.map(({ joined }) => JSON.stringify(joined).length))).toBeLessThan(4096);
});

describe('one busy segment', () => {
  let segment = null;
  let records = [];
  const digestOf = (bytes, more = {}) => digestSegment(bytes, { ...segment.options, ...more });
  const offsetOf = (lsn) => Number(lsn - segment.options.startLsn);
  const endingBefore = (offset) => records.filter((record) => offsetOf(record.lastByteLsn) < offset);
  const essentials = ({ lastRecordLsn, lastCommitUs, xids }) => ({ lastRecordLsn, lastCommitUs, xids });

  beforeAll(async () => {
    const { cluster, startLsn } = await startWalCluster();
    await cluster.sql('CREATE TABLE t (body text)');
    await cluster.sql(`DO $$ BEGIN FOR i IN 1..1500 LOOP
      INSERT INTO t VALUES (repeat('x', i)); COMMIT;
      IF i % 5 = 0 THEN PERFORM pg_create_restore_point('point ' || i); END IF;
    END LOOP; END $$`);
    const segments = await readSegments(cluster, startLsn);
    [segment] = segments;
    records = await dumpRecords(cluster, segments);
  });

  test('lists its first 100 restore points and says so, or all on request', () => {
    const { restorePoints } = expectedOf(segment, records);
    expect(segment.own).toMatchObject({ restorePoints: restorePoints.slice(0, 100), isTruncated: true });
    expect(digestOf(segment.bytes, { listsAll: true })).toMatchObject({ restorePoints, isTruncated: false });
  });

  test('is torn by any bit that flips within a record', () => {
    const inOnePage = records.filter(({ lsn, lastByteLsn }) => lsn / 8192n === lastByteLsn / 8192n).slice(0, -1);
    fc.assert(
      fc.property(fc.constantFrom(...inOnePage.slice(0, 500)), fc.nat(), fc.nat(7), ({ lsn, lastByteLsn }, at, bit) => {
        const bytes = Buffer.from(segment.bytes);
        bytes[offsetOf(lsn) + (at % Number(lastByteLsn - lsn + 1n))] ^= 1 << bit;
        const digest = digestOf(bytes);
        expect(essentials(digest)).toEqual(essentials(expectedOf(segment, endingBefore(offsetOf(lsn)))));
        expect(digest.seam.end).toBe('torn');
      }),
      { seed: 4, numRuns: 100 },
    );
  });

  test('holds nothing under the name of another segment', () => {
    for (const distance of [BigInt(SEGMENT_BYTES), 1n << 32n]) {
      expect(digestOf(segment.bytes, { startLsn: segment.options.startLsn + distance }).lastRecordLsn).toBeNull();
    }
  });

  test('ends at a recycled page, a broken link or a torn commit', () => {
    const commitAt = offsetOf(
      records.find(({ end, lsn }) => end && offsetOf(lsn) > 400_000 && lsn % 8192n < 8000n).lsn,
    );
    const damages = [
      [40 * PAGE_BYTES, (bytes) => bytes.writeUInt32LE(40 * PAGE_BYTES, 40 * PAGE_BYTES + 8)],
      [commitAt, (bytes) => bytes.writeUInt32LE(8, commitAt + 8)],
      [commitAt, (bytes) => bytes.fill(0, commitAt + 28)],
    ];
    for (const [offset, damage] of damages) {
      const bytes = Buffer.from(segment.bytes);
      damage(bytes);
      expect(essentials(digestOf(bytes))).toEqual(essentials(expectedOf(segment, endingBefore(offset))));
    }
  });

  test('ends where junk takes over', () => {
    const junk = fc.uint8Array({ minLength: 16, maxLength: 64 });
    fc.assert(
      fc.property(fc.integer({ min: 0, max: SEGMENT_BYTES - 1 }), junk, (offset, pattern) => {
        const bytes = Buffer.from(segment.bytes).fill(pattern, offset);
        const changedAt = bytes.findIndex((byte, at) => at >= offset && byte !== segment.bytes[at]);
        expect(essentials(digestOf(bytes))).toEqual(essentials(expectedOf(segment, endingBefore(changedAt))));
      }),
      { seed: 4, numRuns: 60 },
    );
  });

  test('gives a valid digest whatever is overwritten or cut off', () => {
    const starts = [0, PAGE_BYTES, ...records.slice(0, 400).map(({ lsn }) => offsetOf(lsn))];
    const edit = fc.tuple(fc.constantFrom(0, ...starts), fc.nat(48), fc.uint8Array({ minLength: 1, maxLength: 4 }));
    const length = fc.oneof(fc.constant(SEGMENT_BYTES), fc.nat(SEGMENT_BYTES), fc.nat(64));
    fc.assert(
      fc.property(fc.array(edit, { maxLength: 4 }), length, (edits, bytesLeft) => {
        const whole = Buffer.from(segment.bytes);
        for (const [start, offset, junk] of edits) whole.set(junk, start + offset);
        const bytes = whole.subarray(0, bytesLeft);
        const digest = v.parse(SegmentDigest, JSON.parse(JSON.stringify(joinDigests(segment.own, digestOf(bytes)))));
        expect(digest.lastRecordLsn === null || holds(segment, parseLsn(digest.lastRecordLsn))).toBe(true);
      }),
      { seed: 4, numRuns: 600 },
    );
  });
});
