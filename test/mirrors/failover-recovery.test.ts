import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test, vi } from 'vitest';
import { shellWord } from '../../src/common/text.js';
import { init, push, restore } from '../../src/index.js';
import { Repository } from '../../src/repository/repository.js';
import { openStorage } from '../../src/storage/open.js';
import { newPath, valueIn, waitUntil } from '../operations/push/scenario.js';
import { flipBit, LAUNCHER } from '../operations/wal-push/scenario.js';
import { archived, note, notesIn } from '../recovery/story.js';
import { cleanUpLater } from '../support/cleanup.js';
import { startCluster, startClusterAt } from '../support/cluster.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { s3Bucket } from '../support/s3.js';
import { makeOwnedScratch } from '../support/servers/scratch.js';
import { tempDir } from '../support/temp.js';

const ownedDir = async (name: string) => makeOwnedScratch(name, await tempDir());

async function newKey() {
  const dir = await ownedDir("it's a 100% key");
  const [path, { uid, gid }] = [join(dir, 'key'), fs.statSync(dir)];
  fs.writeFileSync(path, randomBytes(32).toString('hex'), { mode: 0o600 });
  fs.chownSync(path, uid, gid);
  return path;
}

async function archivingTo(urls: string[], variables = '') {
  const options = urls.map((url) => `--repo ${shellWord(url).replaceAll('%', '%%')}`).join(' ');
  const archive_command = `${variables} ${LAUNCHER} wal-push ${options} %p`;
  const settings = { archive_mode: 'on', archive_command, autovacuum: 'off' };
  const cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'], settings });
  await cluster.sql('CREATE TABLE notes (id serial, note text)');
  return cluster;
}

async function notesAfterRecovery(dir: string) {
  const server = await startClusterAt(dir);
  await waitUntil(server, 'NOT pg_is_in_recovery()');
  return notesIn(server);
}

/** Flips a bit in the newest backup's copy of a file. */
async function damageFile({ repo, keyFile }, path: string) {
  const storage = await openStorage({ url: repo });
  cleanUpLater(() => storage.close());
  const repository = new Repository(storage, new AbortController().signal, { keyFile });
  await repository.mustExist();
  const manifest = await repository.readManifest((await repository.listBackups()).at(-1));
  for await (const entry of repository.entriesOf(manifest)) {
    if (entry.path !== path) continue;
    const [pack, offset, bytes] = entry.spans[0].layers.at(-1).extents.at(-1);
    const location = join(repo, 'data', manifest.summary.source.id, pack.slice(0, 2), pack);
    const stored = fs.readFileSync(location);
    stored[offset + bytes - 1] ^= 1;
    fs.writeFileSync(location, stored);
  }
}

test('two repositories with their own keys and histories, each damaged elsewhere, recover to a point in time', async () => {
  const [a, b] = [
    { repo: await ownedDir('a? 1%'), keyFile: await newKey() },
    { repo: await ownedDir('b'), keyFile: await newKey() },
  ];
  for (const one of [a, b]) await init(one);
  const cluster = await archivingTo(
    [a, b].map(({ repo, keyFile }) => `${pathToFileURL(repo)}?key-file=${encodeURIComponent(keyFile)}`),
  );
  const backUp = (...repos) => push({ dir: cluster.dir, repos, readers: 1 });
  const older = await backUp(b);
  await note(cluster, 'before');
  const { id, source } = await backUp(a, b);
  const steps = [];
  for (const text of ['1', '2', '3', '4'])
    steps.push({ ...(await note(cluster, text)), segment: await archived(cluster) });
  const table = await valueIn(cluster, "pg_relation_filepath('notes')");
  const catalog = await valueIn(cluster, "pg_relation_filepath('pg_class')");
  await cluster.stop('immediate');

  const walIn = ({ repo }, { segment }) =>
    join(repo, 'wal', source, `${cluster.version}`, segment.slice(0, 16), segment);
  await damageFile(a, table);
  await damageFile(b, catalog);
  fs.rmSync(walIn(a, steps[0]));
  fs.rmSync(walIn(b, steps[1]));
  await flipBit(walIn(a, steps[2]));
  const recover = async (repo, more = {}) => restore({ dir: await newPath(), repo, toTime: steps[2].time, ...more });
  for (const alone of [a, b]) await expect(recover(alone)).rejects.toMatchObject({ code: 'TARGET_UNREACHABLE' });
  await expect(recover([a, { ...b, keyFile: a.keyFile }])).rejects.toMatchObject({ code: 'KEY_WRONG' });

  expect(await notesAfterRecovery((await recover([a, b])).dir)).toEqual(['before', '1', '2', '3']);
  const result = await recover([a, b], { noRecover: true });
  expect(result.id).toBe(id);
  expect(result.repos.map(({ bytesRestored }) => bytesRestored > 0)).toEqual([true, true]);
  expect(result.warnings.join('\n')).not.toContain('FAILED');
  for (const { keyFile } of [a, b])
    expect(result.recovery.serverNeeds).toContainEqual(expect.stringContaining(keyFile));
  expect(await notesAfterRecovery(result.dir)).toEqual(['before', '1', '2', '3']);

  // WAL counts as trimmed only if no other repository has kept it.
  fs.mkdirSync(join(b.repo, 'trimmed', source), { recursive: true });
  fs.writeFileSync(join(b.repo, 'trimmed', source, older.id), 'trimmed\n');
  const targetFrom = async (repo) =>
    (await recover(repo, { toTime: undefined, backup: older.id, dryRun: true })).recovery.target;
  expect(await targetFrom(b)).toMatchObject({ kind: 'backup-end' });
  expect(await targetFrom([b, a])).toMatchObject({ kind: 'end' });

  // Only the second has the older backup.
  const again = await recover([a, b], { backup: older.id, toTime: steps[1].time });
  const { bytesWritten, bytesTotal } = await recover([a, b], { dir: again.dir, delta: true });
  expect(bytesWritten).toBeLessThan(bytesTotal / 2);
});

test('when the first stops half-way the second finishes, and the server needs only the passphrase', async () => {
  const [bucket, second, passphrase] = [await s3Bucket(), await ownedDir('second'), 'correct horse battery'];
  const plain = (url: string) => `${url}&key-file=none`;
  await init({ repo: bucket.url });
  await init({ repo: second, passphrase });
  const cluster = await archivingTo([plain(bucket.url), second], `DIRECT_BACKUP_PASSPHRASE='${passphrase}'`);
  await push({ dir: cluster.dir, repos: [plain(bucket.url), second], passphrase, readers: 1 });
  const { time } = await note(cluster, 'wanted');
  await note(cluster, 'too late');
  await archived(cluster);
  await cluster.stop('immediate');

  const proxy = await startFaultProxy(bucket);
  const plannedWith: number[] = [];
  const dataReads = () => proxy.requests.filter(({ url }) => url.includes('/data/')).length;
  const onProgress = ({ phase }) => {
    if (phase !== 'copying' || plannedWith.length > 0) return;
    plannedWith.push(dataReads());
    proxy.rule = () => (dataReads() > plannedWith[0] + 1 ? 'reset' : undefined);
  };
  const repo = [plain(proxy.url), second];
  const result = await restore({
    dir: await newPath(),
    repo,
    passphrase,
    toTime: time,
    readers: 2,
    noRecover: true,
    onProgress,
  });
  expect(result.repos).toMatchObject([{ error: { code: 'STORAGE_UNAVAILABLE' } }, { error: null }]);
  expect(result.repos.map(({ bytesRestored }) => bytesRestored > 0)).toEqual([true, true]);
  expect(result.warnings).toContainEqual(expect.stringContaining('is dropped for the rest of this restore'));
  expect(result.warnings).toContainEqual(expect.stringContaining('take its --repo out of'));
  expect(result.warnings.join('\n')).not.toContain('FAILED');
  expect(result.recovery.serverNeeds).toContainEqual(expect.stringContaining('DIRECT_BACKUP_PASSPHRASE'));
  const settings = join(result.dir, 'postgresql.auto.conf');
  expect(JSON.stringify(result) + fs.readFileSync(settings)).not.toContain(passphrase);

  // The first is still down, so do as the warning says.
  fs.writeFileSync(settings, fs.readFileSync(settings, 'utf8').replace(/--repo \S*s3:\S+ /, ''));
  cleanUpLater(() => vi.unstubAllEnvs());
  vi.stubEnv('DIRECT_BACKUP_PASSPHRASE', passphrase);
  vi.stubEnv('DIRECT_BACKUP_KEY_FILE', await newKey());
  vi.stubEnv('DIRECT_BACKUP_CONFIG', '/no/such/config.toml');
  expect(await notesAfterRecovery(result.dir)).toEqual(['wanted']);
});

test('a repository that is gone from the start keeps neither a restore to a given point nor its recovery from finishing', async () => {
  const repo = await ownedDir('repo');
  await init({ repo });
  const cluster = await archivingTo([repo]);
  await push({ dir: cluster.dir, repos: [repo], readers: 1 });
  const { xid } = await note(cluster, 'kept');
  await archived(cluster);
  const { dir, warnings } = await restore({
    dir: await newPath(),
    repo: [await newPath(), repo],
    toXid: xid,
    noRecover: true,
  });
  expect(warnings).toContainEqual(expect.stringContaining('is skipped'));
  expect(await notesAfterRecovery(dir)).toEqual(['kept']);
});
