import assert from 'node:assert';
import * as v from 'valibot';
import { beforeAll, expect, test } from 'vitest';
import { SegmentDigest } from '../../../src/archive/object.js';
import { crc32c } from '../../../src/common/crc32c.js';
import { parseControlFile } from '../../../src/postgres/control-file.js';
import { type DataDirectory, inspectDataDirectory } from '../../../src/postgres/data-directory.js';
import { digestSegment, joinDigests } from '../../../src/postgres/wal/digest.js';
import { WalRecordList, walkSegment } from '../../../src/postgres/wal/record-list.js';
import { headerFault, parseSegmentName, segmentName } from '../../../src/postgres/wal/segment.js';
import { parseHistory } from '../../../src/postgres/wal/timeline-history.js';
import { parseStored } from '../../../src/repository/format/json.js';
import { padUntil, readSegments, SEGMENT_BYTES, startWalCluster } from '../../postgres/wal/samples.js';
import { sized } from '../../support/soak.js';
import { fuzz, mutateBytes, mutateJson } from './mutations.js';

const INPUTS = sized({ slice: 1000, soak: 60_000 });
let data: DataDirectory;
let segments: Awaited<ReturnType<typeof readSegments>>;

beforeAll(async () => {
  const { cluster, startLsn } = await startWalCluster();
  const writeEvents = async () => {
    await cluster.sql("SELECT pg_create_restore_point('point'), txid_current()");
    await cluster.sql("BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'p'");
    await cluster.sql("COMMIT PREPARED 'p'");
    await cluster.sql('CHECKPOINT');
  };
  await padUntil(cluster, 48, SEGMENT_BYTES);
  await writeEvents();
  await writeEvents();
  segments = await readSegments(cluster, startLsn);
  data = await inspectDataDirectory(cluster.dir);
});

test('a pg_control with a good CRC is refused, or has sizes and a time that can be worked with', async () => {
  const crcAt = data.version >= 18 ? 292 : 288;
  await fuzz('pg_control', INPUTS, (dice) => {
    const bytes = mutateBytes(data.control.bytes.subarray(0, 320), dice);
    if (bytes.length >= crcAt + 4) bytes.writeUInt32LE(crc32c(bytes.subarray(0, crcAt)), crcAt);
    const control = parseControlFile(bytes);
    if (!control) return null;
    const { timeline, redoLsn, walSegmentSize, pageSize, blocksPerSegment, modifiedAt } = control;
    const { startLsn } = parseSegmentName(segmentName({ timeline, startLsn: redoLsn }, walSegmentSize), walSegmentSize);
    assert.equal(startLsn, redoLsn - (redoLsn % BigInt(walSegmentSize)));
    assert(32768 % pageSize === 0 && blocksPerSegment > 0);
    return modifiedAt.toISOString();
  });
});

test("a segment's header is accepted only with this cluster's magic, position, identifier and size", async () => {
  const [{ bytes, options }] = segments;
  await fuzz('WAL headers', INPUTS, (dice) => {
    const header = mutateBytes(bytes.subarray(0, 48), dice);
    if (headerFault(header, data, { timeline: 1, startLsn: options.startLsn })) return null;
    for (const [start, end] of [
      [0, 2],
      [8, 16],
      [24, 36],
    ])
      assert(header.subarray(start, end).equals(bytes.subarray(start, end)));
  });
});

test('changed WAL records give a summary that can be stored', async () => {
  const { bytes, options, previous, own } = segments[1];
  const used = bytes.subarray(0, bytes.findLastIndex((byte) => byte !== 0) + 1);
  await fuzz('WAL records', INPUTS, async (dice) => {
    const segment = Buffer.concat([mutateBytes(used, dice)], 4 * 8192);
    const summary = joinDigests(previous, digestSegment(segment, options));
    v.parse(SegmentDigest, JSON.parse(JSON.stringify(summary)));
    const records = await WalRecordList.of(walkSegment(segment, options.startLsn), async () => null);
    for (const record of records.forwards())
      assert(record.endLsn > record.lsn && record.event(options.version) !== undefined);
    return summary.lastRecordLsn === own.lastRecordLsn ? summary : null;
  });
});

test('a stored summary is refused, or joins with its neighbour', async () => {
  const pair = segments.slice(0, 2).map(({ own }) => own);
  expect(pair).toMatchObject([{ tail: {} }, { head: {} }]);
  await fuzz('WAL summaries', INPUTS, (dice) => {
    const [first, second] = parseStored(
      'summary',
      v.tuple([SegmentDigest, SegmentDigest]),
      String(mutateJson(pair, dice)),
    );
    return joinDigests(first, second);
  });
});

test('a history file is refused, or gives ancestors in order', async () => {
  const sample = Buffer.from(
    '1\t0/3000158\tno recovery target\n\n# note\n2\t1/A0\tat "x"\n7\t0/5000000\tbefore 2026\n',
  );
  await fuzz('history files', INPUTS, (dice) => {
    const ancestors = parseHistory('00000009.history', String(mutateBytes(sample, dice)));
    for (const [i, { timeline, endLsn }] of ancestors.entries()) {
      const next = ancestors[i + 1] ?? { timeline: 9, endLsn };
      assert(timeline > 0 && timeline < next.timeline && endLsn <= next.endLsn);
    }
  });
});

test('the longest history file that can be archived takes no time to speak of', () => {
  const text = Array.from({ length: 90_000 }, (_, i) => `${i + 1} 0/1\n`).join('');
  const before = process.cpuUsage();
  expect(parseHistory('FFFFFFFF.history', text)).toHaveLength(90_000);
  expect(process.cpuUsage(before).user).toBeLessThan(3e6);
});
