import { readdirSync, readFileSync } from 'node:fs';
import { appendFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startClusterAt } from '../../support/cluster.js';
import { s3Bucket } from '../../support/s3.js';
import { archivingCluster, flipBit, PATIENTLY, type Scenario } from '../wal-push/scenario.js';

function spoolsOf(dir: string) {
  const parent = join(dir, 'pg_stat_tmp');
  return readdirSync(parent).flatMap((name) => (name.includes('prefetch') ? join(parent, name) : []));
}

function spooled({ cluster }: Scenario) {
  return spoolsOf(cluster.dir).flatMap((spool) => readdirSync(spool).filter((name) => /^[0-9A-F]{24}$/.test(name)));
}

function prefetcherOf({ cluster }: Scenario) {
  return Number.parseInt(readFileSync(join(String(spoolsOf(cluster.dir)[0]), 'owner'), 'utf8'), 10);
}

async function archivedSegments(count: number) {
  const s = await archivingCluster();
  const names = await s.finishSegments(count);
  for (const name of names) await s.archive.storeFrom(s.data, s.walPath(name));
  return { s, names };
}

test('a recovery starts Node far less often than once a segment, and leaves no spool', async () => {
  const s = await archivingCluster({ repo: (await s3Bucket()).url });
  const copy = await s.cluster.ownedDir();
  await s.cluster.run('pg_basebackup', ['-D', copy, '--checkpoint=fast', '--no-sync']);
  for (const name of await s.finishSegments(20)) await s.archive.storeFrom(s.data, s.walPath(name));
  await writeFile(join(copy, 'recovery.signal'), '');
  const command = `${s.command} wal-fetch --repo ''${s.repo}'' %f "%p"`;
  await appendFile(join(copy, 'postgresql.auto.conf'), `restore_command = '${command}'\n`);

  const restored = await startClusterAt(copy);
  await expect.poll(() => restored.sql('SELECT pg_is_in_recovery() AS is'), PATIENTLY).toEqual([{ is: false }]);

  expect(await restored.sql('SELECT count(*)::int FROM marks')).toEqual([{ count: 20 }]);
  expect(s.nodeStarts()).toBeLessThan(5);
  await expect.poll(() => spoolsOf(copy), PATIENTLY).toEqual([]);
});

test('the spool holds only the window, which follows replay in both directions', async () => {
  const { s, names } = await archivedSegments(8);
  for (const at of [0, 1, 5, 2]) {
    const name = String(names[at]);
    expect(await s.fetch(name, '--prefetch', '2')).toMatchObject({ status: 0 });
    expect(s.restoredIs(name)).toBe(true);
    await expect.poll(() => spooled(s), PATIENTLY).toEqual(names.slice(at + 1, at + 3));
  }
  expect(s.nodeStarts()).toBe(1);
});

test('a miss is looked up afresh each time, and the prefetcher ends soon after one', async () => {
  const { s, names } = await archivedSegments(2);
  const late = String((await s.finishSegments(1)).at(-1));
  await s.fetch(String(names.at(-1)));

  expect(await s.fetch(late)).toMatchObject({ status: 1 });
  await s.archive.storeFrom(s.data, s.walPath(late));
  expect(await s.fetch(late)).toMatchObject({ status: 0 });
  expect(s.restoredIs(late)).toBe(true);
  expect(await s.fetch(late.replace(/^00000001/, '00000002'))).toMatchObject({ status: 1 });
  await expect.poll(() => spoolsOf(s.cluster.dir), { timeout: 15_000 }).toEqual([]);
});

test('damage ahead stops nothing until replay reaches it, and is then no miss', async () => {
  const { s, names } = await archivedSegments(3);
  const [first = '', second = '', third = ''] = names;
  await flipBit(join(s.repo, s.archive.objectOf(third)));

  expect(await s.fetch(first)).toMatchObject({ status: 0 });
  expect(await s.fetch(second)).toMatchObject({ status: 0 });
  expect(await s.fetch(third)).toMatchObject({ status: 126, stderr: expect.stringContaining('damaged') });
});

test('a killed prefetcher is replaced, and the spool of an earlier run is not used', async () => {
  const { s, names } = await archivedSegments(6);
  const fetch = (at: number) => s.fetch(String(names[at]), '--prefetch', '1');
  const killOnceItHas = async (at: number) => {
    await expect.poll(() => spooled(s), PATIENTLY).toEqual([names[at]]);
    process.kill(prefetcherOf(s), 'SIGKILL');
  };
  await fetch(0);
  await killOnceItHas(1);
  expect(await fetch(2)).toMatchObject({ status: 0 });
  await killOnceItHas(3);

  await flipBit(join(String(spoolsOf(s.cluster.dir)[0]), String(names[3])));
  await s.cluster.stop();
  await s.cluster.start();
  expect(await fetch(3)).toMatchObject({ status: 0 });
  expect(s.restoredIs(String(names[3]))).toBe(true);
  expect(s.nodeStarts()).toBe(3);
});

test('the prefetcher ends with the server', async () => {
  const { s, names } = await archivedSegments(2);
  await s.fetch(String(names[0]));
  await expect.poll(() => spooled(s), PATIENTLY).toEqual(names.slice(1));

  await s.cluster.stop('immediate');

  await expect.poll(() => spoolsOf(s.cluster.dir), { timeout: 15_000 }).toEqual([]);
});
