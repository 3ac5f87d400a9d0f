import { expect, test } from 'vitest';
import { push, restore, verify } from '../../../../src/index.js';
import { Reread } from '../../../../src/operations/push/incremental/reread.js';
import { NEWEST_VERSIONS, startCluster, startClusterAt } from '../../../support/cluster.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { newPath, valueIn } from '../scenario.js';
import { latestIn } from './story.js';

const TABLE_BYTES_MAX = 12 * 2 ** 20;
/** Beside this much, the index is worth its download. */
const LARGE_CHANGE = /^(DELETE|VACUUM)/;
const CHANGES = [
  'UPDATE wide SET n = -n WHERE n % 997 = 0',
  'DELETE FROM wide WHERE n > 9000 OR n < 0',
  'VACUUM wide',
  "INSERT INTO wide SELECT generate_series(20001, 20040), repeat('y', 1000)",
  'UPDATE wide SET n = -n WHERE n % 997 = 0',
  'UPDATE wide SET n = n + 1 WHERE n % 1499 = 0',
];

test.each(NEWEST_VERSIONS.filter((version) => version >= 17))(
  'a small change by WAL summaries is stored without the download of a large index, on PostgreSQL %i',
  async (version) => {
    const cluster = await startCluster({
      version,
      initdbArgs: ['--wal-segsize=1'],
      settings: { autovacuum: 'off', summarize_wal: 'on' },
    });
    await cluster.sql("CREATE TABLE wide AS SELECT n, repeat('x', 1000) AS filler FROM generate_series(1, 10000) n");
    await cluster.sql('VACUUM (FREEZE) wide');
    const path = await valueIn(cluster, "pg_relation_filepath('wide')");
    const repo = new MemoryStorage();
    await push({ dir: cluster.dir, repo });
    const [pack, start, bytes] = (await latestIn(repo)).entries[path].spans[0].layers[0].index;
    let isOffLimits = false;
    const readInto = repo.readInto.bind(repo);
    // A request for its neighbours may cover it, so it is spoilt rather than refused.
    repo.readInto = async (name, offset, target, options) => {
      await readInto(name, offset, target, options);
      if (isOffLimits && name.endsWith(pack))
        target.fill(0, Math.max(0, start - offset), Math.max(0, start + bytes - offset));
    };

    for (let done = 0; done < CHANGES.length; ) {
      isOffLimits = new Reread((await latestIn(repo)).manifest).rangesOf(path, 0, TABLE_BYTES_MAX).length === 0;
      const change = isOffLimits && CHANGES[done++];
      if (change) await cluster.sql(change);
      isOffLimits &&= !LARGE_CHANGE.test(change);
      expect(await push({ dir: cluster.dir, repo })).toMatchObject({ changes: { method: 'wal' }, warnings: [] });
    }
    isOffLimits = false;

    expect((await verify({ repo })).problems).toEqual([]);
    const restored = await startClusterAt((await restore({ dir: await newPath(), repo })).dir, { version });
    const sums = 'SELECT count(*), sum(n), sum(hashtext(filler)) AS filler FROM wide';
    expect(await restored.sql(sums)).toEqual(await cluster.sql(sums));
  },
);
