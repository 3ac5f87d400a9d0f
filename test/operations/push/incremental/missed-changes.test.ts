import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { prune, push } from '../../../../src/index.js';
import { Reread } from '../../../../src/operations/push/incremental/reread.js';
import { findWitness, stillStands } from '../../../../src/postgres/summaries/witness.js';
import { SPAN_BYTES, spanBytes, spansIn } from '../../../../src/repository/format/layout.js';
import { encodeManifest } from '../../../../src/repository/format/manifest.js';
import { HAS_SUMMARIES, startCluster } from '../../../support/cluster.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { describeTree, MIB, noise, treeOf } from '../../../support/trees.js';
import { restoreAndStart, valueIn, waitUntil } from '../scenario.js';
import { expectRestores, latestIn, namesIn, PAGE, settle, writePages } from './story.js';

const SHARES = 30;
/** Writes each line that it is given to the start of a file, through one mapping. */
const MAPPED_WRITER = `
import mmap, os, sys
mapped = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
for line in sys.stdin.buffer:
    mapped[: len(line)] = line
    sys.stdout.write('written')
`;

/** Has `act` run once, when a push to `repo` has begun its backup and has not yet read a file. */
function onceBegun(repo: MemoryStorage, act: () => Promise<void>) {
  const list = repo.list.bind(repo);
  let hasCheckpointed = false;
  repo.list = async function* (prefix, options) {
    if (hasCheckpointed && prefix.startsWith('backups/')) {
      hasCheckpointed = false;
      await act();
    }
    yield* list(prefix, options);
  };
  let isArmed = false;
  return ({ phase }) => {
    if (phase === 'checkpoint' && !isArmed) [isArmed, hasCheckpointed] = [true, true];
  };
}

test.runIf(HAS_SUMMARIES)(
  'what a push read after a snapshot is not inherited once the disk is back there',
  async () => {
    const cluster = await startCluster({ settings: { summarize_wal: 'on', autovacuum: 'off', shared_buffers: '1MB' } });
    const [repo, snapshot] = [new MemoryStorage(), await cluster.ownedDir()];
    await cluster.sql(
      "CREATE TABLE t AS SELECT 'kept' AS v; CREATE TABLE pad AS SELECT generate_series(1, 50000) AS n",
    );
    const onProgress = onceBegun(repo, async () => {
      await waitUntil(
        cluster,
        'SELECT max(end_lsn) >= (pg_control_checkpoint()).redo_lsn FROM pg_available_wal_summaries()',
      );
      execFileSync('cp', ['-a', `${cluster.dir}/.`, snapshot]);
      // The second statement evicts the first one's page, with no checkpoint.
      await cluster.sql("UPDATE t SET v = 'lost'; UPDATE pad SET n = n");
    });
    await push({ dir: cluster.dir, repos: [repo], onProgress });
    const { witness } = (await latestIn(repo)).manifest.contents;
    await cluster.stop('immediate');
    // In place: what has not changed keeps its inode and times.
    for (const path of fs.readdirSync(cluster.dir, { recursive: true }))
      if (!fs.existsSync(join(snapshot, path))) fs.rmSync(join(cluster.dir, path), { recursive: true, force: true });
    const changed = ['base', 'global', 'pg_wal', 'pg_xact'];
    execFileSync('cp', ['-a', ...changed, cluster.dir], { cwd: snapshot });
    await cluster.start();
    // Past the first push's last LSN, and until that WAL is recycled.
    for (let i = 0; i < 3; i++) await cluster.sql('INSERT INTO pad VALUES (0); SELECT pg_switch_wal(); CHECKPOINT');

    expect(witness.path).toContain('summaries');
    expect((await push({ dir: cluster.dir, repos: [repo] })).changes).toMatchObject({
      method: expect.not.stringMatching('wal'),
      reason: expect.stringContaining('rolled back'),
    });
    expect(await valueIn(await restoreAndStart(cluster, repo), 'SELECT v FROM t')).toBe('kept');
  },
);

test.for([
  ['a checkpoint within the backup', { endLsn: 0x180n, restarts: false }, true],
  ['a restart after the backup', { endLsn: 0x200n, restarts: true }, true],
  ['a recovery that ended within the backup', { endLsn: 0x180n, restarts: true }, false],
] as const)('whether a directory has gone on from a backup, after %s', async ([, { endLsn, restarts }, stands]) => {
  const summary = (...lsns: bigint[]) =>
    `pg_wal/summaries/00000001${lsns.map((lsn) => lsn.toString(16).padStart(16, '0')).join('')}.summary`;
  const dir = await treeOf({ 'postmaster.opts': '', [summary(0n, 0x100n)]: '' });
  const witness = findWitness(dir, 0x100n);
  fs.writeFileSync(join(dir, summary(0x100n, endLsn)), '');
  if (restarts) fs.utimesSync(join(dir, 'postmaster.opts'), 1, 1);
  expect(stillStands(dir, witness, 0x200n)).toBe(stands);
});

test('the times of a file that changed while it was read vouch for nothing, should a rollback bring them back', async () => {
  const [dir, repo] = [await treeOf({ quiet: 'text', table: noise(48 * MIB) }), new MemoryStorage()];
  const put = repo.put.bind(repo);
  repo.put = (name, ...rest) => {
    if (name.startsWith('data/')) writePages(dir, 'table', [6000], 'lost');
    return put(name, ...rest);
  };
  await push({ dir, repos: [repo], readers: 1 });
  const { quiet, table } = (await latestIn(repo)).entries;
  expect([typeof quiet.ctimeNs, table.ctimeNs]).toEqual(['string', undefined]);
});

test.for([
  ['on tmpfs', '/dev/shm', 'auto'],
  ['on a disk', null, 'auto'],
  ['on a disk that is read through the page cache', null, 'buffered'],
] as const)('a second write through mmap to a dirty page is backed up %s', async ([, parent, io]) => {
  const dir = parent ? fs.mkdtempSync(join(parent, 'direct-backup-')) : await treeOf({});
  const [path, repo] = [join(dir, 'mapped'), new MemoryStorage()];
  fs.writeFileSync(path, Buffer.alloc(PAGE));
  const writer = spawn('python3', ['-uc', MAPPED_WRITER, path]);
  onTestFinished(() => {
    writer.kill();
    fs.rmSync(dir, { recursive: true, force: true });
  });
  for (const text of ['first', 'second']) {
    writer.stdin.write(`${text}\n`);
    await once(writer.stdout, 'data');
    if (text === 'first') await settle();
    await push({ dir, repos: [repo], io });
  }
  expect(String(fs.readFileSync(path))).toMatch(/^second/);
  await expectRestores(repo, 'latest', describeTree(dir));
});

test.for([100 * MIB, 2 ** 40])(
  'the shares of a source of %i bytes take in each byte once, in even parts',
  (bytesTotal) => {
    const size = bytesTotal > 2 ** 30 ? 60 * SPAN_BYTES - 5 : SPAN_BYTES + 22 * MIB - 5;
    const ranges = [];
    let rereadShare = 17;
    for (let turn = 0; turn < SHARES; turn++) {
      const reread = new Reread({ summary: { bytesTotal }, contents: { rereadShare } });
      const own = Array.from({ length: spansIn(size) }, (_, span) =>
        reread
          .rangesOf('base/5/100', span, spanBytes(size, span))
          .map(([at, bytes]) => [span * SPAN_BYTES + at, bytes]),
      ).flat();
      expect(own.reduce((sum, [, bytes]) => sum + bytes, 0) / size).toBeCloseTo(1 / SHARES, 3);
      ranges.push(...own);
      rereadShare = reread.share;
    }
    let end = 0;
    for (const [at, bytes] of ranges.sort(([a], [b]) => a - b)) {
      expect(at).toBe(end);
      end += bytes;
    }
    expect(end).toBe(size);
  },
);

test('30 pushes read all unchanged data once for each repository, though parents are pruned and files come and go', async () => {
  const dir = await treeOf({ cold: noise(3 * MIB + 5), 'a/small': 'text' });
  const repos = [new MemoryStorage(), new MemoryStorage()];
  await settle();
  await push({ dir, repos, readers: 1 });
  await push({ dir, repos: repos.slice(1), readers: 1 });
  const totals = [0, 0];
  for (let turn = 0; turn < SHARES; turn++) {
    fs.writeFileSync(join(dir, `a/${turn}`), 'new');
    fs.rmSync(join(dir, `a/${turn - 1}`), { force: true });
    const result = await push({ dir, repos, readers: 1 });
    for (const i of [0, 1]) totals[i] += result.repos[i].bytesReread;
    expect(result.warnings).toEqual([]);
    if (turn % 10 === 0) await prune({ repo: repos[0], keepLast: 1 });
  }
  expect(totals).toEqual([3 * MIB + 9, 3 * MIB + 9]);
  await expectRestores(repos[0], 'latest', describeTree(dir));
});

test.runIf(HAS_SUMMARIES)('rot in a table that no WAL names is reported when its share is read', async () => {
  const [cluster, repo] = [
    await startCluster({ settings: { summarize_wal: 'on', autovacuum: 'off' } }),
    new MemoryStorage(),
  ];
  await cluster.sql('CREATE TABLE cold AS SELECT generate_series(1, 10000) AS n');
  await cluster.sql('VACUUM FREEZE cold');
  const path = await valueIn(cluster, "pg_relation_filepath('cold')");
  await push({ dir: cluster.dir, repos: [repo] });
  const fd = fs.openSync(join(cluster.dir, path), 'r+');
  fs.writeSync(fd, 'rot!', 3 * PAGE + 5000);
  fs.closeSync(fd);

  // As if the pushes up to this table's turn had been made.
  const { manifest } = await latestIn(repo);
  const withShare = (rereadShare: number) => ({ ...manifest, contents: { ...manifest.contents, rereadShare } });
  const due = Array.from({ length: SHARES }, (_, share) => withShare(share)).find(
    (parent) => new Reread(parent).rangesOf(path, 0, PAGE).length > 0,
  );
  repo.objects.get(namesIn(repo, 'backups/')[0]).data = encodeManifest(due, null);
  const result = await push({ dir: cluster.dir, repos: [repo] });
  expect(result).toMatchObject({ changes: { method: 'wal' }, damagedPages: [{ path, blocks: [3] }] });
  expect(result.bytesReread).toBeGreaterThan(0);
});
