import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parseControlFile, readControlFile } from '../../src/postgres/control-file.js';
import { formatLsn } from '../../src/postgres/wal/lsn.js';
import { CLIENT_VERSIONS, startCluster } from '../support/cluster.js';

const initdbArgs = ['--wal-segsize=1'];

test.each(CLIENT_VERSIONS)('pg_control of PostgreSQL %i reads as pg_controldata reads it', async (version) => {
  const cluster = await startCluster({ version, initdbArgs });
  await cluster.stop();
  const { stdout } = await cluster.run('pg_controldata', [cluster.dir]);
  const control = await readControlFile(cluster.dir);

  expect(Object.fromEntries(stdout.split('\n').map((line) => line.split(/: +/)))).toMatchObject({
    'Database system identifier': control.systemId,
    'Catalog version number': `${control.catalogVersion}`,
    'Database cluster state': control.state,
    'Latest checkpoint location': formatLsn(control.checkpointLsn),
    "Latest checkpoint's REDO location": formatLsn(control.redoLsn),
    "Latest checkpoint's TimeLineID": `${control.timeline}`,
    'Minimum recovery ending location': formatLsn(control.minRecoveryLsn),
    'Database block size': `${control.pageSize}`,
    'Blocks per segment of large relation': `${control.blocksPerSegment}`,
    'Bytes per WAL segment': `${control.walSegmentSize}`,
    'max_connections setting': `${control.limits.max_connections}`,
    'max_worker_processes setting': `${control.limits.max_worker_processes}`,
    'max_wal_senders setting': `${control.limits.max_wal_senders}`,
    'max_prepared_xacts setting': `${control.limits.max_prepared_transactions}`,
    'max_locks_per_xact setting': `${control.limits.max_locks_per_transaction}`,
    'Data page checksum version': `${Number(control.checksums)}`,
  });
  for (let at = 0; at < control.layout.crcAt + 4; at++) {
    const flipped = Buffer.from(control.bytes);
    flipped[at] ^= 1 << (at % 8);
    expect(parseControlFile(flipped)).toBeNull();
    expect(parseControlFile(control.bytes.subarray(0, at))).toBeNull();
  }
});

test('a pg_control that stays damaged is given up on', async () => {
  const cluster = await startCluster({ checksums: false });
  await cluster.stop();
  const { bytes, checksums } = await readControlFile(cluster.dir);
  expect(checksums).toBe(false);
  await writeFile(join(cluster.dir, 'global/pg_control'), Buffer.from(bytes).fill(0, 32, 48));
  await expect(readControlFile(cluster.dir)).rejects.toMatchObject({ code: 'CONTROL_FILE_DAMAGED' });
});
