import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { push, restore, verify } from '../../../src/index.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { tempDir } from '../../support/temp.js';
import { MIB, noise, treeOf } from '../../support/trees.js';

/** A repository with one backup of a large file and a small one. */
async function startHistory() {
  const repo = new MemoryStorage();
  const dir = await treeOf({ big: noise(16 * MIB + 100), small: 'text' });
  const named = (prefix) => [...repo.objects.keys()].filter((name) => name.startsWith(prefix));
  const ids = [];
  const backUp = async () => ids.push((await push({ dir, repos: [repo], readers: 1 })).id);
  await backUp();
  const overwrite = (offset, bytes) => {
    const content = readFileSync(join(dir, 'big'));
    noise(bytes, `change ${ids.length}`).copy(content, offset);
    writeFileSync(join(dir, 'big'), content);
    return backUp();
  };
  const flip = (name, offset) => (repo.objects.get(name).data[offset] ^= 1);
  return { repo, dir, ids, named, backUp, overwrite, flip, check: (more) => verify({ repo, readers: 1, ...more }) };
}

test('what backups share is read once, as a file changes and grows', async () => {
  const { repo, dir, named, backUp, overwrite, check } = await startHistory();
  await backUp();
  for (const offset of [0, 3 * MIB, 9 * MIB]) await overwrite(offset, 10);
  appendFileSync(join(dir, 'big'), noise(20_000));
  await backUp();

  const requests = vi.spyOn(repo, 'readInto');
  expect(await check()).toMatchObject({ ok: true, bytesChecked: 6 * (16 * MIB + 104) + 20_000 });
  const sum = (sizes) => sizes.reduce((total, bytes) => total + bytes, 0);
  const read = sum(requests.mock.calls.filter(([name]) => name.startsWith('data/')).map(([, , { length }]) => length));
  expect(read).toBe(sum(named('data/').map((name) => repo.objects.get(name).data.length)));
});

test('a damaged frame spoils every backup that needs it, and no other', async () => {
  const { repo, ids, named, backUp, overwrite, flip, check } = await startHistory();
  const [pack] = named('data/');
  await backUp();
  await overwrite(5 * MIB, 10);
  await overwrite(0, MIB);
  await overwrite(6 * MIB, 10);
  flip(pack, 1000);

  expect((await check({ backup: 'latest' })).ok).toBe(true);
  expect((await check()).problems).toMatchObject([{ object: pack, backups: ids.slice(0, 3), files: ['big'] }]);
  await restore({ repo, dir: await tempDir(), readers: 1 });
});

test('every damaged pack is marked, and the next push stores its pages again', async () => {
  const { named, backUp, overwrite, flip, check } = await startHistory();
  await overwrite(MIB, 10);
  const packs = named('data/');
  for (const pack of packs) flip(pack, 50);

  const { problems } = await check();
  expect(problems.map(({ object, cure }) => [object, cure]).sort()).toEqual(packs.map((pack) => [pack, 'push']).sort());
  expect(named('damaged/')).toHaveLength(packs.length);
  await backUp();
  expect((await check()).backups.map(({ ok }) => ok)).toEqual([false, false, true]);
});

test('without write rights, verify says that a full push is the cure, unless a restore has left a mark', async () => {
  const { repo, named, flip, check } = await startHistory();
  flip(named('data/')[0], 1000);
  const forbid = () => vi.spyOn(repo, 'put').mockRejectedValue(new Error('read-only'));
  const restoring = async () => restore({ repo, dir: await tempDir(), readers: 1 });

  const put = forbid();
  await expect(restoring()).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  expect(await check()).toMatchObject({
    problems: [{ cure: 'full push' }],
    warnings: [expect.stringContaining('cannot be recorded')],
  });
  put.mockRestore();
  await expect(restoring()).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  forbid();
  expect((await check()).problems).toMatchObject([{ cure: 'push' }]);
});
