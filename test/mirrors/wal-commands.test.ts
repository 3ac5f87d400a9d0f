import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { chown, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { init, push, walPush } from '../../src/index.js';
import { archivedFiles, newRepository } from '../operations/push/source/wal/archive-push-scenario.js';
import { archivingCluster, flipBit, RESTORED, type Scenario } from '../operations/wal-push/scenario.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { s3Bucket } from '../support/s3.js';
import { treeOf } from '../support/trees.js';

const ABSENT = '0000000100000000000000F0';
const flags = (repos: string[]) => repos.flatMap((repo) => ['--repo', repo]);
const optional = (path: string) => `file://${path}?optional=true`;
const namesIn = (repo: string) => [...archivedFiles(repo).keys()];
const pushTo = (s: Scenario, repos: string[], name: string, env = {}) =>
  s.launch(['wal-push', ...flags(repos), `pg_wal/${name}`], env);
const fetchFrom = (s: Scenario, repos: string[], name: string, env = {}, prefetch = '0') =>
  s.launch(['wal-fetch', ...flags(repos), '--prefetch', prefetch, name, RESTORED], env);

async function proxiedRepository() {
  const proxy = await startFaultProxy(await s3Bucket());
  await init({ repo: proxy.url });
  return proxy;
}

test('a required repository that fails is named with exit 4, and the other still gets the file', async () => {
  const [s, other] = [await archivingCluster(), await newRepository()];
  const names = await s.finishSegments(3);
  const [first] = names;
  await rename(other, `${other}-unmounted`);

  expect(await pushTo(s, [other, s.repo], first)).toMatchObject({
    status: 4,
    stderr: expect.stringContaining(`error: ${other} did not get ${first}`),
  });
  expect(await s.archived()).toEqual([first]);
  await expect(walPush({ dir: s.cluster.dir, path: `pg_wal/${first}`, repos: [s.repo, other] })).rejects.toMatchObject({
    code: 'WAL_PARTLY_ARCHIVED',
    result: { repos: [{ ok: true, outcome: 'present' }, { ok: false }] },
  });
  expect(await pushTo(s, [optional(other), optional(s.repo)], first)).toMatchObject({ status: 0 });
  expect(await pushTo(s, [optional(other), optional(`${other}-too`)], first)).toMatchObject({ status: 1 });
  expect(await pushTo(s, [s.repo, optional(s.repo)], first)).toMatchObject({ status: 2 });

  await rename(`${other}-unmounted`, other);
  expect(await pushTo(s, [other, s.repo], first)).toMatchObject({ status: 0, stderr: '' });
  expect([namesIn(other), namesIn(s.repo)]).toEqual([names, names]);
});

test('a file of the backlog that a required repository refused is not acknowledged', async () => {
  const [s, proxy] = [await archivingCluster(), await proxiedRepository()];
  const [first, second] = await s.finishSegments(2);
  proxy.rule = ({ url }) => (url.includes(second) ? { status: 403, code: 'AccessDenied' } : undefined);

  expect(await pushTo(s, [s.repo, proxy.url], first)).toMatchObject({ status: 0 });
  expect(await pushTo(s, [s.repo, proxy.url], second)).toMatchObject({ status: 4 });
});

test('an optional repository that hangs costs a warning and a short wait, and holds back no backlog', async () => {
  const [s, proxy] = [await archivingCluster(), await proxiedRepository()];
  const repos = [`${proxy.url}&optional=true`, s.repo];
  const names = await s.finishSegments(5);
  proxy.rule = () => 'stall';

  expect(await pushTo(s, repos, names[0])).toMatchObject({
    status: 0,
    stderr: expect.stringMatching(/warning: the optional repository .* missed .* not finished 2 s after/),
  });
  for (const name of names.slice(1)) expect(await pushTo(s, repos, name)).toMatchObject({ status: 0 });
  expect([await s.archived(), s.nodeStarts()]).toEqual([names, 1]);
  const later = (await s.finishSegments(1)).at(-1);
  expect(await pushTo(s, repos, later)).toMatchObject({ status: 0, stderr: expect.stringContaining('0.2 s after') });
});

test("the library does not wait for an optional storage of the caller's that never answers", async () => {
  const [s, repo] = [await archivingCluster(), new MemoryStorage()];
  await init({ repo });
  repo.put = () => new Promise(() => {});
  const [name] = await s.finishSegments(1);

  const result = await walPush({
    dir: s.cluster.dir,
    path: `pg_wal/${name}`,
    repos: [{ repo, optional: true }, s.repo],
  });
  expect(result.repos.map(({ ok }) => ok)).toEqual([false, true]);
});

test('what was archived ahead counts for nothing once the configuration or the key is another', async () => {
  const s = await archivingCluster();
  const names = await s.finishSegments(4);
  const config = join(s.scratch, 'config.toml');
  await writeFile(config, '');
  const env = { DIRECT_BACKUP_CONFIG: config };
  await pushTo(s, [s.repo], names[0], env);
  await pushTo(s, [s.repo], names[1], env);
  expect(s.nodeStarts()).toBe(1);

  await writeFile(config, '# edited\n');
  await pushTo(s, [s.repo], names[2], env);
  expect(s.nodeStarts()).toBe(2);
  const withKey = await pushTo(s, [s.repo], names[3], { ...env, DIRECT_BACKUP_PASSPHRASE: 'a passphrase' });
  expect([withKey.status > 0, s.nodeStarts()]).toEqual([true, 3]);
});

test('wal-fetch falls over for a file that is absent, damaged or out of reach, and only absence is a miss', async () => {
  const [s, other, proxy] = [await archivingCluster(), await newRepository(), await proxiedRepository()];
  const [onlyInLast, damaged] = await s.finishSegments(2);
  await walPush({ dir: s.cluster.dir, path: `pg_wal/${damaged}`, repos: [other] });
  await s.push(onlyInLast);
  await flipBit(archivedFiles(other).get(damaged));

  expect(await fetchFrom(s, [other, s.repo], onlyInLast)).toMatchObject({ status: 0, stderr: '' });
  expect(await fetchFrom(s, [other, s.repo], damaged)).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('damaged'),
  });
  expect(s.restoredIs(damaged)).toBe(true);
  expect(await fetchFrom(s, [other, s.repo], ABSENT)).toMatchObject({ status: 1, stderr: '' });
  const ofOthers = await newRepository();
  await push({ dir: await treeOf({ file: 'x' }), repos: [ofOthers] });
  expect(await fetchFrom(s, [ofOthers, s.repo], ABSENT)).toMatchObject({ status: 1 });
  expect(await fetchFrom(s, [ofOthers, await newRepository()], ABSENT)).toMatchObject({ status: 126 });
  expect(await fetchFrom(s, [other, proxy.url], damaged)).toMatchObject({ status: 126 });
  expect(await fetchFrom(s, [s.repo, optional(`${other}-unmounted`)], ABSENT)).toMatchObject({
    status: 126,
    stderr: expect.stringContaining(`may exist in ${other}-unmounted`),
  });

  proxy.rule = () => 'stall';
  expect(await fetchFrom(s, [proxy.url, s.repo], onlyInLast)).toMatchObject({ status: 0 });
  const asked = proxy.requests.length;
  expect(await fetchFrom(s, [proxy.url, s.repo], damaged)).toMatchObject({ status: 0, stderr: '' });
  expect(proxy.requests).toHaveLength(asked);
});

test('each repository has its own key, and a wrong or missing one is never a miss', async () => {
  const s = await archivingCluster();
  const [keyFile, byFile, byPhrase] = ['key', 'by-file', 'by-phrase'].map((name) => join(s.scratch, name));
  await writeFile(keyFile, randomBytes(32).toString('hex'), { mode: 0o600 });
  await chown(keyFile, s.cluster.owner.uid, s.cluster.owner.gid);
  const env = { DIRECT_BACKUP_PASSPHRASE: 'correct horse battery staple' };
  const repos = [byPhrase, `file://${byFile}?key-file=${keyFile}`, `file://${s.repo}?key-file=none`];
  for (const repo of repos) expect(await s.launch(['init', '--repo', repo], env)).toMatchObject({ status: 0 });
  const names = await s.finishSegments(3);
  expect(await pushTo(s, repos, names[0], env)).toMatchObject({ status: 0, stderr: '' });

  for (const repo of repos) {
    expect(await fetchFrom(s, [repo], names[2], env)).toMatchObject({ status: 0 });
    expect(await fetchFrom(s, [repo], ABSENT, env)).toMatchObject({ status: 1 });
  }
  for (const name of [names[0], ABSENT]) {
    expect(await fetchFrom(s, [byPhrase], name)).toMatchObject({ status: 126 });
    expect(await fetchFrom(s, [byFile], name, env)).toMatchObject({ status: 126 });
    expect(await fetchFrom(s, [s.repo], name, env)).toMatchObject({ status: 126 });
  }
  expect(await fetchFrom(s, [byPhrase, s.repo], ABSENT)).toMatchObject({ status: 126 });

  await flipBit(archivedFiles(byPhrase).get(names[2]));
  const startsBefore = s.nodeStarts();
  for (const name of names) {
    expect(await fetchFrom(s, repos.slice(0, 2), name, env, '2')).toMatchObject({ status: 0 });
    expect(s.restoredIs(name)).toBe(true);
  }
  expect(s.nodeStarts() - startsBefore).toBe(1);
  const notes = readdirSync(join(s.cluster.dir, 'pg_stat_tmp'), { recursive: true, withFileTypes: true });
  const texts = notes.filter((note) => note.isFile()).map(({ path, name }) => [name, readFileSync(join(path, name))]);
  const prefetcher = Number.parseInt(String(texts.find(([name]) => name === 'owner')[1]), 10);
  expect(`${texts}${readFileSync(`/proc/${prefetcher}/cmdline`)}`).not.toContain('horse');
});
