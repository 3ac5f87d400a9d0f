import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { BackupError, push } from '../../src/index.js';
import { namesIn } from '../operations/push/incremental/story.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { MIB, noise, treeOf } from '../support/trees.js';

const diskFull = () => new BackupError('DISK_FULL', 'the disk is full', { hint: '' });

/** A store that is full while it holds a pack of pages. Each write waits for `onTheWay` before it reaches the disk. */
function smallDisk(onTheWay: (name: string) => Promise<void>) {
  const disk = new MemoryStorage();
  const put = disk.put.bind(disk);
  disk.put = async (name, ...rest) => {
    await onTheWay(name);
    if (namesIn(disk, 'data/').length > 0) throw diskFull();
    await put(name, ...rest);
  };
  return disk;
}

/** Pushes three packs' worth to `full`, and to a store that commits only once `full` has none left. */
async function expectSpaceBack(full: MemoryStorage) {
  const slow = new MemoryStorage();
  const put = slow.put.bind(slow);
  slow.put = async (name, ...rest) => {
    if (name.startsWith('backups/')) await vi.waitFor(() => expect(namesIn(full, 'data/')).toEqual([]), 30_000);
    await put(name, ...rest);
  };
  const { repos } = await push({ dir: await treeOf({ a: noise(17 * MIB) }), repos: [full, slow], readers: 1 });
  expect(repos).toMatchObject([{ ok: false, error: { code: 'DISK_FULL' } }, { ok: true }]);
}

/** Holds back every pack but the first until the push has tried to note its progress. */
function smallDiskThatSeesANote() {
  let [packs, hasSeenNote] = [0, false];
  return smallDisk(async (name) => {
    hasSeenNote ||= name.includes('/note-');
    if (/^(data|meta)\//.test(name) && ++packs > 1) await vi.waitFor(() => expect(hasSeenNote).toBe(true), 30_000);
  });
}

test('a pack that arrives after a full disk has been cleared is deleted too', async () => {
  let packs = 0;
  const full = smallDisk(async (name) => {
    if (name.startsWith('data/') && ++packs === 2)
      await vi.waitFor(() => expect(namesIn(full, 'data/')).toEqual([]), 30_000);
  });
  await expectSpaceBack(full);
});

test('a disk with no room for a heartbeat is cleared after the push has noted its progress', async () => {
  await expectSpaceBack(smallDiskThatSeesANote());
});

test('a full disk is cleared even if it is slow to delete', async () => {
  const full = smallDiskThatSeesANote();
  const remove = full.delete.bind(full);
  full.delete = async (names, options) => {
    if (names.every((name) => name.includes('/note-'))) await sleep(2000);
    await remove(names, options);
  };
  await expectSpaceBack(full);
});
