import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push, verify } from '../../../../src/index.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { describeTree, MIB, noise, treeOf } from '../../../support/trees.js';
import { expectRestores, latestIn, namesIn, settle } from './story.js';

async function backedUp() {
  const [dir, repo] = [await treeOf({ large: noise(40 * MIB), small: 'text' }), new MemoryStorage()];
  await settle();
  await push({ dir, repos: [repo], readers: 1 });
  const flip = (name: string, at: number) => (repo.objects.get(name).data[at] ^= 1);
  const heal = async (options = {}) => {
    const result = await push({ dir, repos: [repo], ...options });
    await expectRestores(repo, result.id, describeTree(dir));
    expect((await verify({ repo, backup: result.id })).ok).toBe(true);
    return result;
  };
  return { repo, flip, heal };
}

test.each(['missing', 'cut short', 'found damaged'])(
  'only the pages of a pack that is %s are read and stored again',
  async (fault) => {
    const { repo, flip, heal } = await backedUp();
    const [, name] = namesIn(repo, 'data/');
    const object = repo.objects.get(name);
    const packBytes = object.data.length;
    if (fault === 'missing') repo.objects.delete(name);
    else if (fault === 'cut short') object.data = object.data.subarray(0, -1);
    else {
      flip(name, 5000);
      expect((await verify({ repo })).ok).toBe(false);
    }
    const { healing, bytesRead, bytesReread, warnings } = await heal();
    expect(healing.spans).toBe(1);
    expect(healing.bytesStored / packBytes).toBeCloseTo(1, 1);
    expect(bytesRead / packBytes).toBeGreaterThan(0.95);
    expect((bytesRead - bytesReread) / packBytes).toBeLessThan(1.05);
    expect(warnings).toEqual([expect.stringContaining('missing or damaged')]);
    expect((await heal()).bytesStored).toBe(0);
  },
);

test('a damaged index that nobody had noticed is not built on', async () => {
  const { repo, flip, heal } = await backedUp();
  const [pack, offset] = (await latestIn(repo)).entries.large.spans[0].layers[0].index;
  flip(
    namesIn(repo, 'meta/').find((name) => name.endsWith(pack)),
    offset + 20,
  );
  const result = await push({ dir: (await latestIn(repo)).manifest.summary.dir, repos: [repo], changes: 'content' });
  expect(result.bytesStored + result.bytesResumed).toBeGreaterThan(40 * MIB);
  await heal();
  expect((await latestIn(repo)).manifest.contents.packs.meta).not.toHaveProperty(pack);
});

test('files that are not read do not stay in a pack whose damage another file brought to light', async () => {
  const { repo, heal } = await backedUp();
  const { entries, manifest } = await latestIn(repo);
  const [pack] = entries.small.spans[0].layers[0].index;
  repo.objects.get(namesIn(repo, 'meta/').find((name) => name.endsWith(pack))).data.fill(0);
  appendFileSync(join(manifest.summary.dir, 'large'), 'more');
  expect((await heal()).healing.spans).toBeGreaterThan(0);
});

test.each(['backups/', 'list'])('a parent with a damaged %s is done without', async (part) => {
  const { repo, flip, heal } = await backedUp();
  const [[pack]] = (await latestIn(repo)).manifest.contents.tree;
  flip(
    namesIn(repo, '').find((name) => name.startsWith(part) || (part === 'list' && name.endsWith(pack))),
    60,
  );
  expect((await heal()).warnings).toEqual([expect.stringContaining('does without it')]);
});
