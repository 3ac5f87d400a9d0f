import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { init, list, push } from '../../../src/index.js';
import { s3Bucket } from '../../support/s3.js';
import { tempDir } from '../../support/temp.js';
import { treeOf } from '../../support/trees.js';

test.each([
  ['a directory', async () => join(await tempDir(), 'repo')],
  ['S3', async () => (await s3Bucket()).url],
])('init makes an empty repository in %s, and leaves one that exists as it is', async (_, place) => {
  const repo = await place();
  expect(await init({ repo })).toMatchObject({ created: true, warnings: [] });
  expect((await list({ repo })).backups).toEqual([]);
  const { id, wal } = await push({ dir: await treeOf({ file: 'x' }), repos: [repo] });
  expect(wal).toBeNull();

  expect(await init({ repo })).toMatchObject({ created: false, warnings: [] });
  expect((await list({ repo })).backups).toMatchObject([{ id }]);
});

test('init does not make the parent directory, which may be an unmounted volume', async () => {
  const parent = join(await tempDir(), 'volume');
  await expect(init({ repo: join(parent, 'repo') })).rejects.toMatchObject({ code: 'STORAGE_NOT_FOUND' });
  expect(existsSync(parent)).toBe(false);
});

test('init makes the default repository with a warning that archiving does not fall back on it', async () => {
  const { url, created, warnings } = await init();
  expect({ url, created }).toEqual({ url: join(process.env.XDG_DATA_HOME, 'direct-backup/repository'), created: true });
  expect(warnings).toEqual([expect.stringMatching(/lost with this host; wal-push/)]);
});
