import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { list, push, restore, verify } from '../../../src/index.js';
import { Repository } from '../../../src/repository/repository.js';
import { workbench } from '../../repository/workbench.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { tempDir } from '../../support/temp.js';
import { MIB, noise, treeOf } from '../../support/trees.js';

const original = new MemoryStorage();
let first: string;
let second: string;
let objectsOfFirst: string[];

beforeAll(async () => {
  const dir = await treeOf({ big: noise(2 * MIB), small: 'text' });
  first = (await push({ dir, repos: [original], readers: 1 })).id;
  objectsOfFirst = [...original.objects.keys()];
  second = (await push({ dir, repos: [original], readers: 1, full: true })).id;
});

function copyOfRepository() {
  const repo = new MemoryStorage();
  for (const [name, object] of original.objects) repo.objects.set(name, { ...object, data: Buffer.from(object.data) });
  return repo;
}

const harms = {
  'a flipped bit': (object) => (object.data[object.data.length >> 1] ^= 4),
  'a truncation': (object) => (object.data = object.data.subarray(0, -1)),
  'a swap': (object, twin) => (object.data = twin.data),
};

describe.each(['data/', 'meta/', 'backups/'])('in an object under %s', (prefix) => {
  test.each(Object.keys(harms))('%s is pinned on its backup alone, which refuses to restore', async (harm) => {
    for (const name of objectsOfFirst.filter((candidate) => candidate.startsWith(prefix))) {
      const repo = copyOfRepository();
      const twin = [...repo.objects.keys()].findLast((candidate) => candidate.startsWith(prefix));
      harms[harm](repo.objects.get(name), repo.objects.get(twin));

      expect(await verify({ repo, readers: 1 })).toMatchObject({
        ok: false,
        backups: [
          { id: first, ok: false },
          { id: second, ok: true },
        ],
        problems: [{ object: name, backups: [first] }],
      });
      const restoring = restore({ dir: await tempDir(), repo, backup: first, readers: 1 });
      await expect(restoring).rejects.toMatchObject({ code: 'OBJECT_DAMAGED', message: expect.stringContaining(name) });
    }
  });
});

test('a quick verify finds a missing pack, and a full one names the files that were in it', async () => {
  const repo = copyOfRepository();
  const name = objectsOfFirst.find((candidate) => candidate.startsWith('data/'));
  repo.objects.delete(name);
  expect(await verify({ repo, quick: true })).toMatchObject({
    ok: false,
    bytesChecked: 0,
    problems: [{ object: name }],
  });
  expect((await verify({ repo })).problems).toMatchObject([{ object: name, files: ['big', 'small'] }]);
  expect((await verify({ repo, backup: 'latest' })).ok).toBe(true);
});

test("damage to a pack's header or to the marker is found too", async () => {
  for (const name of ['direct-backup.json', objectsOfFirst.find((candidate) => candidate.startsWith('data/'))]) {
    const repo = copyOfRepository();
    repo.objects.get(name).data[10] ^= 1;
    expect((await verify({ repo })).problems).toMatchObject([{ object: name }]);
  }
});

test('a backup with a damaged manifest is left out of the list, with a warning', async () => {
  const repo = copyOfRepository();
  repo.objects.get(objectsOfFirst.find((name) => name.startsWith('backups/'))).data[60] ^= 1;
  expect(await list({ repo })).toMatchObject({ backups: [{ id: second }], warnings: [expect.stringContaining(first)] });
});

test.each([
  ['a path that climbs out', () => [{ type: 'file', path: '../outside/file', size: 0 }]],
  ['an absolute path', (outside) => [{ type: 'file', path: `${outside}/file`, size: 0 }]],
  [
    'a file below a link',
    (target) => [
      { type: 'symlink', path: 'a', target },
      { type: 'file', path: 'a/file', size: 0 },
    ],
  ],
  [
    'a link below a link',
    (target) => [
      { type: 'symlink', path: 'a', target },
      { type: 'symlink', path: 'a/b', target },
    ],
  ],
])('a hand-made backup with %s writes nothing outside the target', async (_, entriesFor) => {
  const [repo, parent] = [copyOfRepository(), await treeOf({ 'outside/keep': '' })];
  const repository = new Repository(repo, new AbortController().signal);
  await repository.mustExist();
  const { summary, contents } = await repository.readManifest((await repository.listBackups())[0]);
  const bench = workbench(repo, summary.source.id);
  for (const { spans = [], ...entry } of [{ type: 'directory', path: '' }, ...entriesFor(join(parent, 'outside'))]) {
    await bench.list.add({ mode: 0o700, uid: 0, gid: 0, mtimeNs: '0', ...entry }, spans);
  }
  const tree = await bench.list.finish();
  await bench.flush();
  await repository.commit({
    summary: { ...summary, id: '29990101T000000.000Z-0000' },
    contents: { ...contents, tree },
  });

  await expect(restore({ dir: join(parent, 'target'), repo })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  expect(readdirSync(join(parent, 'outside'))).toEqual(['keep']);
  expect(existsSync(join(parent, 'target/direct-backup.unfinished'))).toBe(true);
});
