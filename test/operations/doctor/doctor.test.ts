import { existsSync, readdirSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { init, prune, push, verify } from '../../../src/index.js';
import { cachedBytes } from '../../../src/io/page-cache.js';
import { doctor } from '../../../src/operations/doctor/doctor.js';
import { evictOwnFile } from '../../io/files.js';
import { namesIn, open } from '../../storage/helpers.js';
import { urlsByPolicy } from '../../storage/s3/policies.js';
import { runCli } from '../../support/cli.js';
import { startCluster } from '../../support/cluster.js';
import { s3Bucket } from '../../support/s3.js';
import { tempDir } from '../../support/temp.js';
import { MIB, noise } from '../../support/trees.js';
import {
  archivedFiles,
  newRepository,
  setArchiveCommand,
  startArchiving,
  walPush,
} from '../push/source/wal/archive-push-scenario.js';

/** The findings by check. Whatever is not ok must come with a fix. */
async function examine(options) {
  const { ok, findings } = await doctor(options);
  for (const { status, fix } of findings) expect(Boolean(fix)).toBe(status !== 'ok');
  const checks = findings.map(({ check }) => [check, findings.filter((one) => one.check === check)]);
  return { ok, ...Object.fromEntries(checks) };
}

const OK = { status: 'ok' };
const SKIPPED = { status: 'skipped' };
const found = (status, message, fix = '') => ({
  status,
  message: expect.stringContaining(message),
  fix: expect.stringContaining(fix),
});

test('a segment is proven to arrive where the server archives, until archive_command breaks', async () => {
  const [repo, other] = [await newRepository(), await newRepository()];
  const cluster = await startArchiving(walPush(repo), { settings: { archive_timeout: '10min' } });
  expect(await examine({ dir: cluster.dir, repos: [repo, other] })).toMatchObject({
    ok: true,
    device: [{ ...OK, message: expect.stringContaining('read plan') }],
    server: [OK],
    privileges: [OK],
    wal_level: [OK],
    streaming: [OK],
    archive_timeout: [OK],
    repository: [OK, OK],
    archiving: [OK, found('warning', `does not archive to ${other}`, 'direct-backup setup')],
  });
  expect(archivedFiles(repo).size).toBeGreaterThan(0);
  expect(await namesIn(await open({ url: other }))).toEqual(['direct-backup.json']);

  await setArchiveCommand(cluster, 'false hunter2');
  const { status, stdout } = await runCli(['doctor', cluster.dir, '--repo', repo]);
  expect(stdout).toMatch(/^PROBLEM +archiving +archive_command fails on \w{24}.*\n +fix: the server's log/m);
  expect(stdout).not.toContain('hunter2');
  expect(status).toBe(3);
});

test('each fault of a misconfigured server is named, and the grants in the fix cure the role', async () => {
  const cluster = await startCluster({ settings: { wal_level: 'minimal', max_wal_senders: 0 } });
  await cluster.sql('CREATE ROLE "weak one" LOGIN');
  const options = { dir: cluster.dir, repos: [await newRepository()], dbname: "user='weak one'" };
  const result = await examine(options);
  const [{ data_checksums }] = await cluster.sql('SHOW data_checksums');
  expect(result).toMatchObject({
    ok: false,
    wal_level: [found('problem', 'minimal', 'ALTER SYSTEM SET wal_level = replica;')],
    privileges: [found('problem', 'weak one', 'GRANT')],
    streaming: [found('warning', 'for replication')],
    checksums: [{ status: data_checksums === 'on' ? 'ok' : 'warning' }],
    archiving: [found('warning', 'archive_mode is off')],
    repository: [OK],
  });
  await cluster.sql(/GRANT.*/.exec(result.privileges[0].fix)[0]);
  expect((await examine(options)).privileges).toMatchObject([OK]);
});

test('a standby, a stopped server and a crashed one do not stop the other checks', async () => {
  const cluster = await startCluster();
  const repos = [await newRepository()];
  const standby = await cluster.standby();
  expect(await examine({ dir: standby.dir, repos })).toMatchObject({
    ok: true,
    archiving: [found('skipped', 'standby')],
  });
  await standby.stop('immediate');
  expect(await examine({ dir: standby.dir, repos })).toMatchObject({
    server: [found('problem', 'not shut down cleanly')],
    repository: [OK],
  });
  await cluster.stop();
  const { status, stdout } = await runCli(['doctor', cluster.dir, '--repo', repos[0], '--json']);
  expect(JSON.parse(stdout).findings).toEqual(
    expect.arrayContaining([
      { check: 'server', ...found('warning', 'stopped', 'pg_ctl start') },
      expect.objectContaining({ check: 'archiving', ...SKIPPED }),
      expect.objectContaining({ check: 'repository', ...OK }),
    ]),
  );
  expect(status).toBe(0);
});

test('a missing repository is not created, and is a problem only where a push could not create it', async () => {
  const [dir, parent] = [await tempDir(), await tempDir()];
  const lost = join(parent, 'lost');
  await writeFile(join(dir, 'file'), 'text');
  await push({ dir, repos: [lost] });
  await rm(lost, { recursive: true });
  const bucket = await s3Bucket();
  const noBucket = bucket.url.replace(bucket.bucket, 'no-such-bucket');
  const repos = [join(parent, 'new'), bucket.url, join(parent, 'a/b'), lost, join(dir, 'inside'), noBucket];
  expect((await examine({ dir, repos })).repository).toMatchObject([
    found('warning', 'the first push will create it'),
    found('warning', 'the first push will create it'),
    found('problem', 'no parent directory', 'mkdir -p'),
    found('problem', 'has used before'),
    found('problem', 'lies inside'),
    found('problem', 'no-such-bucket'),
  ]);
  expect([...readdirSync(parent), ...(await namesIn(await open({ url: bucket.url })))]).toEqual([]);
  expect(existsSync(join(dir, 'inside'))).toBe(false);
});

test('a directory that is not there is a finding, and the repository is still tried', async () => {
  expect(await examine({ dir: join(await tempDir(), 'typo'), repos: [await newRepository()] })).toMatchObject({
    directory: [found('problem', 'does not exist')],
    repository: [OK],
  });
});

test('keys that may not delete pass, and leave only what verify ignores and prune removes', async () => {
  const as = await urlsByPolicy(await s3Bucket());
  const dir = await tempDir();
  await init({ repo: as.append });
  await writeFile(join(dir, 'file'), 'text');
  await push({ dir, repos: [as.append] });
  expect((await examine({ dir, repos: [as.append, as.read] })).repository).toMatchObject([
    { ...OK, message: expect.stringContaining('may not delete') },
    { status: 'problem' },
  ]);
  const records = async () => (await namesIn(await open({ url: as.read }))).filter((name) => name.includes('/verify-'));
  expect(await records()).toHaveLength(1);
  expect(await verify({ repo: as.prune })).toMatchObject({ ok: true, warnings: [] });
  expect(await prune({ repo: as.prune, keepLast: 1 })).toMatchObject({ warnings: [] });
  expect(await records()).toEqual([]);
});

test('the verdict on direct I/O agrees with the page cache, from which nothing is dropped', async () => {
  const dir = await tempDir();
  const [cold, warm] = [join(dir, 'cold'), join(dir, 'warm')];
  await writeFile(cold, noise(MIB));
  await writeFile(warm, noise(2 * MIB));
  await evictOwnFile(cold);
  const repos = [await newRepository()];
  const [{ status }] = (await examine({ dir, repos }))['direct-io'];
  expect(status).toBe((await cachedBytes(cold)).cachedBytes === 0 ? 'ok' : 'warning');
  expect((await cachedBytes(warm)).cachedBytes).toBe(2 * MIB);
  expect((await examine({ dir, repos, io: 'buffered' }))['direct-io']).toMatchObject([found('warning', 'buffered')]);
});

test('an interruption rejects, and is not taken for a finding', async () => {
  await expect(doctor({ dir: await tempDir(), signal: AbortSignal.abort() })).rejects.toMatchObject({
    code: 'ABORTED',
  });
});
