import { chmodSync, chownSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test, vi } from 'vitest';
import { drill, restore } from '../../src/index.js';
import { newPath } from '../operations/push/scenario.js';
import { tempDir } from '../support/temp.js';
import { archived, archivingCluster, note } from './story.js';

const added = vi.hoisted(() => ({ groups: '' }));
vi.mock('../../src/linux/kernel-file.js', async (original) => {
  const real = await original<typeof import('../../src/linux/kernel-file.js')>();
  const readKernelFile = (path: string) => real.readKernelFile(path) + (path === '/etc/group' ? added.groups : '');
  return { ...real, readKernelFile };
});

test('the trial and a drill reach a repository through another group of the owner', async () => {
  const { cluster, repo, backUp } = await archivingCluster({ templates: true });
  await backUp();
  await note(cluster, 'a');
  await archived(cluster);
  // Any other user keeps its groups, since it does not have to become the owner.
  if (process.geteuid() === 0) chownSync(dirname(repo), 0, 54329);
  chmodSync(dirname(repo), 0o750);
  added.groups = `\nbackups:x:54329:other,${cluster.owner.name}`;

  const { warnings } = await restore({ dir: await newPath(), repo, readers: 1 });
  expect(warnings).not.toContainEqual(expect.stringContaining('FAILED'));
  const [{ setting: pgBin }] = await cluster.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'");
  const result = await drill({ repo, pgBin, scratch: await tempDir(), readers: 1, pace: 'off' });
  expect(result).toMatchObject({ problem: null, ok: true });
});
