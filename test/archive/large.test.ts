// An archive too large to be listed whole for every question.
import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test, vi } from 'vitest';
import { bucketWithPast, firstSegmentAfter, segmentName } from '../../bench/repository/made-up-past.js';
import { init, prune, push, restore, status } from '../../src/index.js';
import { openStorage } from '../../src/storage/open.js';
import { newPath } from '../operations/push/scenario.js';
import { LAUNCHER } from '../operations/wal-push/scenario.js';
import { cleanUpLater } from '../support/cleanup.js';
import { startCluster, startClusterAt } from '../support/cluster.js';
import { tempDir } from '../support/temp.js';

const PAST = { backups: 41, segments: 8000 };
let real: { dir: string; source: string; version: number };

beforeAll(async () => {
  const first = await startCluster({ distinct: true });
  await first.stop();
  await first.run('pg_resetwal', ['-l', firstSegmentAfter(PAST), first.dir]);
  const dir = await first.ownedDir();
  await init({ repo: dir });
  const archive_command = `DIRECT_BACKUP_NODE=${process.execPath} ${LAUNCHER} wal-push --repo ${dir} %p`;
  const cluster = await startClusterAt(first.dir, { settings: { archive_mode: 'on', archive_command } });
  await cluster.sql('CREATE TABLE kept AS SELECT 42 AS n');
  real = { dir, source: (await push({ dir: cluster.dir, repo: dir })).source, version: cluster.version };
  await cluster.stop('immediate');
});

async function oldRepository() {
  const state = await tempDir();
  vi.stubEnv('XDG_STATE_HOME', state);
  const bucket = await bucketWithPast(real.dir, PAST);
  const server = await bucket.listen();
  const repo = `s3://old?endpoint=http://127.0.0.1:${server.port}&region=us-east-1`;
  const storage = await openStorage({ url: repo });
  cleanUpLater(() => storage.close().then(server.close));
  const counting = async (call) => {
    const before = bucket.requests;
    return { result: await call({ repo }), requests: bucket.requests - before };
  };
  const lose = (number: number, name = segmentName(number)) =>
    bucket.delete(`wal/${real.source}/${real.version}/${name.slice(0, 16)}/${name}`);
  return { repo, state, counting, lose, withoutFolders: { ...storage, folders: undefined, close: async () => {} } };
}

const sourceIn = ({ repos }) => ({ ...repos[0].sources[0] });
const timeless = (value) =>
  JSON.parse(JSON.stringify(value, (key, inner) => (/seconds$|^(url|repo|dir)$/i.test(key) ? undefined : inner)));

test('a plain restore lists only the end of it', async () => {
  const { counting } = await oldRepository();
  const dir = await newPath();
  expect((await counting((options) => restore({ ...options, dir, dryRun: true }))).requests).toBeLessThan(
    PAST.backups + 32,
  );
  await counting((options) => restore({ ...options, dir }));
  expect(await (await startClusterAt(dir)).sql('SELECT n FROM kept')).toEqual([{ n: 42 }]);
});

test('plans and status are those of a store that can only list everything', async () => {
  const { repo, withoutFolders, lose } = await oldRepository();
  const targets = [{}, { toTime: new Date(Date.now() - 7 * 3600_000) }, { toLsn: '19/80000000' }];
  const outcomesIn = async (where) => {
    const outcomes = [];
    for (const target of targets) {
      const plan = restore({ repo: where, dir: await newPath(), dryRun: true, ...target });
      // A made-up segment has no content, so a plan gets as far as the one where it would stop.
      outcomes.push(
        await plan.then(
          ({ id, recovery }) => [id, recovery.endLsn],
          ({ message }) => /\w{24}/.exec(message)[0],
        ),
      );
    }
    return timeless([outcomes, sourceIn(await status({ repo: where }))]);
  };
  lose(6510);
  const outcomes = await outcomesIn(repo);
  expect(outcomes).toEqual(await outcomesIn(withoutFolders));
  expect(outcomes[1].gaps).toMatchObject([{ firstMissing: segmentName(6510) }]);
});

test('status goes by what it saw before, sees an old file go within a few runs, and survives a damaged cache', async () => {
  const { state, counting, lose } = await oldRepository();
  const [first, second] = [await counting(status), await counting(status)];
  expect(timeless(sourceIn(second.result))).toEqual(timeless(sourceIn(first.result)));
  expect(second.requests).toBeLessThan(first.requests);

  const cacheDir = join(state, 'direct-backup/cache');
  const [file] = readdirSync(cacheDir).map((name) => join(cacheDir, name));
  expect(statSync(file).mode & 0o777).toBe(0o600);
  writeFileSync(file, 'damaged');
  expect(timeless(sourceIn((await counting(status)).result))).toEqual(timeless(sourceIn(first.result)));

  lose(7000);
  let gaps = [];
  for (let run = 0; run < 6 && gaps.length === 0; run++) ({ gaps } = sourceIn((await counting(status)).result));
  expect(gaps).toMatchObject([{ firstMissing: segmentName(7000) }]);
});

test('status shows at once what prune has deleted', async () => {
  const { repo, counting } = await oldRepository();
  const before = sourceIn((await counting(status)).result);
  expect(await prune({ repo, keepLast: 3 })).toMatchObject({ walFiles: 7600 });
  const after = sourceIn((await counting(status)).result);
  expect(after.gaps).toEqual([]);
  expect(after.bytesStored).toBeLessThan(before.bytesStored / 2);
});
