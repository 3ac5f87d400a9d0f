import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push } from '../../../../src/index.js';
import { type Cluster, HAS_SUMMARIES, startCluster, startClusterAt } from '../../../support/cluster.js';
import { afterCopying, whileListing } from '../interruptions.js';
import { createNumbers, newPath, restoreVerified, valueIn, waitUntil } from '../scenario.js';
import { settle } from './story.js';

/** What befalls each table between its listing and its reading. A dropped table's file is empty until a checkpoint. */
const FATES = {
  truncated: ['TRUNCATE truncated', 'INSERT INTO truncated VALUES (1)'],
  dropped: ['DROP TABLE dropped', 'CHECKPOINT'],
  emptied: ['DROP TABLE emptied'],
  vacuumed: ['DELETE FROM vacuumed WHERE n > 500', 'VACUUM vacuumed'],
  regrown: [
    'DELETE FROM regrown WHERE n > 500',
    'VACUUM regrown',
    'INSERT INTO regrown SELECT generate_series(1, 6000)',
  ],
  unread: ['DELETE FROM unread WHERE n > 500', 'VACUUM unread'],
};

async function contentsOf(cluster: Cluster) {
  const tables = await cluster.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1");
  const totals = tables.map(({ tablename }) => `SELECT '${tablename}' AS name, count(*), sum(n) FROM ${tablename}`);
  return cluster.sql(`${totals.join(' UNION ALL ')} ORDER BY 1`);
}

test.each(['content', 'metadata', ...(HAS_SUMMARIES ? ['wal'] : [])])(
  'tables that shrink or go between listing and reading restore, and so do two more incrementals by %s',
  async (changes) => {
    const settings = { autovacuum: 'off', ...(HAS_SUMMARIES && { summarize_wal: 'on' }) };
    const [cluster, repo] = [await startCluster({ initdbArgs: ['--wal-segsize=1'], settings }), await newPath()];
    const backUp = async () => ({
      ...(await push({ dir: cluster.dir, repos: [repo], changes })),
      contents: await contentsOf(cluster),
    });
    const [paths, actions] = [{}, {}];
    await createNumbers(cluster, 'late');
    for (const [table, statements] of Object.entries(FATES)) {
      await createNumbers(cluster, table);
      paths[table] = await valueIn(cluster, `pg_relation_filepath('${table}')`);
      actions[paths[table]] = async () => {
        for (const statement of statements) await cluster.sql(statement);
      };
    }
    await cluster.sql('VACUUM (FREEZE) late, unread');
    await cluster.sql('CHECKPOINT');
    if (changes === 'metadata') await settle();
    await backUp();
    // The short cuts read only what has changed since, which leaves out one table.
    for (const table of Object.keys(FATES).slice(0, -1)) await cluster.sql(`DELETE FROM ${table} WHERE n % 100 = 0`);

    const interrupted = whileListing(actions);
    // This lies before the backup's end and is not in its files, so the next has to look back to this one's start.
    afterCopying(() => cluster.sql('DELETE FROM late WHERE n = 5000'));
    const backups = [await backUp()];
    for (const rows of [3000, 9000]) {
      for (const table of ['truncated', 'vacuumed', 'unread'])
        await cluster.sql(`INSERT INTO ${table} SELECT generate_series(1, ${rows})`);
      backups.push(await backUp());
    }

    expect(interrupted).toEqual(Object.values(paths));
    for (const backup of backups) {
      expect(backup).toMatchObject({ changes: { method: changes }, damagedPages: [], warnings: [] });
      const { dir } = await restoreVerified(cluster, repo, { backup: backup.id });
      // Before replay, which would remove a file that had been taken over from the parent.
      expect(existsSync(join(dir, paths.dropped))).toBe(false);
      const restored = await startClusterAt(dir);
      await waitUntil(restored, 'NOT pg_is_in_recovery()');
      expect(await contentsOf(restored)).toEqual(backup.contents);
      await restored.stop('immediate');
    }
  },
);
