import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push } from '../../../../src/index.js';
import { describeTree } from '../../../support/trees.js';
import { createNumbers, expectNumbers, newPath, restoreAndStart, valueIn } from '../../push/scenario.js';
import {
  archivedFiles,
  archiveSegment,
  newRepository,
  startArchiving,
  walPush,
} from '../../push/source/wal/archive-push-scenario.js';

test('a copy with remapped tablespaces replays, runs and drops them without a write to its running source', async () => {
  const repo = await newRepository();
  const source = await startArchiving(walPush(repo));
  const [fast, slow] = [await source.ownedDir(), await source.ownedDir()];
  for (const [name, location] of Object.entries({ fast, slow }))
    await source.sql(`CREATE TABLESPACE ${name} LOCATION '${location}'`);
  await createNumbers(source, 'numbers', { tablespace: 'fast' });
  await createNumbers(source, 'moved', { tablespace: 'fast' });
  await push({ dir: source.dir, repos: [repo] });
  await createNumbers(source, 'replayed', { tablespace: 'slow' });
  await source.sql('ALTER TABLE moved SET TABLESPACE slow');
  await archiveSegment(source);
  await source.sql('CHECKPOINT');
  // The rest of the data directory is WAL and statistics, which an idle server goes on writing.
  const places = [fast, slow, ...['base', 'pg_tblspc', 'pg_xact'].map((name) => join(source.dir, name))];
  const [trees, archived] = [places.map(describeTree), archivedFiles(repo)];

  const tablespaceMap = { [fast]: await newPath(), [slow]: await newPath() };
  const copy = await restoreAndStart(source, repo, { tablespaceMap });
  for (const table of ['numbers', 'moved', 'replayed']) await expectNumbers(copy, table);
  await copy.sql('UPDATE numbers SET n = 0; CHECKPOINT; DROP TABLE moved, replayed');
  await copy.sql('DROP TABLESPACE slow');
  await copy.sql('SELECT pg_switch_wal()');
  await copy.stop();

  expect(readdirSync(tablespaceMap[slow])).toEqual([]);
  expect(places.map(describeTree)).toEqual(trees);
  expect(archivedFiles(repo)).toEqual(archived);
  expect(await valueIn(source, 'SELECT count(*) FROM moved, replayed WHERE moved.n = replayed.n')).toBe('10000');
  await expectNumbers(source, 'numbers');
});
