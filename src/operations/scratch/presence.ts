// A locked file in a workspace. It shows the end of its job to other containers, which cannot see its process.
import { constants, type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { tryLock } from '../../linux/file-lock.js';
import { bootId } from '../../linux/process-mark.js';

const NAME = 'presence';

/** Holds until the handle is closed. */
export async function showPresence(root: string): Promise<FileHandle> {
  const file = await open(join(root, NAME), 'wx', 0o600);
  // Left empty, it says nothing.
  if (tryLock(file.fd) === 'taken') await file.writeFile(bootId()).catch(() => {});
  return file;
}

/** True only for a job that ran under this kernel, since a lock need not reach another host. */
export async function hasLeft(root: string): Promise<boolean> {
  const file = await open(join(root, NAME), constants.O_RDWR | constants.O_NOFOLLOW).catch(() => null);
  if (!file) return false;
  try {
    const boot = await file.readFile('utf8').catch(() => '');
    return boot !== '' && boot === bootId() && tryLock(file.fd) === 'taken';
  } finally {
    await file.close();
  }
}
