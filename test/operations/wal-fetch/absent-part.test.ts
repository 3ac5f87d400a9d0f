import { mkdir, rename, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { prune, push } from '../../../src/index.js';
import { archivingCluster as archivingStory } from '../../recovery/story.js';
import { runCli } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';
import { archivingCluster, RESTORED } from '../wal-push/scenario.js';

const NEVER_ARCHIVED = '0000000100000009000000FF';

test('with its WAL on a volume that is away, a repository neither ends recovery nor is restored or pruned', async () => {
  const { cluster, repo, backUp, dryRun } = await archivingStory();
  await backUp();
  const [wal, dir] = [join(repo, 'wal'), await tempDir()];
  const fetch = () => runCli(['wal-fetch', '--repo', repo, NEVER_ARCHIVED, RESTORED], { cwd: cluster.dir });
  await cluster.stop();
  await rename(wal, join(dir, 'away'));

  await mkdir(wal);
  expect(await fetch()).toMatchObject({ status: 126, stderr: expect.stringContaining('left its WAL there') });

  await rename(wal, join(dir, 'bare'));
  await symlink(join(dir, 'disk'), wal);
  expect(await fetch()).toMatchObject({ status: 126, stderr: expect.stringContaining(`${wal} is a link to`) });
  await expect(dryRun()).rejects.toMatchObject({ code: 'STORAGE_UNAVAILABLE' });
  await expect(prune({ repo, keepLast: 1 })).rejects.toMatchObject({ code: 'STORAGE_UNAVAILABLE' });

  await rename(join(dir, 'away'), join(dir, 'disk'));
  expect(await fetch()).toMatchObject({ status: 1 });
});

test('an empty folder of WAL is no outage where every backup carries its own', async () => {
  const { cluster, repo, fetch } = await archivingCluster();
  await cluster.stop();
  await push({ dir: cluster.dir, repos: [repo] });
  await mkdir(join(repo, 'wal'));
  expect(await fetch(NEVER_ARCHIVED)).toMatchObject({ status: 1 });
});
