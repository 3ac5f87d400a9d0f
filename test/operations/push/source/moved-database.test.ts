import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { push } from '../../../../src/index.js';
import { sqlIn } from '../../../model/contents.js';
import { startCluster } from '../../../support/cluster.js';
import { postgresProgram } from '../../../support/servers/tools.js';
import { newPath, restoreAndStart } from '../scenario.js';

test('a backup fails when a database moves meanwhile, and not when a table does or a database comes or goes', async () => {
  const [source, repo] = [await startCluster({ templates: true }), await newPath()];
  const location = await source.ownedDir();
  await source.sql(`CREATE TABLESPACE space LOCATION '${location}'`);
  for (const name of ['nomad', 'unneeded']) await source.sql(`CREATE DATABASE ${name}`);
  await sqlIn(source, 'nomad', 'CREATE TABLE numbers AS SELECT generate_series(1, 100) n');
  await source.sql('CREATE TABLE roaming (n int)');
  const pushDuring = (...statements: string[]) =>
    push({
      dir: source.dir,
      repos: [repo],
      // Synchronous, so that the backup stands still meanwhile.
      onProgress: ({ phase }) => {
        if (phase !== 'copying') return;
        for (const sql of statements.splice(0)) {
          execFileSync(postgresProgram(source.version, 'psql'), [source.conninfo, '-c', sql]);
        }
      },
    });
  const moveTo = (tablespace: string) => `ALTER DATABASE nomad SET TABLESPACE ${tablespace}`;
  const refusal = { code: 'CLUSTER_CHANGED', message: expect.stringContaining('was moved or replaced') };

  await expect(pushDuring(moveTo('space'))).rejects.toMatchObject(refusal);
  await expect(pushDuring(moveTo('pg_default'), moveTo('space'))).rejects.toMatchObject(refusal);
  await pushDuring('ALTER TABLE roaming SET TABLESPACE space', 'DROP DATABASE unneeded', 'CREATE DATABASE newborn');

  const restored = await restoreAndStart(source, repo, { tablespaceMap: { [location]: await newPath() } });
  expect(await sqlIn(restored, 'nomad', 'SELECT sum(n) FROM numbers')).toEqual([{ sum: '5050' }]);
});
