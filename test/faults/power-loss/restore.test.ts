import { mkdirSync, readFileSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push } from '../../../src/index.js';
import { sized } from '../../support/soak.js';
import { noise, treeOf } from '../../support/trees.js';
import { flagsOf, idsIn, Site } from '../kills/site.js';
import { ownedRoot, Recording } from './recording.js';
import { restoreRule } from './rules.js';

/** From this many on, a restore to ext4 or XFS syncs its small files all at once. */
const MANY_FILES = 10_000;
const EXT4_AND_XFS = [0xef53, 0x58465342];

function restoreFiles(site, place, dir: string, space: string) {
  return ['restore', dir, '--no-recover', ...flagsOf(place), '--tablespace-map', `${site.tablespace}=${space}`];
}

test('a restore is durable before pg_control appears, and a delta restore changes nothing while it could come back', async () => {
  const site = await Site.open();
  const place = await site.newPlace({ store: 'directory', encrypted: false });
  await site.backUp(place);
  await site.change();
  await site.cluster.sql('CREATE TABLE later AS SELECT 1');
  await site.backUp(place);
  const [older, newer] = await idsIn(place);
  const root = await ownedRoot();
  const dir = join(root, 'new/data');
  const disk = new Recording(root, restoreRule(root, dir));
  const restore = restoreFiles(site, place, dir, `${root}/other/space`);

  await disk.run([...restore, '--backup', newer]);
  await disk.run([...restore, '--backup', older, '--delta']);
  site.expectFiles(dir, older);
  // The check itself notices a missing sync.
  const without = (pattern: RegExp) => disk.faultsWithout(({ path }) => pattern.test(path)).join('\n');
  expect(without(/\/1259$/)).toContain('1259 was not durable before the rename of pg_control');
  expect(without(/\/pg_tblspc$/)).toContain('was not durable before the rename of pg_control');
  expect(without(/\/global$/)).toContain('was changed while pg_control could come back');

  // What a killed restore wrote compares as right, although it is not durable yet.
  const delta = [...restore, '--backup', newer, '--delta'];
  await disk.killAfter('unlink global/pg_control', delta);
  await disk.killAfter('symlink /pg_tblspc/', delta);
  await disk.run(delta);
  site.expectFiles(dir, newer);
  await site.expectRows(dir, newer);
});

// In the slice, test/operations/restore/many-files.test.ts stands in for these.
test.for(sized({ slice: [], soak: ['resumed', 'fresh'] }))(
  'a %s restore of very many files is durable before pg_control appears',
  async (way) => {
    const site = await Site.open();
    const place = await site.newPlace({ store: 'directory', encrypted: false });
    // It comes after pg_tblspc, so the killed restore leaves these files to the next.
    const crowd = join(site.cluster.dir, 'spare');
    mkdirSync(crowd);
    for (let i = 0; i < MANY_FILES; i++) writeFileSync(join(crowd, `file-${i}`), i % 100 ? '' : noise(i + 1, i));
    await site.backUp(place);
    const root = await ownedRoot();
    const dir = join(root, 'data');
    const disk = new Recording(root, restoreRule(root, dir));
    const restore = restoreFiles(site, place, dir, `${root}/space`);

    if (way === 'resumed') await disk.killAfter('symlink /pg_tblspc/', restore);
    await disk.run(way === 'resumed' ? [...restore, '--delta'] : restore);
    site.expectFiles(dir, (await idsIn(place))[0]);
    // The check itself notices a missing sync.
    const inBulk = EXT4_AND_XFS.includes(statfsSync(root).type);
    const faults = disk.faultsWithout(({ isBulk, path }) => (inBulk ? isBulk : path.includes('/spare/')));
    for (const name of ['file-1', 'file-9900'])
      expect(faults).toContain(`data/spare/${name} was not durable before the rename of pg_control`);
  },
);

test('a restore is durable with the directories that a killed one made for it', async () => {
  const files = { file: noise(100_000), 'nested/empty': '' };
  const [source, repo, root] = [await treeOf(files), await ownedRoot(), await ownedRoot()];
  await push({ dir: source, repos: [repo] });
  const dir = join(root, 'new/restored');
  const disk = new Recording(root, restoreRule(root, dir));
  await disk.killAfter('mkdir /restored', ['restore', dir, '--repo', repo]);
  await disk.run(['restore', dir, '--repo', repo]);
  expect(readFileSync(join(dir, 'file')).equals(files.file)).toBe(true);
});
