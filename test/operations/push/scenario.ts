import { once } from 'node:events';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { restore } from '../../../src/index.js';
import { type Cluster, startClusterAt } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';

type RestoreOptions = Omit<Parameters<typeof restore>[0], 'dir' | 'repo'>;

/** A path that does not exist yet, for a repository or a restore. */
export async function newPath(): Promise<string> {
  return join(await tempDir(), 'new');
}

/** Restores the files of the latest backup, leaving replay to the server, and has `source`'s pg_verifybackup check it. */
export async function restoreVerified(source: Cluster, repo: string, options: RestoreOptions = {}) {
  const result = await restore({ dir: await newPath(), repo, noRecover: true, ...options });
  expect((await source.verifyBackup(result.dir)).stdout).toContain('successfully verified');
  return result;
}

/** Also starts the restored cluster, and waits until it accepts writes. */
export async function restoreAndStart(source: Cluster, repo: string, options: RestoreOptions = {}) {
  const restored = await startClusterAt((await restoreVerified(source, repo, options)).dir);
  await waitUntil(restored, 'NOT pg_is_in_recovery()');
  return restored;
}

export async function valueIn(cluster: Cluster, expression: string) {
  return (await cluster.sql(`SELECT (${expression}) AS value`))[0]?.value;
}

export async function waitUntil(cluster: Cluster, condition: string) {
  const check = async () => expect(await valueIn(cluster, condition), condition).toBe(true);
  await vi.waitFor(check, { timeout: 60_000, interval: 50 });
}

export async function catchUp(standby: Cluster, primary: Cluster) {
  await waitUntil(standby, `pg_last_wal_replay_lsn() >= '${await valueIn(primary, 'pg_current_wal_flush_lsn()')}'`);
}

export async function createNumbers(cluster: Cluster, table: string, { kind = '', tablespace = 'pg_default' } = {}) {
  await cluster.sql(
    `CREATE ${kind} TABLE ${table} TABLESPACE ${tablespace} AS SELECT n FROM generate_series(1, 10000) n`,
  );
}

export async function expectNumbers(cluster: Cluster, table: string) {
  expect(await valueIn(cluster, `SELECT sum(n) FROM ${table}`)).toBe('50005000');
}

export async function openBank(cluster: Cluster) {
  await cluster.run('pgbench', ['--initialize', '--quiet', '--scale=1']);
}

/** Runs `work` while pgbench moves money. Also returns how many transfers had been committed before it began. */
export async function underLoad<T>(cluster: Cluster, work: () => Promise<T>) {
  const pgbench = cluster.spawn('pgbench', ['--client=2', '--time=600', '--no-vacuum']);
  const exited = once(pgbench, 'exit');
  try {
    await waitUntil(cluster, 'SELECT count(*) > 100 FROM pgbench_history');
    const transfersBefore = await transfersIn(cluster);
    const result = await work();
    expect(pgbench.exitCode, 'pgbench ran throughout').toBeNull();
    return { result, transfersBefore };
  } finally {
    pgbench.kill();
    await exited;
  }
}

export async function transfersIn(cluster: Cluster) {
  return Number(await valueIn(cluster, 'SELECT count(*) FROM pgbench_history'));
}

/** Each transfer adds one amount to an account, a teller, a branch and the history, so the four totals agree. */
export async function expectSoundBank(cluster: Cluster) {
  const total = await valueIn(cluster, 'SELECT coalesce(sum(delta), 0) FROM pgbench_history');
  expect(await valueIn(cluster, 'SELECT sum(abalance) FROM pgbench_accounts')).toBe(total);
  expect(await valueIn(cluster, 'SELECT sum(tbalance) FROM pgbench_tellers')).toBe(total);
  expect(await valueIn(cluster, 'SELECT sum(bbalance) FROM pgbench_branches')).toBe(total);
  expect(await valueIn(cluster, 'SELECT count(*) FROM pgbench_accounts')).toBe('100000');

  await cluster.sql('CREATE EXTENSION amcheck');
  // The pg_amcheck program came with PostgreSQL 14.
  if (cluster.version >= 14) await cluster.run('pg_amcheck', ['--heapallindexed']);
  else await cluster.sql("SELECT bt_index_check(oid, heapallindexed => true) FROM pg_class WHERE relkind = 'i'");
}
