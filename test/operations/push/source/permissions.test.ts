import { chmodSync, chownSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { list, push, restore } from '../../../../src/index.js';
import { runCli } from '../../../support/cli.js';
import { SERVER_OWNER } from '../../../support/servers/scratch.js';
import { treeOf } from '../../../support/trees.js';
import { newRepository, ownedDir } from './wal/archive-push-scenario.js';

const USER = { uid: SERVER_OWNER.uid };

test('a file that may not be read fails the backup, rather than be left out', async () => {
  const [dir, repo] = [await ownedDir(), await newRepository()];
  writeFileSync(join(dir, 'closed'), 'text');
  chmodSync(join(dir, 'closed'), 0);

  const { status, stderr } = await runCli(['push', dir, '--repo', repo], USER);

  expect([status, stderr]).toEqual([1, expect.stringMatching(/closed.*permission denied/)]);
  expect((await list({ repo })).backups).toEqual([]);
});

test('an owner without a name is restored by root, and by nobody else', async () => {
  const [dir, repo] = [await treeOf({ file: 'text' }), await newRepository()];
  const [byRoot, byUser] = [await ownedDir(), await ownedDir()];
  // Only root can give a file away.
  const owner = process.getuid() === 0 ? { uid: 54321, gid: 54322 } : { uid: process.getuid(), gid: process.getgid() };
  chownSync(join(dir, 'file'), owner.uid, owner.gid);
  await push({ dir, repos: [repo] });

  await restore({ dir: byRoot, repo });
  expect(await runCli(['restore', byUser, '--repo', repo], USER)).toMatchObject({ status: 0 });

  expect(statSync(join(byRoot, 'file'))).toMatchObject(owner);
  expect(statSync(join(byUser, 'file'))).toMatchObject(USER);
});
