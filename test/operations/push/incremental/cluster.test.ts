import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push } from '../../../../src/index.js';
import { POSTGRES_VERSIONS, SAMPLED_VERSIONS, startCluster, startClusterAt } from '../../../support/cluster.js';
import { s3Bucket } from '../../../support/s3.js';
import { MIB } from '../../../support/trees.js';
import { catchUp, expectSoundBank, newPath, openBank, restoreAndStart, underLoad, valueIn } from '../scenario.js';
import { PAGE, settle } from './story.js';

const summarizes = (version: number) => version >= 17;
const SUM = 'SELECT sum(abalance) FROM pgbench_accounts';

async function bank(version = Math.max(...POSTGRES_VERSIONS)) {
  const settings = summarizes(version) ? { summarize_wal: 'on', autovacuum: 'off' } : { autovacuum: 'off' };
  const cluster = await startCluster({ version, settings });
  await openBank(cluster);
  await cluster.sql('CHECKPOINT');
  return cluster;
}

const deposit = (cluster, account: number) =>
  cluster.sql(`UPDATE pgbench_accounts SET abalance = abalance + ${account} WHERE aid = ${account}`);

// The first with WAL summaries too.
test.each(POSTGRES_VERSIONS.filter((version) => version === 17 || SAMPLED_VERSIONS.includes(version)))(
  'incrementals of PostgreSQL %i under load restore to a sound bank',
  async (version) => {
    const [cluster, { url }] = [await bank(version), await s3Bucket()];
    await settle();
    const full = await push({ dir: cluster.dir, repos: [url] });
    const { result } = await underLoad(cluster, async () => {
      await push({ dir: cluster.dir, repos: [url] });
      return push({ dir: cluster.dir, repos: [url] });
    });
    expect(result).toMatchObject({ kind: 'incremental', damagedPages: [], warnings: [] });
    expect(result.changes.method).toBe(summarizes(version) ? 'wal' : 'metadata');
    expect(result.bytesRead - result.compaction.bytesRead).toBeLessThan(full.bytesRead);
    await expectSoundBank(await restoreAndStart(cluster, url));
  },
);

test('summaries spare the reading of a large table, and the push after them does not trust timestamps', async () => {
  const [cluster, repo] = [await bank(), await newPath()];
  const backUp = (changes?) => push({ dir: cluster.dir, repos: [repo], changes });
  await backUp();
  await deposit(cluster, 70_000);
  const summarized = await backUp('wal');
  if (summarizes(cluster.version)) {
    // One segment of carried WAL is read too.
    expect(summarized.bytesRead - 16 * MIB).toBeLessThan(summarized.bytesTotal / 10);
    expect((await backUp('metadata')).changes).toMatchObject({
      method: 'content',
      reason: expect.stringContaining('summaries'),
    });
  } else {
    expect(summarized.warnings).toEqual([expect.stringContaining('PostgreSQL 17')]);
  }
  expect(await valueIn(await restoreAndStart(cluster, repo, { backup: summarized.id }), SUM)).toBe('70000');
});

test("a clone's backup is only ever compared by content, even when the clone takes the original's place", async () => {
  const [original, repo] = [await bank(), await newPath()];
  await original.stop();
  const copy = await original.ownedDir();
  execFileSync('cp', ['-a', `${original.dir}/.`, copy]);
  await original.start();
  const clone = await startClusterAt(copy);
  await deposit(original, 1);
  await deposit(clone, 50_000);
  await push({ dir: original.dir, repos: [repo] });
  expect((await push({ dir: clone.dir, repos: [repo] })).changes.method).toBe('content');
  await push({ dir: original.dir, repos: [repo] });

  await Promise.all([original.stop(), clone.stop()]);
  fs.rmSync(original.dir, { recursive: true });
  fs.renameSync(copy, original.dir);
  await original.start();
  const { id, changes } = await push({ dir: original.dir, repos: [repo] });
  expect(changes).toMatchObject({ method: 'content', reason: expect.stringContaining('copied') });
  await expect(restoreAndStart(original, repo)).rejects.toMatchObject({ code: 'BACKUP_AMBIGUOUS' });
  expect(await valueIn(await restoreAndStart(original, repo, { backup: id }), SUM)).toBe('50000');
});

test('summaries are used after a restart, but not after a rollback in place that comes by the same LSN', async () => {
  const [cluster, repo] = [await bank(), await newPath()];
  await cluster.stop();
  const snapshot = await cluster.ownedDir();
  execFileSync('cp', ['-a', `${cluster.dir}/.`, snapshot]);
  await cluster.start();
  await deposit(cluster, 1);
  const lost = await push({ dir: cluster.dir, repos: [repo] });
  await cluster.stop();
  fs.rmSync(join(cluster.dir, 'pg_wal'), { recursive: true });
  const allButVersion = fs.readdirSync(snapshot).filter((name) => name !== 'PG_VERSION');
  execFileSync('cp', ['-a', ...allButVersion, cluster.dir], { cwd: snapshot });
  await cluster.start();
  await deposit(cluster, 50_000);
  const elsewhere = await push({ dir: cluster.dir, repos: [await newPath()] });
  expect(elsewhere.postgres.startLsn).toBe(lost.postgres.startLsn);

  expect((await push({ dir: cluster.dir, repos: [repo] })).changes.method).not.toBe('wal');
  expect(await valueIn(await restoreAndStart(cluster, repo), SUM)).toBe('50000');
  await cluster.stop();
  await cluster.start();
  const { changes } = await push({ dir: cluster.dir, repos: [repo] });
  expect(changes.method).toBe(summarizes(cluster.version) ? 'wal' : 'metadata');
});

test('a standby builds on its own backups, before and after its promotion', async () => {
  const [primary, repo] = [await bank(), await newPath()];
  const standby = await primary.standby();
  for (const account of [1, 20_000, 40_000]) {
    await deposit(primary, account);
    await primary.sql('CHECKPOINT');
    await deposit(primary, account + 1);
    await catchUp(standby, primary);
    await push({ dir: standby.dir, repos: [repo] });
  }
  await standby.sql('SELECT pg_promote()');
  await deposit(standby, 90_000);
  const { kind, changes } = await push({ dir: standby.dir, repos: [repo] });
  expect([kind, changes.method]).toEqual(['incremental', summarizes(standby.version) ? 'wal' : 'content']);
  expect(await valueIn(await restoreAndStart(standby, repo), SUM)).toBe(await valueIn(standby, SUM));
});

test('an unchanged stopped cluster stores next to nothing, and its bad page is reported every time', async () => {
  const [cluster, repo] = [await bank(), await newPath()];
  const path = await valueIn(cluster, "pg_relation_filepath('pgbench_accounts')");
  await cluster.stop();
  const fd = fs.openSync(join(cluster.dir, path), 'r+');
  fs.writeSync(fd, 'junk', 9 * PAGE + 4000);
  fs.closeSync(fd);
  await settle();
  await push({ dir: cluster.dir, repos: [repo] });
  const again = await push({ dir: cluster.dir, repos: [repo] });
  expect(again).toMatchObject({ changes: { method: 'metadata' }, damagedPages: [{ path, blocks: [9] }] });
  expect(again.bytesStored).toBeLessThan(again.bytesTotal / 1000);
});
