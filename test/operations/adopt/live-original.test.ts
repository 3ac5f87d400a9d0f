import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { adopt, restore } from '../../../src/index.js';
import { settingsOnDisk } from '../../../src/postgres/config/discovery.js';
import { formatSetting } from '../../../src/postgres/config/syntax.js';
import { beginStory } from '../../server/story.js';
import { runCli } from '../../support/cli.js';
import { POSTGRES_VERSIONS } from '../../support/cluster.js';
import { describeTree } from '../../support/trees.js';
import { newPath } from '../push/scenario.js';

test('beside the running original, only a standby or a copy with an archive of its own is adopted', async () => {
  const story = await beginStory(Math.max(...POSTGRES_VERSIONS), { archives: true });
  const { cluster, repo } = story;
  await story.backUp();
  const { dir } = await story.restoreTo();
  const before = describeTree(dir);

  await expect(adopt({ dir })).rejects.toMatchObject({
    code: 'TARGET_IN_USE',
    hint: expect.stringContaining(`pg_ctl -D ${cluster.dir} stop`),
  });
  expect(describeTree(dir)).toEqual(before);

  const kept = async (standby: boolean) =>
    (await restore({ dir: await newPath(), repo, keepArchiving: true, standby })).warnings.join();
  expect(await kept(false)).toContain(`STILL RUNNING in ${cluster.dir}`);
  expect(await kept(true)).not.toContain('STILL RUNNING');
  const standby = await restore({ dir: await newPath(), repo, standby: true });
  expect(await adopt({ dir: standby.dir })).toMatchObject({ problems: [] });

  const command = (await settingsOnDisk(dir)).get('archive_command');
  const archiveWith = (flags: string) =>
    appendFileSync(join(dir, 'postgresql.auto.conf'), formatSetting('archive_command', `${command} ${flags}`));
  const [key, config] = [await newPath(), await newPath()];
  archiveWith(`--source staging --key-file ${key} --config ${config}`);
  expect(await adopt({ dir, dryRun: true })).toMatchObject({
    wasSealed: true,
    problems: [expect.stringContaining(key), expect.stringContaining(config)],
  });
  expect((await runCli(['push', dir, '--repo', await newPath()])).stderr).toMatch(/is\s+missing,\s+so\s+it\s+is\s+NOT/);

  archiveWith('');
  await cluster.stop();
  expect(await adopt({ dir })).toMatchObject({ wasSealed: true, problems: [] });
});
