import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { digestSegment, joinDigests } from '../../../src/postgres/wal/digest.js';
import { formatLsn, parseLsn } from '../../../src/postgres/wal/lsn.js';
import { segmentName, segmentsBetween } from '../../../src/postgres/wal/segment.js';
import { startCluster } from '../../support/cluster.js';
import { hasClientPrograms } from '../../support/servers/tools.js';

export const SEGMENT_BYTES = 2 ** 20;
export const PAGE_BYTES = 8192;
/** The headers and the prefix of a long logical message. */
const MESSAGE_OVERHEAD_BYTES = 55;

// pg_waldump prints local times.
process.env.TZ = 'UTC';

/** A cluster with small segments that keeps them all, and the position at which a new one has just begun. */
export async function startWalCluster(version?) {
  const cluster = await startCluster({
    version,
    checksums: false,
    initdbArgs: ['--wal-segsize=1'],
    settings: {
      wal_level: 'logical',
      autovacuum: 'off',
      max_prepared_transactions: 2,
      min_wal_size: '1GB',
      wal_keep_size: '1GB',
    },
  });
  await cluster.sql("SELECT pg_logical_emit_message(false, 'p', ''), pg_switch_wal()");
  const lsn = await insertLsn(cluster);
  return { cluster, startLsn: lsn - (lsn % BigInt(SEGMENT_BYTES)) };
}

export async function insertLsn(cluster) {
  return parseLsn((await cluster.sql('SELECT pg_current_wal_insert_lsn() AS lsn'))[0].lsn);
}

/** Writes WAL until the next record will begin `leftBytes` before the end of a page or a segment. */
export async function padUntil(cluster, leftBytes, unitBytes) {
  await cluster.sql(`DO $$ DECLARE gap int; BEGIN LOOP
    gap := ${unitBytes} - (pg_current_wal_insert_lsn() - '0/0') % ${unitBytes} - ${leftBytes};
    EXIT WHEN gap = 0;
    PERFORM pg_logical_emit_message(false, 'p', repeat('x', CASE
      WHEN gap BETWEEN 400 AND ${PAGE_BYTES - leftBytes} THEN gap - ${MESSAGE_OVERHEAD_BYTES} ELSE 2000 END));
  END LOOP; END $$`);
}

/** Ends the current segment and returns all from `startLsn` on, each with its own digest and the joined one. */
export async function readSegments(cluster, startLsn) {
  const [{ lsn }] = await cluster.sql("SELECT pg_logical_emit_message(false, 'p', ''), pg_switch_wal() AS lsn");
  const segments = [];
  for (const segment of segmentsBetween(1, startLsn, parseLsn(lsn), SEGMENT_BYTES)) {
    const bytes = await readFile(join(cluster.dir, 'pg_wal', segmentName(segment, SEGMENT_BYTES)));
    const options = { version: cluster.version, startLsn: segment.startLsn };
    const own = digestSegment(bytes, options);
    const previous = segments.at(-1)?.joined ?? null;
    segments.push({ bytes, options, own, previous, joined: joinDigests(previous, own) });
  }
  return segments;
}

/** The records from `fromLsn` on, in pg_waldump's words. Without that program, pg_walinspect gives the same. */
async function describeRecords(cluster, fromLsn, untilLsn): Promise<string[][]> {
  const [start, end] = [fromLsn, untilLsn].map(formatLsn);
  if (hasClientPrograms(cluster.version)) {
    const args = [`--path=${join(cluster.dir, 'pg_wal')}`, `--start=${start}`, `--end=${end}`];
    const { stdout } = await cluster.run('pg_waldump', args);
    const line = /^rmgr: (\w+) +len \S+ +\d+\/ *(\d+), tx: +(\d+), lsn: (\S+), prev \S+ desc: (.*)$/gm;
    return [...stdout.matchAll(line)].map((match) => match.slice(1));
  }
  const rows = await cluster.sql(`CREATE EXTENSION IF NOT EXISTS pg_walinspect; SET timezone = 'UTC';
    SELECT resource_manager, record_length, xid, start_lsn, concat(record_type, ' ', description)
    FROM pg_get_wal_records_info('${start}', '${end}')`);
  return rows.map(Object.values);
}

/** The records of `segments` according to PostgreSQL. */
export async function dumpRecords(cluster, segments) {
  const untilLsn = segments.at(-1).options.startLsn + BigInt(SEGMENT_BYTES);
  const lines = await describeRecords(cluster, segments[0].options.startLsn, untilLsn);
  return lines.map(([manager, bytes, xid, lsnText, description]) => {
    const lsn = parseLsn(lsnText);
    const end = /^(?:COMMIT|ABORT)(?:_PREPARED (\d+):)? (\S+) ([\d:]+)\.?(\d*)/.exec(description);
    return {
      lsn,
      lastByteLsn: lastByteOf(lsn, Number(bytes)),
      text: `${manager} ${description}`,
      end: end && {
        xid: Number(end[1] ?? xid),
        timeUs: Date.parse(`${end[2]}T${end[3]}Z`) * 1000 + Number(end[4].padEnd(6, '0')),
      },
    };
  });
}

function lastByteOf(lsn, bytes) {
  const room = PAGE_BYTES - Number(lsn % BigInt(PAGE_BYTES));
  if (bytes <= room) return lsn + BigInt(bytes - 1);
  const pageLsn = lsn + BigInt(room);
  return lastByteOf(pageLsn + (pageLsn % BigInt(SEGMENT_BYTES) === 0n ? 40n : 24n), bytes - room);
}
