import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { archivingCluster, PATIENTLY, type Scenario } from '../wal-push/scenario.js';

let s: Scenario, names: string[];
beforeAll(async () => {
  s = await archivingCluster();
  names = await s.finishSegments(4);
});

test.each([
  ["another version's magic number", 0, 'does not begin like a WAL segment'],
  ['another segment size', 34, 'another segment size'],
])('a segment whose header has %s is refused', async (_, at, why) => {
  const path = `${await s.cluster.ownedDir()}/${names[0]}`;
  const segment = readFileSync(s.walPath(names[0]));
  writeFileSync(path, segment.fill(segment[at] ^ 0x20, at, at + 1));
  await expect(s.archive.storeFrom(s.data, path)).rejects.toMatchObject({
    code: 'WAL_INVALID',
    message: expect.stringContaining(why),
  });
});

test("a segment of another timeline is fetched, though the prefetcher holds its namesake and its header is its parent's", async () => {
  const forked = names[1].replace(/^00000001/, '0000001A');
  writeFileSync(s.walPath(forked), readFileSync(s.walPath(names[1])).fill(1, 2 ** 20 - 8));
  for (const name of [...names, forked]) await s.archive.storeFrom(s.data, s.walPath(name));
  await s.fetch(names[0], '--prefetch', '2');
  const spooled = () => readdirSync(`${s.cluster.dir}/pg_stat_tmp`, { recursive: true }).map((path) => basename(path));
  await expect.poll(spooled, PATIENTLY).toContain(names[1]);

  expect(await s.fetch(forked, '--prefetch', '2')).toMatchObject({ status: 0 });
  expect([s.restoredIs(forked), s.restoredIs(names[1])]).toEqual([true, false]);
});
