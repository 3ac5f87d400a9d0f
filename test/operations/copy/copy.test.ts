import { existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copy, init, pin, prune, push, verify } from '../../../src/index.js';
import { runCli } from '../../support/cli.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { s3Bucket } from '../../support/s3.js';
import { describeTree, MIB, noise, treeOf } from '../../support/trees.js';
import { expectRestores, latestIn, namesIn, PAGE, writePages } from '../push/incremental/story.js';
import { createNumbers, expectNumbers, newPath, restoreAndStart } from '../push/scenario.js';
import {
  archivedFiles,
  archiveSegment,
  newRepository,
  ownedDir,
  startArchiving,
  walPush,
} from '../push/source/wal/archive-push-scenario.js';

const readers = 1;
const outcomesOf = ({ backups }) => backups.map(({ outcome }) => outcome);
const packOf = (repo, [id]) => namesIn(repo, 'data/').find((name) => name.endsWith(id));

function flip(repo, extent, at: number) {
  repo.objects.get(packOf(repo, extent)).data[extent[1] + at] ^= 0x40;
}

async function newKeyFile(seed: string) {
  const path = await newPath();
  writeFileSync(path, noise(32, seed).toString('hex'), { mode: 0o600 });
  return path;
}

/** Two backups. The first pack holds `a`, which only the older needs, and then `b`, which both do. */
async function twoBackups() {
  const dir = await treeOf({ a: noise(64 * PAGE, 1), b: noise(2 * MIB, 2) });
  const [repo, to] = [new MemoryStorage(), new MemoryStorage()];
  const older = { id: (await push({ dir, repos: [repo], readers })).id, tree: describeTree(dir) };
  const { entries } = await latestIn(repo);
  const [a, b] = ['a', 'b'].map((path) => entries[path].spans[0].layers[0].extents[0]);
  writeFileSync(join(dir, 'a'), noise(64 * PAGE, 3));
  const newer = { id: (await push({ dir, repos: [repo], readers })).id, tree: describeTree(dir) };
  return { dir, repo, to, older, newer, a, b };
}

test('a copy restores alone, keeps its pins, is sent once, and is a base for the next push', async () => {
  const { dir, repo, to, older, newer } = await twoBackups();
  await pin({ repo, backup: older.id });
  expect(outcomesOf(await copy({ repo, to, backup: 'latest', readers }))).toEqual(['copied']);
  expect(outcomesOf(await copy({ repo, to, readers }))).toEqual(['copied', 'present']);
  expect(await copy({ repo, to, readers })).toMatchObject({ ok: true, packs: 0, bytesStored: 0 });
  expect([...to.objects.keys()].sort()).toEqual([...repo.objects.keys()].sort());
  for (const { id, tree } of [older, newer]) await expectRestores(to, id, tree);

  writePages(dir, 'b', [3], 'new');
  const next = await push({ dir, repos: [to], readers });
  expect(next).toMatchObject({ kind: 'incremental', parent: newer.id });
  expect(next.bytesStored).toBeLessThan(2 * PAGE);
  await expectRestores(to, next.id, describeTree(dir));
});

test('a backup that was pushed to both is left alone', async () => {
  const [dir, repo, to] = [await treeOf({ a: noise(MIB) }), new MemoryStorage(), new MemoryStorage()];
  await push({ dir, repos: [repo, to], readers });
  const before = new Map(to.objects);
  expect(outcomesOf(await copy({ repo, to, readers }))).toEqual(['present']);
  expect(to.objects).toEqual(before);
});

test('an interrupted copy commits nothing, and the next sends only the rest', async () => {
  const [dir, repo, to] = [await treeOf({ a: noise(50 * MIB) }), new MemoryStorage(), new MemoryStorage()];
  const { id } = await push({ dir, repos: [repo], readers });
  const stop = new AbortController();
  const put = to.put.bind(to);
  to.put = (name, ...rest) => {
    if (namesIn(to, 'data/').length === 2) stop.abort();
    return name.startsWith('data/') && stop.signal.aborted ? Promise.reject(new Error('cut')) : put(name, ...rest);
  };
  await expect(copy({ repo, to, readers, signal: stop.signal })).rejects.toMatchObject({ code: 'ABORTED' });
  expect(namesIn(to, 'backups/')).toEqual([]);

  to.put = put;
  const packs = (storage) => namesIn(storage, 'data/').length + namesIn(storage, 'meta/').length;
  const rest = packs(repo) - packs(to);
  const progress = [];
  const result = await copy({ repo, to, readers, onProgress: (step) => progress.push(step) });
  expect(result.packs).toBe(rest);
  expect(progress.find(({ phase }) => phase === 'copying').bytesTotal).toBe(result.bytesStored);
  await expectRestores(to, id, describeTree(dir));
});

test('each destination gets its own key, and is plain only when asked to be', async () => {
  const dir = await treeOf({ 'tell-tale': noise(MIB) });
  const [keyFile, toKeyFile] = [await newKeyFile('a'), await newKeyFile('b')];
  const [repo, same, other, plain] = Array.from({ length: 4 }, () => new MemoryStorage());
  const { id } = await push({ dir, repos: [repo], keyFile, readers });
  await copy({ repo: { repo, keyFile }, to: same, readers });
  const { warnings } = await copy({ repo, keyFile, to: plain, toKeyFile: 'none', readers });
  expect(warnings).toEqual([expect.stringContaining('is NOT')]);
  await copy({ repo: plain, to: other, toKeyFile, readers });

  const showsContent = ({ objects }) => [...objects.values()].some(({ data }) => data.includes(noise(32)));
  expect([same, other, plain].map(showsContent)).toEqual([false, false, true]);
  for (const one of [{ repo: same, keyFile }, { repo: other, keyFile: toKeyFile }, plain])
    await expectRestores(one, id, describeTree(dir));
  await expect(copy({ repo, keyFile, to: plain })).rejects.toMatchObject({ code: 'KEY_UNEXPECTED' });
  await expect(copy({ repo, keyFile, to: other })).rejects.toMatchObject({ code: 'KEY_WRONG' });
});

test.each([
  ['length', 1],
  ['payload', 100],
])("damage in a frame's %s stops only the backup that needs it, until the source is mended", async (_, at) => {
  const { repo, to, older, newer, a } = await twoBackups();
  const toKeyFile = await newKeyFile('a');
  const run = () => copy({ repo, to, toKeyFile, readers });
  flip(repo, a, at);
  const result = await run();
  expect(outcomesOf(result)).toEqual(['failed', 'copied']);
  expect(result).toMatchObject({ ok: false, problems: [{ object: packOf(repo, a), backups: [older.id] }] });
  expect(namesIn(to, 'backups/')).toHaveLength(1);
  for (const side of [repo, to]) expect(namesIn(side, 'damaged/')).toHaveLength(1);
  await expectRestores({ repo: to, keyFile: toKeyFile }, newer.id, newer.tree);
  expect(await run()).toMatchObject({ ok: false, packs: 0 });

  flip(repo, a, at);
  expect(outcomesOf(await run())).toEqual(['copied', 'present']);
  expect(namesIn(to, 'damaged/')).toEqual([]);
  await expectRestores({ repo: to, keyFile: toKeyFile }, older.id, older.tree);
});

test('a pack that is damaged where it is needed, or missing, is not copied, and nor are its backups', async () => {
  const { repo, to, b } = await twoBackups();
  flip(repo, b, 100);
  expect(outcomesOf(await copy({ repo, to, readers }))).toEqual(['failed', 'failed']);
  await repo.delete([packOf(repo, b)]);
  expect((await copy({ repo, to, readers })).problems).toMatchObject([
    { repo: repo.url, message: expect.stringContaining('missing') },
  ]);
  expect([packOf(to, b), namesIn(to, 'backups/')]).toEqual([undefined, []]);
});

test('a bad pack at the destination is replaced, or else reported', async () => {
  const { repo, to, newer, b } = await twoBackups();
  await copy({ repo, to, readers });
  const stored = to.objects.get(packOf(to, b));
  stored.data = stored.data.subarray(0, -1);
  const remove = to.delete.bind(to);
  to.delete = () => Promise.reject(new Error('may not delete'));
  expect((await copy({ repo, to, readers })).problems).toMatchObject([{ repo: to.url, object: packOf(to, b) }]);
  to.delete = remove;
  expect(await copy({ repo, to, readers })).toMatchObject({ ok: true, packs: 1 });

  flip(to, b, 100);
  expect((await verify({ repo: to, readers })).ok).toBe(false);
  expect(await copy({ repo, to, readers })).toMatchObject({ ok: true, packs: 1 });
  expect(namesIn(to, 'damaged/')).toEqual([]);
  await expectRestores(to, newer.id, newer.tree);
});

test('a prune on either side takes nothing from under a copy', async () => {
  const { dir, repo, to, older } = await twoBackups();
  await push({ dir, repos: [repo], full: true, readers });
  const put = to.put.bind(to);
  const pruneBoth = () => Promise.all([repo, to].map((side) => prune({ repo: side, keepLast: 1 })));
  let pruning: Promise<unknown>;
  to.put = async (name, ...rest) => {
    await put(name, ...rest);
    if (name.startsWith('meta/')) pruning ??= pruneBoth();
    if (name.startsWith('meta/')) await pruning;
  };
  expect(outcomesOf(await copy({ repo, to, backup: older.id, readers }))).toEqual(['copied']);
  expect(namesIn(repo, 'backups/')).toHaveLength(1);
  await expectRestores(to, older.id, older.tree);
});

test('the command exits 3 for damage, and 2 for no destination or the source under any name', async () => {
  const [dir, repo, to, link] = [await treeOf({ a: 'x' }), await newPath(), await newPath(), await newPath()];
  const { id, source } = await push({ dir, repos: [repo], readers });
  symlinkSync(repo, link);
  const run = (...args: string[]) => runCli(['copy', '--repo', repo, '--readers', '1', ...args]);
  for (const args of [[], ['--to', `file://${repo}`], ['--to', link]]) expect((await run(...args)).status).toBe(2);

  const { id: sound } = await push({ dir, repos: [repo], readers });
  writeFileSync(join(repo, 'backups', source, id), 'garbage');
  const { status, stdout } = await run('--to', to);
  expect(status).toBe(3);
  expect(stdout).toMatch(new RegExp(`${id} .* FAILED\n${sound} .* copied\n`));
});

test('a cluster recovers from its copy, and WAL goes along by the rules', async () => {
  const repo = await newRepository();
  const cluster = await startArchiving(walPush(repo));
  const backUp = async (table: string) => {
    await createNumbers(cluster, table);
    await archiveSegment(cluster);
    return push({ dir: cluster.dir, repos: [repo], readers });
  };
  const first = await backUp('first');
  const early = await ownedDir();
  await copy({ repo, to: early, backup: 'latest', readers });
  const second = await backUp('second');
  await createNumbers(cluster, 'last');
  const lastSegment = await archiveSegment(cluster);

  // By way of an encrypted bucket, so that the WAL is sealed and opened again.
  const [bucket, keyFile, to] = [(await s3Bucket()).url, await newKeyFile('a'), await ownedDir()];
  await copy({ repo, to: bucket, toKeyFile: keyFile, backup: second.id, readers });
  const back = { repo: bucket, keyFile, to, toKeyFile: 'none', readers };
  await copy(back);
  expect(await copy(back)).toMatchObject({ ok: true, walFiles: 0, bytesStored: 0 });
  expect([...archivedFiles(to).keys()].at(-1)).toBe(lastSegment);
  expect([...archivedFiles(to).keys()][0] > [...archivedFiles(early).keys()].at(-1)).toBe(true);
  await expectNumbers(await restoreAndStart(cluster, to), 'last');

  await copy({ repo, to: early, backup: 'latest', readers });
  expect((await verify({ repo: early, readers })).problems).toEqual([]);

  await pin({ repo, backup: first.id });
  await prune({ repo, keepLast: 1 });
  const [needed] = archivedFiles(repo).values();
  const late = await newPath();
  const sound = readFileSync(needed);
  writeFileSync(needed, sound.subarray(0, -1));
  expect(outcomesOf(await copy({ repo, to: late, readers }))).toEqual(['failed', 'copied']);
  writeFileSync(needed, sound);
  for (const place of [late, early]) expect((await copy({ repo, to: place, readers })).ok).toBe(true);
  expect((await verify({ repo: late, readers })).problems).toEqual([]);
  const isTrimmed = (place: string) => existsSync(join(place, 'trimmed', first.source, first.id));
  expect([repo, late, early].map(isTrimmed)).toEqual([true, true, false]);

  // WAL in an archive storage class counts on neither side.
  const cold = new MemoryStorage();
  await copy({ repo, to: cold, readers });
  const [object] = namesIn(cold, 'wal/').sort();
  cold.offline.add(object);
  for (const sides of [
    { repo, to: cold },
    { repo: cold, to: new MemoryStorage() },
  ]) {
    const result = await copy({ ...sides, readers });
    expect(outcomesOf(result)).toEqual(['failed', sides.to === cold ? 'present' : 'copied']);
    expect(result.problems).toMatchObject([{ repo: cold.url, object, message: expect.stringContaining('GLACIER') }]);
  }
});

test('packs alone keep a repository that has lost its marker from getting a new master key', async () => {
  const { repo, to, newer } = await twoBackups();
  const keyFile = await newKeyFile('to');
  await copy({ repo, to, toKeyFile: keyFile, readers });
  await to.delete(['direct-backup.json', ...namesIn(to, 'backups/')]);
  await init({ repo: to, keyFile });
  await copy({ repo, to, toKeyFile: keyFile, readers });
  await expectRestores({ repo: to, keyFile }, newer.id, newer.tree);
});

test("a clone's WAL takes no names in its original's archive", async () => {
  const repos = [await newRepository(), await newRepository()];
  for (const [i, repo] of repos.entries()) {
    const cluster = await startArchiving(walPush(repo));
    await createNumbers(cluster, `numbers_${i}`);
    for (let count = 0; count < 1 + 3 * i; count++) await archiveSegment(cluster);
    await cluster.stop('immediate');
  }
  const before = [...archivedFiles(repos[0]).keys()];
  const { problems } = await copy({ repo: repos[1], to: repos[0], readers });
  expect(problems[0].message).toContain('other content');
  expect([...archivedFiles(repos[0]).keys()]).toEqual(before);
});
