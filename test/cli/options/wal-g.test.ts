import { expect, test } from 'vitest';
import { pushCommand } from '../../../src/cli/commands/backup/push.js';
import { walPushCommand } from '../../../src/cli/commands/backup/wal-push.js';
import { withWalGSettings } from '../../../src/cli/options/wal-g.js';
import { parseStorageUrl } from '../../../src/storage/drivers.js';
import { openStorage } from '../../../src/storage/open.js';
import { resolveS3Settings } from '../../../src/storage/s3/settings.js';
import { refuseWalGPrefix } from '../../../src/storage/wal-g.js';
import { runCli } from '../../support/cli.js';
import { s3Bucket } from '../../support/s3.js';
import { homeVariables } from '../../support/servers/environment.js';
import { tempDir } from '../../support/temp.js';
import { runJson, sampleDirectory } from '../scenario.js';

test("in WAL-G's environment a push stays out of its prefix, and works in the one that is suggested", async () => {
  const { url, endpoint } = await s3Bucket();
  const bucket = `s3://${new URL(url).host}`;
  const env = {
    AWS_ENDPOINT_URL: 'http://127.0.0.1:9',
    WALG_S3_PREFIX: `${bucket}/main/`,
    WALG_DIRECT_IO_BLOCK_COUNT: '128',
  };
  const dir = await sampleDirectory();
  const refused = await runCli(['push', dir, '--repo', `${bucket}/main?endpoint=${endpoint}`, '--json'], { env });
  expect(JSON.parse(refused.stdout).error).toMatchObject({
    code: 'REPOSITORY_UNSUITABLE',
    hint: expect.stringContaining(`--repo ${bucket}/main-direct-backup;`),
  });
  const storage = await openStorage({ url: `${bucket}?endpoint=${endpoint}` });
  const written = [];
  for await (const object of storage.list('', {})) written.push(object);
  await storage.close();
  expect(written).toEqual([]);

  const result = await runJson(['push', dir, '--repo', `${bucket}/main-direct-backup?endpoint=${endpoint}`], { env });
  expect(result.io.readSize).toBe(128 * 4096);
  expect(result.warnings.join()).not.toContain('WAL-G');
});

test.each([
  [['init'], 0],
  [['wal-push', 'pg_wal/000000010000000000000001'], 2],
])('%j without a repository first says, once, what WALG_S3_PREFIX is', async (args, status) => {
  const env = { ...homeVariables(await tempDir()), WALG_S3_PREFIX: 's3://b/pg' };
  const outcome = await runCli(args, { env });
  expect(outcome.status).toBe(status);
  expect(outcome.stderr).toMatch(/^warning: WALG_S3_PREFIX is WAL-G's .* --repo s3:\/\/b\/pg-direct-backup\n/);
  expect(outcome.stderr.match(/WALG_S3_PREFIX/g)).toHaveLength(1);
});

test('only places at or inside the prefix are refused', () => {
  const check = (url, WALG_S3_PREFIX) => () => refuseWalGPrefix(url, { WALG_S3_PREFIX });
  expect(check('s3://b/pg/ours?region=x', 's3://b/pg')).toThrow('gives s3://b/pg to WAL-G');
  expect(check('s3://b/ours', 's3://b')).toThrow('gives s3://b to WAL-G');
  for (const url of ['s3://b/pg2', 's3://c/pg', '/b/pg', 'memory://pg']) expect(check(url, 's3://b/pg')).not.toThrow();
  expect(check('s3://b/pg', 'gs://b/pg')).not.toThrow();
});

test.each([
  ['', { AWS_ENDPOINT: 'localhost:1' }, '?endpoint=https://localhost:1', true],
  ['', { AWS_S3_FORCE_PATH_STYLE: 'True' }, '?endpoint=http://localhost:1', true],
  ['', { AWS_S3_FORCE_PATH_STYLE: 'false' }, '?endpoint=http://localhost:1&path-style=false', false],
  [
    '?endpoint=http://localhost:3',
    { AWS_ENDPOINT: '', AWS_S3_FORCE_PATH_STYLE: '0' },
    '?endpoint=http://localhost:3',
    true,
  ],
  ['?path-style=true', { AWS_S3_FORCE_PATH_STYLE: '0' }, '?endpoint=http://localhost:1&path-style=true', true],
  ['', { AWS_ENDPOINT_URL: 'http://localhost:2', AWS_S3_FORCE_PATH_STYLE: '0' }, '?endpoint=http://localhost:2', true],
])('s3://b%s with AWS_ENDPOINT and %j is s3://b%s', async (query, variables, resolved, pathStyle) => {
  const env = { AWS_CONFIG_FILE: '/dev/null', AWS_ENDPOINT: 'http://localhost:1/', ...variables };
  const settings = await resolveS3Settings(parseStorageUrl(`s3://b${query}`), env);
  expect(settings).toMatchObject({ url: `s3://b${resolved}`, pathStyle });
});

test("WAL-G's read settings fill in only what ours leave open", () => {
  const env = { WALG_DIRECT_IO: 'true', WALG_DIRECT_IO_BLOCK_COUNT: '1024' };
  expect(withWalGSettings(pushCommand, {}, env)).toEqual({ io: 'direct', readSize: 4 * 2 ** 20 });
  expect(withWalGSettings(pushCommand, { io: 'auto', readSize: 8192 }, env)).toEqual({ io: 'auto', readSize: 8192 });
  expect(withWalGSettings(pushCommand, {}, { ...env, WALG_DIRECT_IO: 'f' })).toEqual({ io: 'buffered' });
  expect(withWalGSettings(walPushCommand, {}, env)).toEqual({});
  expect(() => withWalGSettings(pushCommand, {}, { WALG_DIRECT_IO_BLOCK_COUNT: '4M' })).toThrow(
    'cannot use "4M" for WALG_DIRECT_IO_BLOCK_COUNT',
  );
});
