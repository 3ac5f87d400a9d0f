import { chownSync, readFileSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { init } from '../../../src/index.js';
import { openStorage } from '../../../src/storage/open.js';
import { keyFileOf } from '../../repository/keys/story.js';
import { LAUNCHER_PATH, runCli } from '../../support/cli.js';
import { startCluster, startClusterAt } from '../../support/cluster.js';
import { s3Bucket } from '../../support/s3.js';
import { describeTree, noise } from '../../support/trees.js';
import { newPath, valueIn, waitUntil } from '../push/scenario.js';
import { archivingCluster, RESTORED } from '../wal-push/scenario.js';

test('a cluster and its WAL go to S3 and come back, and no stored byte gives anything away', async () => {
  const [{ url: repo }, secret] = [await s3Bucket(), noise(32).toString('hex')];
  const keyFile = await keyFileOf(`${secret}\n`);
  const flags = ['--repo', repo, '--key-file', keyFile];
  await init({ repo, keyFile });
  const archive = `DIRECT_BACKUP_NODE=${process.execPath} ${LAUNCHER_PATH} wal-push --repo '${repo.replaceAll('%', '%%')}' --key-file ${keyFile} %p`;
  const cluster = await startCluster({
    initdbArgs: ['--wal-segsize=1'],
    settings: { archive_mode: 'on', archive_command: archive },
  });
  chownSync(keyFile, cluster.owner.uid, cluster.owner.gid);
  const run = async (...args: string[]) => {
    const outcome = await runCli([...args, ...flags, '--verbose']);
    expect(outcome, outcome.stderr).toMatchObject({ status: 0 });
    expect(outcome.stdout + outcome.stderr).not.toContain(secret);
    return outcome.stdout;
  };
  // Noise would be stored as it is if it were only compressed.
  const [before, after, file] = [noise(300, 1), noise(300, 2), noise(9000, 3)];
  writeFileSync(join(cluster.dir, 'telltale-name'), file);
  chownSync(join(cluster.dir, 'telltale-name'), cluster.owner.uid, cluster.owner.gid);
  await cluster.sql('CREATE TABLE secrets (words text, bytes bytea)');
  await cluster.sql("INSERT INTO secrets VALUES ('telltale-row', $1)", [before]);
  expect(JSON.parse(await run('push', cluster.dir, '--json'))).toMatchObject({ wal: 'archive' });
  await cluster.sql("INSERT INTO secrets VALUES ('telltale-wal', $1)", [after]);
  const last = await valueIn(cluster, 'pg_walfile_name(pg_switch_wal())');
  await waitUntil(cluster, `SELECT last_archived_wal >= '${last}' FROM pg_stat_archiver`);
  await run('key', 'add', '--new-key-file', await keyFileOf(), '--label', 'telltale-label');
  await run('pin', 'latest');
  await run('prune', '--keep-last', '1');
  await run('verify');

  const storage = await openStorage({ url: repo });
  const hidden = [
    'telltale',
    'PG_VERSION',
    'postgres',
    cluster.dir,
    secret,
    `"${hostname()}"`,
    before,
    after,
    file.subarray(0, 32),
  ];
  const kinds = new Set();
  for await (const { name, bytes } of storage.list('')) {
    kinds.add(name.split('/')[0]);
    const stored = Buffer.concat([Buffer.from(name), await storage.get(name, { maxBytes: bytes })]);
    expect(
      hidden.filter((part) => stored.includes(part)),
      name,
    ).toEqual([]);
    expect(stored.includes(Buffer.from('28b52ffd60', 'hex')), `a zstd frame in ${name}`).toBe(false);
  }
  await storage.close();
  expect([...kinds]).toEqual(expect.arrayContaining(['backups', 'data', 'meta', 'wal', 'keys', 'pinned']));

  const dir = await newPath();
  await run('restore', dir);
  expect(readFileSync(join(dir, 'postgresql.auto.conf'), 'utf8')).not.toContain(secret);
  const restored = await startClusterAt(dir);
  await waitUntil(restored, 'NOT pg_is_in_recovery()');
  expect(await restored.sql('SELECT bytes FROM secrets ORDER BY words')).toEqual([{ bytes: before }, { bytes: after }]);
});

test('every command refuses a wrong, missing or needless key before it asks the server or writes', async () => {
  const { cluster, repo: plain, finishSegments } = await archivingCluster();
  const [segment] = await finishSegments(1);
  const [repo, keyFile] = [await newPath(), await keyFileOf()];
  await init({ repo, keyFile });
  const trees = () => [repo, plain].map(describeTree);
  const before = trees();
  const passphrase = 'telltale passphrase';
  const commands = [
    // Were the server asked first, this would be a failure to connect.
    ['push', cluster.dir, '--dbname', `host=${await newPath()}`],
    ['restore', await newPath()],
    ['list'],
    ['verify'],
    ['prune', '--keep-last', '1'],
    ['pin', 'latest'],
    ['unpin', 'latest'],
    ['init'],
    ['key', 'list'],
    ['copy', '--to', await newPath()],
    ['export'],
    ['wal-push', `pg_wal/${segment}`],
    ['wal-fetch', segment, RESTORED],
  ];
  for (const command of commands) {
    const refuses = async (code: string, url: string, env: NodeJS.ProcessEnv) => {
      const { status, stdout, stderr } = await runCli([...command, '--repo', url, '--verbose'], {
        env,
        cwd: cluster.dir,
      });
      expect([command[0], status], stderr).toEqual([command[0], command[0] === 'wal-fetch' ? 126 : 2]);
      expect(stderr).toContain(code);
      expect(stdout + stderr).not.toContain('telltale');
    };
    await Promise.all([
      refuses('the passphrase does not open', repo, { DIRECT_BACKUP_PASSPHRASE: passphrase }),
      refuses('is encrypted, and no key was given', repo, {}),
      refuses('is not encrypted, but the key file', plain, { DIRECT_BACKUP_KEY_FILE: keyFile }),
    ]);
  }
  expect(trees()).toEqual(before);
});

test('passphrases come from the environment only, and are never printed', async () => {
  const repo = await newPath();
  const env = { DIRECT_BACKUP_PASSPHRASE: 'telltale old', DIRECT_BACKUP_NEW_PASSPHRASE: 'telltale new' };
  const run = async (args: string[], own = {}) => {
    const outcome = await runCli([...args, '--repo', repo, '--verbose'], { env: { ...env, ...own } });
    expect(outcome.stdout + outcome.stderr).not.toContain('telltale');
    return outcome;
  };
  expect((await run(['init', '--passphrase=telltale'])).status).toBe(2);
  const empty = await run(['init', '--json'], { DIRECT_BACKUP_PASSPHRASE: '' });
  expect([empty.status, JSON.parse(empty.stdout).error.code]).toEqual([2, 'KEY_UNUSABLE']);
  expect((await run(['init'])).stdout).toContain('Created the encrypted repository');
  const { id } = JSON.parse((await run(['key', 'add', '--label', 'spare', '--json'])).stdout);
  const listed = await run(['key', 'list'], { DIRECT_BACKUP_PASSPHRASE: 'telltale new' });
  expect(listed.stdout).toMatch(new RegExp(`${id} .* passphrase +ok, in use +spare`));
  for (const wrong of [['telltale'], ['remove'], ['add', 'telltale'], ['remove', 'telltale']]) {
    expect((await run(['key', ...wrong])).status).toBe(2);
  }
  expect((await run(['key', 'remove', id])).stdout).toContain('The master key has not changed');
});
