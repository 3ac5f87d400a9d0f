import { expect, test, vi } from 'vitest';
import { BackupError, benchReads, list, push, restore } from '../../src/index.js';
import { runJob } from '../../src/job/job.js';
import { newPath } from '../operations/push/scenario.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { KIB, noise, treeOf } from '../support/trees.js';

// As from a log file of the caller's: it must not pass for a failure of one of our files.
const cause = Object.assign(new Error('no log'), { code: 'ENOENT', syscall: 'open' });
const fail = () => {
  throw cause;
};
const blamed = (name: string) => ({ code: 'CALLBACK_FAILED', message: `your ${name} callback threw: no log`, cause });

test.each(['starting', 'copying'])('onProgress that throws while %s stops a push, which says so', async (when) => {
  const [dir, repo] = [await treeOf({ file: noise(KIB) }), new MemoryStorage()];
  await push({ dir, repo, readers: 1 });
  const onProgress = ({ phase }) => phase === when && fail();
  await expect(push({ dir, repo, readers: 1, onProgress })).rejects.toMatchObject(blamed('onProgress'));
  expect((await list({ repo })).backups).toHaveLength(1);
});

test('onWarning that throws is not taken for a failure of the repository that was warned about', async () => {
  const [dir, repos] = [await treeOf({ file: noise(KIB) }), [new MemoryStorage(), new MemoryStorage()]];
  vi.spyOn(repos[0], 'put').mockRejectedValueOnce(new BackupError('STORAGE_UNAVAILABLE', 'busy', { hint: 'wait' }));
  await expect(push({ dir, repos, readers: 1, onWarning: fail })).rejects.toMatchObject(blamed('onWarning'));
});

test("the other functions among a call's options are the caller's too", async () => {
  const [dir, repo] = [await treeOf({ file: noise(64 * KIB) }), new MemoryStorage()];
  await push({ dir, repo, readers: 1 });
  await expect(restore({ dir: await newPath(), repo, toTime: fail })).rejects.toMatchObject(blamed('toTime'));
  await expect(benchReads({ dir, beforeEach: async () => fail() })).rejects.toMatchObject(blamed('beforeEach'));
});

test('an exception that comes too late to stop the work is still reported, and no clean-up is skipped', async () => {
  const cleanUp = vi.fn();
  const finished = runJob({ onWarning: fail }, async (job) => {
    job.defer(cleanUp);
    job.defer(() => Promise.reject(new Error('stuck')));
    job.warn('the last thing');
  });
  await expect(finished).rejects.toMatchObject({ cause, hint: expect.stringContaining('had done its work') });
  expect(cleanUp).toHaveBeenCalledOnce();
});
