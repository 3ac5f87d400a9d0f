import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { adopt, push, restore } from '../../../src/index.js';
import { REPLAY_LOCK } from '../../../src/operations/restore/target/unfinished-marker.js';
import { BLOCK_END, BLOCK_START, readSeal } from '../../../src/postgres/config/seal.js';
import { startCluster, startClusterAt } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';
import { describeTree } from '../../support/trees.js';
import { newPath, valueIn } from '../push/scenario.js';

let dir: string;
let autoFile: string;
let sealedText: string;

beforeAll(async () => {
  const original = await startCluster({ initdbArgs: ['--wal-segsize=1'], settings: { archive_command: 'true' } });
  await original.sql('ALTER SYSTEM SET archive_mode = always');
  await original.stop();
  const repo = await newPath();
  await push({ dir: original.dir, repos: [repo] });
  ({ dir } = await restore({ dir: await newPath(), repo }));
  autoFile = join(dir, 'postgresql.auto.conf');
  sealedText = fs.readFileSync(autoFile, 'latin1');
});

function sealWith(text = sealedText) {
  fs.writeFileSync(autoFile, text, 'latin1');
}

test("the original's own value comes back, in the same file, and a dry run or a second run changes nothing", async () => {
  sealWith(`x.y = 'caf\xe9'\n${sealedText}`);
  fs.chmodSync(autoFile, 0o640);
  const [before, { ino, uid, mode }] = [describeTree(dir), fs.statSync(autoFile)];
  const outcome = { wasSealed: true, settings: { archive_mode: 'always' }, restartNeeded: false, warnings: [] };

  expect(await adopt({ dir, dryRun: true })).toMatchObject(outcome);
  expect(describeTree(dir)).toEqual(before);
  expect(await adopt({ dir })).toMatchObject(outcome);

  const after = describeTree(dir);
  expect(await adopt({ dir })).toMatchObject({ ...outcome, wasSealed: false });
  expect(describeTree(dir)).toEqual(after);
  expect(await readSeal(dir)).toBeNull();
  expect(fs.statSync(autoFile)).toMatchObject({ ino, uid, mode });
  expect(fs.readFileSync(autoFile, 'latin1').match(/^[^#\n].*/gm)).toEqual([
    "x.y = 'caf\xe9'",
    "archive_mode = 'always'",
  ]);
});

test('a copy from before there were marks is adopted too', async () => {
  sealWith(`archive_mode = 'on'\n${BLOCK_START}archive_mode = 'off'\nlog_directory = 'log'\n${BLOCK_END}`);
  expect(await readSeal(dir)).toMatchObject({ holdsArchiving: true });
  expect(await adopt({ dir })).toMatchObject({ wasSealed: true, settings: { archive_mode: 'on' } });
  expect(fs.readFileSync(autoFile, 'utf8')).toContain("\nlog_directory = 'log'\n");
});

test('ALTER SYSTEM loses nothing to an adoption at the same moment, and what it has turned off stays off', async () => {
  sealWith();
  const server = await startClusterAt(dir);
  await server.sql('ALTER SYSTEM SET archive_mode = off');
  let [isAdopting, last] = [true, 1000];
  const altering = (async () => {
    while (isAdopting) await server.sql(`ALTER SYSTEM SET work_mem = ${++last}`);
  })();

  const result = await adopt({ dir }).finally(() => (isAdopting = false));
  await altering;

  expect(result).toMatchObject({ settings: { archive_mode: 'off' }, restartNeeded: false });
  expect(result.warnings).toEqual([expect.stringContaining("ALTER SYSTEM SET archive_mode = 'always'")]);
  expect(
    await valueIn(
      server,
      "SELECT array_agg(setting ORDER BY name) FROM pg_file_settings WHERE sourcefile LIKE '%auto.conf'",
    ),
  ).toEqual(['off', String(last)]);
  await server.stop();
});

test('a server that cannot be asked is taken to need a restart, until it has had one', async () => {
  sealWith();
  const server = await startClusterAt(dir);
  const options = { dir, dbname: `host=${server.socketDir} port=${server.port} user=nobody_at_all` };
  const warnings = [expect.stringContaining('could not ask the server')];
  expect(await adopt(options)).toMatchObject({ wasSealed: true, restartNeeded: true, warnings });
  expect(await adopt(options)).toMatchObject({ wasSealed: false, restartNeeded: true });
  await server.stop();
  await server.start();
  expect(await adopt(options)).toMatchObject({ restartNeeded: false });
  expect(await valueIn(server, "current_setting('archive_mode')")).toBe('always');
  await server.stop();
});

test('an unfinished restore, a copy whose WAL would clash and a directory that is no cluster are refused', async () => {
  const foreign = sealedText.replace(
    /^direct_backup.sealed_archive_mode.*\n/m,
    "$&direct_backup.sealed_wal_clashes = 'on'\n",
  );
  for (const [text, why] of [
    [REPLAY_LOCK, 'has not finished'],
    [foreign, 'would clash'],
  ]) {
    sealWith(text);
    await expect(adopt({ dir })).rejects.toThrow(why);
    expect(fs.readFileSync(autoFile, 'latin1')).toBe(text);
  }
  const other = await tempDir();
  await expect(adopt({ dir: other })).rejects.toThrow('not a PostgreSQL data directory');
  fs.writeFileSync(join(other, 'direct-backup.unfinished'), '');
  await expect(adopt({ dir: other })).rejects.toThrow('has not finished');
});
