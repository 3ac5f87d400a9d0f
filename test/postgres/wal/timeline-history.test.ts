import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parseLsn } from '../../../src/postgres/wal/lsn.js';
import { historyName, parseHistory } from '../../../src/postgres/wal/timeline-history.js';
import { startCluster } from '../../support/cluster.js';

test('the history that a promotion writes names the parent and the fork', async () => {
  const primary = await startCluster();
  const standby = await primary.standby();
  await standby.sql('SELECT pg_promote()');
  const [{ lsn }] = await standby.sql('SELECT pg_last_wal_replay_lsn() AS lsn');
  const text = await readFile(join(standby.dir, 'pg_wal', historyName(2)), 'utf8');
  expect(parseHistory(historyName(2), text)).toEqual([{ timeline: 1, endLsn: parseLsn(lsn) }]);
});

test('timelines are hexadecimal in the name and decimal inside, between comments and blank lines', () => {
  expect(historyName(26)).toBe('0000001A.history');
  expect(parseHistory('0000001A.history', '# note\n1\t0/3000000\tat restore point "a"\n\n  25\tA/b0\r\n')).toEqual([
    { timeline: 1, endLsn: 0x3000000n },
    { timeline: 25, endLsn: 0xa000000b0n },
  ]);
});

test.each([
  ['00000003.history', '1\n', 'line 1 is not a timeline and a WAL position'],
  ['00000003.history', '1\t0/1\n2\t0/123456789\n', 'line 2 is not a timeline and a WAL position'],
  ['00000003.history', '2\t0/1\n1\t0/2\n', 'timeline 1 on line 2 is out of order'],
  ['00000003.history', '3\t0/1\n', 'timeline 3 on line 1 is out of order'],
  ['00000003.history', '0\t0/1\n', 'timeline 0 on line 1 is out of order'],
  ['3.history', '1\t0/1\n', 'its name is not like 00000002.history'],
])('%s with %j is refused', (name, text, why) => {
  expect(() => parseHistory(name, text)).toThrow(
    expect.objectContaining({ code: 'WAL_INVALID', message: `${name} is not a timeline history: ${why}` }),
  );
});
