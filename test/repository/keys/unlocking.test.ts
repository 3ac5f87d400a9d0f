import { chmodSync, copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { init, keyList, list, push, verify } from '../../../src/index.js';
import { Repository } from '../../../src/repository/repository.js';
import { expectRestores } from '../../operations/push/incremental/story.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { describeTree, noise, treeOf } from '../../support/trees.js';
import { cloneOf, codeOf, encrypted, holdUntilBoth, keyFileOf, MARKER, rewrite, slotsIn } from './story.js';

const HEX = '3f9a01bc5e0c7d1a99b2f0434711889231aa77e6';

test.each([
  ['random hex', HEX, false],
  ['random bytes that end like a line', Buffer.concat([noise(31), Buffer.from('\n')]), false],
  ['a short word', 'hunter2', true],
  ['a long sentence', 'correct horse battery staple and then some', true],
  ['one letter many times', 'a'.repeat(64), true],
])('a key file of %s is stretched only if it could be guessed, and survives an editor', async (_, key, stretched) => {
  const repo = new MemoryStorage();
  await init({ repo, keyFile: await keyFileOf(key) });
  for (const ending of ['\n', '\r\n']) {
    const keyFile = await keyFileOf(Buffer.concat([Buffer.from(key), Buffer.from(ending)]));
    expect((await keyList({ repo, keyFile })).keys).toMatchObject([{ stretched, current: true }]);
  }
});

test('a passphrase is always stretched, and opens however its accents are composed, also from a file', async () => {
  const repo = new MemoryStorage();
  await init({ repo, passphrase: `${HEX}\u00e9` });
  expect((await keyList({ repo, keyFile: await keyFileOf(`${HEX}e\u0301\n`) })).keys).toMatchObject([
    { stretched: true },
  ]);
});

test('a key that is empty, missing, too long or a directory makes no repository', async () => {
  const [repo, dir] = [new MemoryStorage(), await treeOf({})];
  const files = await Promise.all(['', '\r\n', ' \n', noise(65537)].map((content) => keyFileOf(content)));
  for (const key of [{ passphrase: '' }, ...[...files, dir, join(dir, 'absent')].map((keyFile) => ({ keyFile }))]) {
    expect(await codeOf(init({ repo, ...key }))).toBe('KEY_UNUSABLE');
  }
  expect(repo.objects.size).toBe(0);
});

test('a key file that everyone may read, or that is being backed up, draws a warning', async () => {
  const [{ repo, keyFile }, dir] = [await encrypted(), await treeOf({ a: 'a' })];
  expect((await push({ dir, repos: [repo], keyFile })).warnings).toEqual([]);
  const inside = join(dir, 'key');
  copyFileSync(keyFile, inside);
  chmodSync(inside, 0o644);
  expect((await push({ dir, repos: [repo], keyFile: inside })).warnings).toEqual([
    expect.stringContaining('every user may read'),
    expect.stringContaining(`lies inside ${dir}`),
  ]);
});

test('first pushes that race end in one repository, which holds the backups of those that succeeded', async () => {
  // Pushes of one directory would take turns.
  const dirs = [await treeOf({ a: noise(9000) }), await treeOf({ a: noise(9000) })];
  const [one, other] = [await keyFileOf(), await keyFileOf()];
  for (const [keyFiles, outcomes] of [
    [[one, one], /^ok ok$/],
    [[one, other], /^KEY_WRONG ok$/],
    [[one, undefined], /^KEY_(REQUIRED|UNEXPECTED) ok$/],
  ] as const) {
    const repo = new MemoryStorage();
    holdUntilBoth(repo, (name) => name === MARKER);
    const codes = await Promise.all(
      keyFiles.map((keyFile, i) => codeOf(push({ dir: dirs[i], repos: [repo], keyFile, readers: 1 }))),
    );
    expect(codes.toSorted().join(' ')).toMatch(outcomes);
    const keyFile = keyFiles[codes.indexOf('ok')];
    const { ok, backups } = await verify({ repo, keyFile, readers: 1 });
    expect([ok, backups.length]).toEqual([true, codes.filter((code) => code === 'ok').length]);
    expect(slotsIn(repo)).toHaveLength(keyFile ? 1 : 0);
  }
});

test('a creation that stopped before its marker blocks nothing, and its key opens nothing', async () => {
  const { repo, keyFile } = await encrypted();
  repo.objects.delete(MARKER);
  for (const next of [keyFile, await keyFileOf(), undefined]) {
    const options = { repo: cloneOf(repo), keyFile: next };
    expect(await init(options)).toMatchObject({ created: true, encrypted: next !== undefined });
    expect((await verify({ ...options, quick: true })).ok).toBe(true);
    expect((await codeOf(list({ ...options, keyFile }))) === 'ok').toBe(next === keyFile);
  }
});

test('nothing is written before the marker and the key have been checked', async () => {
  const { repo, keyFile } = await encrypted();
  const damaged = cloneOf(repo);
  damaged.objects.get(MARKER).data[20] ^= 1;
  for (const [storage, secret] of [
    [repo, null],
    [repo, { keyFile: await keyFileOf() }],
    [damaged, { keyFile }],
  ]) {
    const repository = new Repository(storage, new AbortController().signal, secret);
    const put = () => repository.storage.put('data/x', Buffer.from('plain'));
    await expect(put()).rejects.toThrow('has not been checked');
    await expect(repository.exists()).rejects.toThrow();
    await expect(put()).rejects.toThrow('has not been checked');
    await expect(repository.storage.delete([MARKER])).rejects.toThrow('has not been checked');
    expect(storage.objects.size).toBe(2);
  }
});

test('with a damaged marker verify reads all and writes nothing, and only the right key makes a new one', async () => {
  const [{ repo, keyFile }, dir] = [await encrypted(), await treeOf({ a: noise(9000) })];
  await push({ dir, repos: [repo], keyFile });
  repo.objects.get(MARKER).data[20] ^= 1;
  const puts = [];
  const put = repo.put.bind(repo);
  repo.put = (name, ...rest) => puts.push(name) && put(name, ...rest);
  expect(await verify({ repo, keyFile })).toMatchObject({ problems: [{ object: MARKER }], bytesChecked: 9000 });
  expect(await codeOf(verify({ repo }))).toBe('KEY_REQUIRED');
  expect(await codeOf(init({ repo, keyFile }))).toBe('OBJECT_DAMAGED');

  repo.objects.delete(MARKER);
  expect(await codeOf(push({ dir, repos: [repo] }))).toBe('OBJECT_DAMAGED');
  expect(await codeOf(init({ repo }))).toBe('KEY_REQUIRED');
  expect(await codeOf(init({ repo, keyFile: await keyFileOf() }))).toBe('OBJECT_DAMAGED');
  expect(puts).toEqual([]);
  expect(await init({ repo, keyFile })).toMatchObject({ created: false, warnings: [expect.stringContaining(MARKER)] });
  await expectRestores({ repo, keyFile }, 'latest', describeTree(dir));
});

test('a flipped bit or a cut anywhere in the marker or the only slot is damage, never a wrong key', async () => {
  const { repo, keyFile } = await encrypted();
  for (const [object, stored] of repo.objects) {
    const sound = stored.data;
    for (let at = 0; at < sound.length; at += 7) {
      const flipped = Buffer.from(sound);
      flipped[at] ^= 1 << (at % 8);
      for (stored.data of [flipped, sound.subarray(0, at)]) {
        await expect(list({ repo, keyFile })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED', object });
      }
    }
    expect(await verify({ repo, keyFile })).toMatchObject({ ok: false, problems: [{ object }] });
    stored.data = sound;
  }
});

test("a slot does not open another repository's marker, or under another name", async () => {
  const [{ repo, keyFile }, other] = [await encrypted(), new MemoryStorage()];
  await init({ repo: other, keyFile });
  const [[slot], [foreign]] = [slotsIn(repo), slotsIn(other)];
  const swapped = cloneOf(repo);
  swapped.objects.set(slot, other.objects.get(foreign));
  await expect(list({ repo: swapped, keyFile })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED', object: slot });
  rewrite(swapped, slot, { name: slot });
  expect(await codeOf(list({ repo: swapped, keyFile }))).toBe('KEY_WRONG');
  rewrite(repo, MARKER, { keyCheck: JSON.parse(String(other.objects.get(MARKER).data)).keyCheck });
  await expect(list({ repo, keyFile })).rejects.toThrow('a master key that the marker does not name');
});

test('a slot that asks for too much memory or time is refused, as are too many slots', async () => {
  const { repo, keyFile } = await encrypted();
  const [slot] = slotsIn(repo);
  for (const [N, r, p] of [
    [2 ** 19, 8, 1],
    [2 ** 18, 8, 3],
    [2 ** 40, 8, 1],
    [2, 2 ** 20, 1],
    [2, 8, 2 ** 20],
    [1000, 8, 1],
  ]) {
    rewrite(repo, slot, { scrypt: { N, r, p } });
    await expect(list({ repo, keyFile })).rejects.toThrow(/scrypt\S* is not valid/);
  }
  for (let n = 10; n < 80; n++) await repo.put(`${slot.slice(0, -16)}${String(n).repeat(8)}`, Buffer.from('x'));
  expect(await codeOf(list({ repo, keyFile }))).toBe('LIMIT_EXCEEDED');
});
