import { mkdir, readdir, writeFile } from 'node:fs/promises';
import { expect, test } from 'vitest';
import { releaseBackpressure } from '../../../src/index.js';
import { Split } from '../../../src/operations/backpressure/cgroups/split.js';
import { saveState } from '../../../src/operations/backpressure/pass.js';
import { tempDir } from '../../support/temp.js';

test('caps are lifted even if the data directory cannot be looked at, and that is then reported', async () => {
  // Unlike a lack of permission or a failed disk, a name that is too long can be had as any user.
  const dir = `${await tempDir()}/${'x'.repeat(300)}`;
  const cgroupDirectory = await tempDir();
  await writeFile(`${cgroupDirectory}/cgroup.subtree_control`, '+cpu +io');
  for (const group of Object.values(new Split(cgroupDirectory).groups)) await mkdir(group);
  await saveState(dir, { cgroupDirectory });

  const failure = await releaseBackpressure({ dir }).catch((error) => error);

  expect(await readdir(cgroupDirectory)).toEqual(['cgroup.subtree_control']);
  expect(failure).toMatchObject({ name: 'BackupError', code: 'IO_FAILED' });
});
