import { expect, test, vi } from 'vitest';
import { BackupError, push, restore } from '../../src/index.js';
import { openCustomStorage } from '../../src/storage/open.js';
import { newPath } from '../operations/push/scenario.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { describeTree, KIB, noise, treeOf } from '../support/trees.js';
import { ANY_SIZE, namesIn } from './helpers.js';

const busy = () => new BackupError('STORAGE_UNAVAILABLE', 'busy', { hint: 'wait' });
const hasty = (storage: MemoryStorage) => openCustomStorage(storage, { retryDelayMs: 1, retryBudgetMs: 200 }, () => {});

test("a push and a restore outlast an outage of the caller's storage, and leave it open", async () => {
  const repo = new MemoryStorage();
  const close = vi.spyOn(repo, 'close');
  const dir = await treeOf({ file: noise(64 * KIB) });
  vi.spyOn(repo, 'put').mockRejectedValueOnce(busy());
  const { warnings } = await push({ dir, repo, readers: 1 });
  expect(warnings).toContainEqual(expect.stringContaining('busy; trying again'));
  vi.spyOn(repo, 'readInto').mockRejectedValueOnce(Object.assign(new Error('busy'), { code: 'STORAGE_UNAVAILABLE' }));
  expect(describeTree((await restore({ dir: await newPath(), repo, readers: 1 })).dir)).toEqual(describeTree(dir));
  expect(close).not.toHaveBeenCalled();
});

test('a listing that breaks off gives each object once, and one that always does fails', async () => {
  const theirs = new MemoryStorage();
  for (const name of ['a', 'b', 'c']) await theirs.put(name, Buffer.of(1));
  async function* broken() {
    yield { name: 'b', bytes: 1, modifiedAt: new Date() };
    throw busy();
  }
  const list = vi.spyOn(theirs, 'list').mockImplementationOnce(broken);
  expect(await namesIn(hasty(theirs))).toEqual(['a', 'b', 'c']);
  list.mockImplementation(broken);
  await expect(namesIn(hasty(theirs))).rejects.toThrow(/busy \(tried \d+ times/);
});

test.each([
  ['EACCES', 'STORAGE_FAILED'],
  ['OBJECT_DAMAGED', 'OBJECT_DAMAGED'],
])("an exception with the code %s is the storage's own %s, and is not retried", async (thrown, code) => {
  const theirs = new MemoryStorage();
  const cause = Object.assign(new Error('no'), { code: thrown });
  const get = vi.spyOn(theirs, 'get').mockRejectedValue(cause);
  const hint = expect.stringContaining("your Storage's get");
  await expect(hasty(theirs).get('a', ANY_SIZE)).rejects.toMatchObject({ code, cause, hint });
  expect(get).toHaveBeenCalledOnce();
});
