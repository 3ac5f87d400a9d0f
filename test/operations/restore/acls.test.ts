import { spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push, restore } from '../../../src/index.js';
import { modeWithout, readAcl, writeAcl } from '../../../src/io/acl.js';
import { runCli } from '../../support/cli.js';
import { startCluster, startClusterAt } from '../../support/cluster.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { SERVER_OWNER } from '../../support/servers/scratch.js';
import { tempDir } from '../../support/temp.js';
import { treeOf } from '../../support/trees.js';
import { createNumbers, expectNumbers, valueIn } from '../push/scenario.js';

const IS_ROOT = process.geteuid() === 0;
const TAGS = { u: [1, 2], g: [4, 8], m: [16], o: [32] };

/** From the text that setfacl takes, with digits for rights. */
function aclOf(text: string): string {
  const entries = text.split(',').map((entry) => {
    const [kind, id, rights] = entry.split(':');
    const bytes = Buffer.alloc(8);
    bytes.writeUInt16LE(TAGS[kind][id ? 1 : 0]);
    bytes.writeUInt16LE(Number(rights), 2);
    bytes.writeUInt32LE(id ? Number(id) : 0xffffffff, 4);
    return bytes.toString('hex');
  });
  return `02000000${entries.join('')}`;
}

function setAcl(path: string, text: string, kind = 'access') {
  const fd = fs.openSync(path, 'r');
  writeAcl(fd, { [kind]: aclOf(text) });
  fs.closeSync(fd);
}

const modeOf = (path: string) => fs.statSync(path).mode & 0o777;
const rightsOf = (path: string) => [modeOf(path), readAcl(path, 'access'), readAcl(path, 'default')];
const GUEST_ONLY = 'u::6,u:4001:6,g::0,m::6,o::0';
const OPEN_TO_GUEST = 'u::7,u:4001:7,g::5,m::7,o::0';

test.for([
  ['a mask that is wider than the group', GUEST_ONLY, 0o600],
  ['a mask that is narrower than the group', 'u::6,g::6,g:9:6,m::4,o::0', 0o640],
  ['a user who is denied', 'u::6,u:9:0,g::4,m::4,o::4', 0o600],
  ['a group that is denied', 'u::6,g::4,g:9:0,m::4,o::4', 0o640],
  ['a user whom the mask denies', 'u::6,u:9:4,g::0,m::1,o::4', 0o600],
  ['a user who only gains', 'u::6,u:9:6,g::4,m::6,o::4', 0o644],
] as const)('the mode that stands in for an ACL with %s opens nothing', ([, text, mode]) => {
  expect(modeWithout(aclOf(text), 0o4677)).toBe(0o4000 | mode);
});

test('a plain directory gets back its ACLs as they last were, and inherits none, in a delta restore too', async () => {
  const [dir, repo] = [await treeOf({ 'sub/shared': 'a', empty: '', plain: 'b', later: 'c' }), new MemoryStorage()];
  fs.chmodSync(join(dir, 'plain'), 0o640);
  for (const path of ['sub/shared', 'empty']) setAcl(join(dir, path), GUEST_ONLY);
  for (const kind of ['access', 'default']) setAcl(join(dir, 'sub'), 'u::7,u:4002:0,g::5,m::5,o::5', kind);
  await push({ dir, repos: [repo] });
  setAcl(join(dir, 'later'), 'u::6,u:4001:0,g::4,m::4,o::4');
  await push({ dir, repos: [repo] });

  const parent = await tempDir();
  setAcl(parent, OPEN_TO_GUEST, 'default');
  const [out, paths] = [join(parent, 'out'), ['', 'sub', 'sub/shared', 'empty', 'plain', 'later']];
  const rightsIn = (root: string) => paths.map((path) => rightsOf(join(root, path)));
  await restore({ dir: out, repo });
  expect(rightsIn(out)).toEqual(rightsIn(dir));
  expect(rightsOf(join(out, 'sub/shared'))).toEqual([0o660, aclOf(GUEST_ONLY), undefined]);

  for (const path of paths) setAcl(join(dir, path), OPEN_TO_GUEST);
  setAcl(dir, OPEN_TO_GUEST, 'default');
  await restore({ dir, repo, delta: true });
  expect(rightsIn(dir)).toEqual(rightsIn(out));
});

test.runIf(IS_ROOT)(
  'files that cannot get their group, or go to a tar stream, give the new group nothing more',
  async () => {
    const dir = await treeOf({ group: 'a', everyone: 'b', shared: 'c' });
    fs.chmodSync(join(dir, 'group'), 0o640);
    fs.chmodSync(join(dir, 'everyone'), 0o644);
    setAcl(join(dir, 'shared'), GUEST_ONLY);
    const home = await tempDir();
    const [repo, out] = [join(home, 'repo'), join(home, 'out')];
    await push({ dir, repos: [repo] });
    spawnSync('chown', ['-R', `${SERVER_OWNER.uid}:${SERVER_OWNER.gid}`, home]);
    expect(await runCli(['restore', out, '--repo', repo], { uid: SERVER_OWNER.uid })).toMatchObject({ status: 0 });
    expect(['group', 'everyone', 'shared'].map((name) => modeOf(join(out, name)))).toEqual([0o600, 0o644, 0o600]);

    const { stdout } = await runCli(['export', '--repo', repo]);
    const modeAt = stdout.indexOf('shared\0') + 100;
    expect(stdout.slice(modeAt, modeAt + 7)).toBe('0000600');
  },
);

test('a cluster that an ACL opened to one user is not restored open to its group, or to a default ACL', async () => {
  const [cluster, repo] = [await startCluster(), new MemoryStorage()];
  await createNumbers(cluster, 'numbers');
  const table = await valueIn(cluster, "pg_relation_filepath('numbers')");
  setAcl(cluster.dir, 'u::7,u:4001:5,g::0,m::5,o::0');
  setAcl(join(cluster.dir, table), 'u::6,u:4001:4,g::0,m::4,o::0');
  await push({ dir: cluster.dir, repos: [repo] });
  const parent = await cluster.ownedDir();
  setAcl(parent, OPEN_TO_GUEST, 'default');
  const { dir } = await restore({ dir: join(parent, 'out'), repo });
  expect(rightsOf(dir)).toEqual([0o700, undefined, undefined]);
  expect(rightsOf(join(dir, table))).toEqual([0o600, undefined, undefined]);
  await expectNumbers(await startClusterAt(dir), 'numbers');
});
