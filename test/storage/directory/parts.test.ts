import { mkdir, mkdtemp, readdir, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { tempDir } from '../../support/temp.js';
import { ANY_SIZE, namesIn, open } from '../helpers.js';

const mounts = vi.hoisted(() => new Set<string>());
// Mounting takes privileges, so a folder in `mounts` only reports another device.
vi.mock('node:fs/promises', async (original) => {
  const fs = await original<typeof import('node:fs/promises')>();
  const lstat = async (path: string) => {
    const stats = await fs.lstat(path);
    return mounts.has(String(path)) ? Object.assign(stats, { dev: stats.dev + 1 }) : stats;
  };
  return { ...fs, lstat };
});

const NAME = 'wal/source/group/object';
const ONE = Buffer.of(1);

async function repository() {
  const dir = await tempDir();
  const root = join(dir, 'repository');
  const storage = await open({ url: root });
  await storage.prepare();
  await storage.put('backups/one', ONE);
  return { root, storage, disk: join(dir, 'disk'), away: join(dir, 'away') };
}

/** As a job that starts now sees it. */
async function expectOutage(root: string, error: { message: string; hint?: string }) {
  const storage = await open({ url: root });
  for (const call of [
    () => storage.get(NAME, ANY_SIZE),
    () => storage.readInto(NAME, 0, Buffer.alloc(1)),
    () => storage.put(NAME, ONE),
    () => storage.put(NAME, ONE, { exclusive: true }),
    () => storage.clearUnfinished('wal/', { until: new Date(), dryRun: true }),
    ...['', 'wal/', 'wal/source/', 'wal/source/group/'].map((prefix) => () => namesIn(storage, prefix)),
  ]) {
    await expect(call()).rejects.toMatchObject({ code: 'STORAGE_UNAVAILABLE', ...error });
  }
  expect(await namesIn(storage, 'backups/')).toEqual(['backups/one']);
  await expect(storage.get('backups/two', ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
}

test.each(['wal', 'wal/source', 'wal/source/group', NAME])(
  'a link at %s that leads nowhere is an outage',
  async (part) => {
    const { root, storage, disk, away } = await repository();
    await storage.put(NAME, ONE);
    await rename(join(root, part), away);
    await symlink(disk, join(root, part));

    await expectOutage(root, {
      message: `a part of the repository is out of reach: ${join(root, part)} is a link to ${disk}, which does not exist`,
      hint: 'mount the volume that it leads to, or mend the link; remove it only if what it held is lost for good',
    });
    if (part !== NAME) await expect(storage.delete([NAME])).rejects.toMatchObject({ code: 'STORAGE_UNAVAILABLE' });

    await rename(away, disk);
    expect(await namesIn(storage, 'wal/')).toEqual([NAME]);
    await expect(storage.get(`${NAME}-next`, ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
  },
);

test.each([
  ['link', 'wal'],
  ['mount', 'wal'],
  ['mount', 'wal/source'],
])('a %s at %s that was written through is an outage while its mount point is bare', async (kind, part) => {
  const { root, storage, disk, away } = await repository();
  const path = join(root, part);
  const mountPoint = kind === 'link' ? disk : path;
  await mkdir(mountPoint, { recursive: true });
  if (kind === 'link') await symlink(disk, path);
  else mounts.add(path);
  await storage.put(NAME, ONE);

  mounts.delete(path);
  await rename(mountPoint, away);
  await mkdir(mountPoint);
  const message = `a part of the repository is out of reach: ${path} was a link or a mount, and is now empty`;
  await expectOutage(root, { message });
  for (const call of [() => storage.put(NAME, ONE), () => storage.delete([NAME])]) {
    await expect(call()).rejects.toMatchObject({ message });
  }
  expect(await readdir(mountPoint)).toEqual([]);

  await rename(away, mountPoint);
  expect(await namesIn(storage)).toEqual(['backups/one', NAME]);
});

test('a folder whose link has been removed is not begun again until its signpost is removed too', async () => {
  const { root, storage, disk } = await repository();
  await mkdir(disk);
  await symlink(disk, join(root, 'wal'));
  await storage.put(NAME, ONE);
  await rm(join(root, 'wal'));
  const signpost = join(root, '.direct-backup-elsewhere-wal');

  await expectOutage(root, {
    message: `a part of the repository is out of reach: ${root}/wal was a link or a mount, and is now gone`,
    hint: `mount its volume; only if what it held is lost for good, remove ${signpost}`,
  });

  await rm(signpost);
  await storage.put(NAME, ONE);
  expect(await namesIn(storage, 'wal/')).toEqual([NAME]);
});

test('a new volume, and one that deletions have emptied, are merely empty', async () => {
  const { root, storage } = await repository();
  const disk = await mkdtemp('/dev/shm/direct-backup-test-');
  onTestFinished(() => rm(disk, { recursive: true }));
  await mkdir(join(disk, 'lost+found'));
  await writeFile(join(disk, 'lost+found/#12'), '');
  await symlink(disk, join(root, 'wal'));
  expect(await namesIn(storage, 'wal/')).toEqual([]);

  await storage.put('wal/object', ONE);
  await storage.delete(['wal/object'], { removesFolders: true });
  await storage.clearUnfinished('wal/', { until: new Date(), dryRun: false });

  expect(await namesIn(storage)).toEqual(['backups/one']);
  await expect(storage.get('wal/object', ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
});
