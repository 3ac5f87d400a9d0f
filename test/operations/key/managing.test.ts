import { setImmediate as turn } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { keyAdd, keyList, keyRemove, list, push, verify } from '../../../src/index.js';
import { cloneOf, codeOf, encrypted, holdUntilBoth, keyFileOf, rewrite, slotsIn } from '../../repository/keys/story.js';
import { describeTree, noise, treeOf } from '../../support/trees.js';
import { expectRestores } from '../push/incremental/story.js';

async function withTwoKeys() {
  const options = await encrypted();
  const [{ id: first }] = (await keyList(options)).keys;
  const newKeyFile = await keyFileOf();
  const { id: second } = await keyAdd({ ...options, newKeyFile });
  return { ...options, newKeyFile, first, second };
}

test('a key is replaced without rewriting any data, and the last one stays', async () => {
  const [{ repo, keyFile }, dir] = [await encrypted(), await treeOf({ a: noise(9000) })];
  await push({ dir, repos: [repo], keyFile });
  const data = () => [...cloneOf(repo).objects].filter(([name]) => !name.startsWith('keys/'));
  const before = data();
  const passphrase = 'open sesame';
  const { id } = await keyAdd({ repo, keyFile, newPassphrase: passphrase, label: 'in the safe' });
  const { keys } = await keyList({ repo, keyFile });
  expect(keys).toMatchObject([
    { label: null, stretched: false, current: true, state: 'ok' },
    { id, label: 'in the safe', stretched: true, current: false, state: 'ok' },
  ]);
  await keyRemove({ repo, passphrase, id: keys[0].id.slice(0, 8) });
  expect(await codeOf(list({ repo, keyFile }))).toBe('KEY_WRONG');
  expect(await codeOf(keyRemove({ repo, passphrase, id }))).toBe('KEY_LAST');
  expect(slotsIn(repo)).toHaveLength(1);
  expect(data()).toEqual(before);
  await expectRestores({ repo, passphrase }, 'latest', describeTree(dir));
});

test('a key that is added twice has one slot, so one removal shuts it out', async () => {
  const { repo, keyFile, newKeyFile, second } = await withTwoKeys();
  expect(await keyAdd({ repo, keyFile, newKeyFile })).toMatchObject({ id: second, warnings: [expect.any(String)] });
  await keyRemove({ repo, keyFile, id: second });
  expect(await codeOf(list({ repo, keyFile: newKeyFile }))).toBe('KEY_WRONG');
  for (const id of [second, '']) expect(await codeOf(keyRemove({ repo, keyFile, id }))).toBe('KEY_NOT_FOUND');
});

test('a repository takes 32 keys', async () => {
  const options = await encrypted();
  const add = async () => codeOf(keyAdd({ ...options, newKeyFile: await keyFileOf() }));
  for (let count = 1; count < 32; count++) expect(await add()).toBe('ok');
  expect(await add()).toBe('LIMIT_EXCEEDED');
});

test('however the removals of the only two keys interleave, one key is left', async () => {
  const { repo: base, keyFile, newKeyFile, first, second } = await withTwoKeys();
  const seen = new Set();
  const race = async (delays: number[]) => {
    const repo = cloneOf(base);
    for (const call of ['put', 'get', 'delete']) {
      const real = repo[call].bind(repo);
      repo[call] = async (...args) => {
        for (let turns = delays.pop() ?? 0; turns > 0; turns--) await turn();
        return real(...args);
      };
    }
    // Reading the key files takes real time, so both are held until they are about to announce themselves.
    holdUntilBoth(repo, (name) => name.includes('.removing-'));
    const codes = await Promise.all([
      codeOf(keyRemove({ repo, keyFile, id: first })),
      codeOf(keyRemove({ repo, keyFile: newKeyFile, id: second })),
    ]);
    seen.add(codes.toSorted().join(' '));
    expect(slotsIn(repo)).toHaveLength(codes.includes('ok') ? 1 : 2);
  };
  const delays = fc.array(fc.constantFrom(0, 1, 5, 200), { minLength: 30, maxLength: 30 });
  await fc.assert(fc.asyncProperty(delays, race), { seed: 1, numRuns: 60 });
  expect([...seen].sort()).toEqual(['KEY_LAST KEY_LAST', 'KEY_LAST ok']);
});

test('a removal that was cut short shows, protects the other key, and can be finished', async () => {
  const { repo, keyFile, first, second } = await withTwoKeys();
  const remove = repo.delete;
  repo.delete = () => Promise.reject(new Error('cut off'));
  await expect(keyRemove({ repo, keyFile, id: second })).rejects.toThrow('cut off');
  repo.delete = remove;
  expect((await keyList({ repo, keyFile })).keys).toContainEqual(
    expect.objectContaining({ id: second, state: 'removing' }),
  );
  expect(await codeOf(keyRemove({ repo, keyFile, id: first }))).toBe('KEY_LAST');
  await keyRemove({ repo, keyFile, id: second });
  expect(slotsIn(repo)).toEqual([expect.stringContaining(first)]);
});

test.each([
  ['is cut short', (repo, name) => (repo.objects.get(name).data = repo.objects.get(name).data.subarray(0, 99))],
  ['was altered, checksum and all', (repo, name) => rewrite(repo, name, { key: '00'.repeat(48) })],
])('a slot that %s is named by verify, does not count as a key, and can be removed', async (_, damage) => {
  const { repo, keyFile, first, second } = await withTwoKeys();
  const object = slotsIn(repo).find((name) => name.endsWith(second));
  damage(repo, object);
  expect(await verify({ repo, keyFile, quick: true })).toMatchObject({ ok: false, problems: [{ object }] });
  expect((await keyList({ repo, keyFile })).keys).toContainEqual(
    expect.objectContaining({ id: second, state: 'damaged' }),
  );
  expect(await codeOf(keyRemove({ repo, keyFile, id: first }))).toBe('KEY_LAST');
  await keyRemove({ repo, keyFile, id: second });
  expect((await verify({ repo, keyFile, quick: true })).ok).toBe(true);
});
