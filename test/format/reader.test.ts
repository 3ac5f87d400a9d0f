import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createNumbers, expectNumbers, newPath, waitUntil } from '../operations/push/scenario.js';
import { archived, archivingCluster, note, notesIn } from '../recovery/story.js';
import { startClusterAt } from '../support/cluster.js';
import { tempDir } from '../support/temp.js';
import { entriesOf } from './reader/files.js';
import { Repository } from './reader/repository.js';
import { prepareRecovery, restoreFiles } from './reader/restore.js';

test('an incremental that the independent reader restores starts, replays the archive and has every row', async () => {
  const { cluster, repo, backUp } = await archivingCluster();
  await cluster.sql(`CREATE TABLESPACE fast LOCATION '${await cluster.ownedDir()}'`);
  await createNumbers(cluster, 'numbers', { tablespace: 'fast' });
  await note(cluster, 'before the full backup');
  await backUp();
  await note(cluster, 'before the incremental');
  await cluster.sql('UPDATE numbers SET n = n WHERE n = 5000');
  await backUp();
  await note(cluster, 'only in the archive');
  await archived(cluster);
  await cluster.stop('immediate');

  const repository = new Repository(repo);
  const backup = repository.backups().at(-1);
  const [dir, walDir] = [await newPath(), await tempDir()];
  restoreFiles(repository, backup, dir);
  prepareRecovery(repository, backup, dir, walDir);
  const restored = await startClusterAt(dir);
  await waitUntil(restored, 'NOT pg_is_in_recovery()');

  expect(await notesIn(restored)).toEqual(['before the full backup', 'before the incremental', 'only in the archive']);
  await expectNumbers(restored, 'numbers');
  expect(entriesOf(repository, backup).some(({ spans }) => spans[0]?.layers.length > 1)).toBe(true);
});

test('the independent reader imports only Node.js, zstd and xxHash', () => {
  const folder = join(import.meta.dirname, 'reader');
  const sources = readdirSync(folder).map((name) => readFileSync(join(folder, name), 'utf8'));
  const imports = sources.flatMap((source) => [...source.matchAll(/(?:from |import ?\(?|require\()'(.+?)'/g)]);
  const outside = imports.map(([, from]) => from).filter((from) => !/^(node:|\.\/[\w-]+\.js$)/.test(from));
  expect(outside.sort()).toEqual(['xxhash-addon', 'zstd-napi']);
});
