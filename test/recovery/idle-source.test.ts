import { rmSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { push } from '../../src/index.js';
import { parseLsn } from '../../src/postgres/wal/lsn.js';
import { afterCopying } from '../operations/push/interruptions.js';
import { catchUp, createNumbers, expectNumbers, restoreAndStart, valueIn } from '../operations/push/scenario.js';
import {
  archiveSegment,
  newRepository,
  startArchiving,
  walPush,
} from '../operations/push/source/wal/archive-push-scenario.js';
import { insertLsn, padUntil, SEGMENT_BYTES } from '../postgres/wal/samples.js';
import { type Cluster, startCluster } from '../support/cluster.js';

const BACKUP_END_RECORD_BYTES = 40;

async function idlePrimary({ archives }) {
  const repo = await newRepository();
  const settings = { wal_keep_size: '32MB', autovacuum: 'off' };
  const primary = archives
    ? await startArchiving(walPush(repo), { settings })
    : await startCluster({ initdbArgs: ['--wal-segsize=1'], settings });
  await createNumbers(primary, 'numbers');
  if (archives) await archiveSegment(primary);
  return { primary, repo };
}

/** Nothing gets the chance to finish or archive another segment. */
async function destroy(...clusters: Cluster[]) {
  await Promise.all(clusters.map((cluster) => cluster.stop('immediate')));
  for (const { dir } of clusters) rmSync(dir, { recursive: true, maxRetries: 5 });
}

/** Holds the background writer still, since it logs a record every 15 seconds. Returns the way back. */
async function silence(cluster: Cluster) {
  const pid = await valueIn(cluster, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'background writer'");
  let isStopped = process.kill(pid, 'SIGSTOP');
  const resume = () => {
    if (isStopped) process.kill(pid, 'SIGCONT');
    isStopped = false;
  };
  onTestFinished(resume);
  return resume;
}

const stopOffsetOf = ({ postgres }) => Number(parseLsn(postgres.stopLsn) % BigInt(SEGMENT_BYTES));

describe.each([true, false])('destroyed the moment that push returns (archives: %s)', (archives) => {
  test('an idle primary restores', async () => {
    const { primary, repo } = await idlePrimary({ archives });

    await push({ dir: primary.dir, repos: [repo] });
    await destroy(primary);

    await expectNumbers(await restoreAndStart(primary, repo), 'numbers');
  });

  test('a standby of an idle primary restores, from the second of two backups that start alike', async () => {
    const { primary, repo } = await idlePrimary({ archives });
    const standby = await primary.standby();
    await catchUp(standby, primary);

    const first = await push({ dir: standby.dir, repos: [repo] });
    const second = await push({ dir: standby.dir, repos: [repo] });
    await destroy(primary, standby);

    expect(second).toMatchObject({ parent: first.id, postgres: { startLsn: first.postgres.startLsn } });
    expect(second.id).not.toBe(first.id);
    await expectNumbers(await restoreAndStart(standby, repo), 'numbers');
  });
});

describe('a backup restores to its end although no WAL follows', () => {
  test("when a standby's last record straddles two segments", async () => {
    const { primary, repo } = await idlePrimary({ archives: true });
    const standby = await primary.standby();
    const resume = await silence(primary);
    await archiveSegment(primary);
    const before = await insertLsn(primary);
    await primary.sql('CHECKPOINT');
    await padUntil(primary, Number((await insertLsn(primary)) - before) - 16, SEGMENT_BYTES);
    await primary.sql('CHECKPOINT');
    await catchUp(standby, primary);

    const backup = await push({ dir: standby.dir, repos: [repo] });
    resume();
    await destroy(primary, standby);

    // The segment's header, and the last 16 bytes of the checkpoint.
    expect(stopOffsetOf(backup)).toBe(40 + 16);
    await expectNumbers(await restoreAndStart(standby, repo, { toBackupEnd: true }), 'numbers');
  });

  test("when a primary's last record ends with its segment", async () => {
    const { primary, repo } = await idlePrimary({ archives: true });
    const resume = await silence(primary);
    afterCopying(() => padUntil(primary, BACKUP_END_RECORD_BYTES, SEGMENT_BYTES));

    const backup = await push({ dir: primary.dir, repos: [repo] });
    resume();
    await destroy(primary);

    expect(stopOffsetOf(backup)).toBe(0);
    await expectNumbers(await restoreAndStart(primary, repo, { toBackupEnd: true }), 'numbers');
  });
});
