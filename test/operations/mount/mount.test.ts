import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  chownSync,
  existsSync,
  mkdirSync,
  readFileSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { unmount } from '../../../src/fuse/mounts.js';
import { mount, push } from '../../../src/index.js';
import { CLI_PATH, runCli } from '../../support/cli.js';
import { makeOwnedScratch, SERVER_OWNER } from '../../support/servers/scratch.js';
import { tempDir } from '../../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../../support/trees.js';
import { newPath } from '../push/scenario.js';
import { mountsIn, stay } from '../serve/scenario.js';

const IS_ROOT = process.getuid() === 0;
let source: string;
let repo: string;

beforeAll(async () => {
  const many = Object.fromEntries(Array.from({ length: 300 }, (_, i) => [`many/a file with a long name ${i}`, `${i}`]));
  source = await treeOf({ ...many, empty: '', 'deep/er/large': noise(3 * MIB + 1), 'read only': 'text' });
  writeFileSync(Buffer.concat([Buffer.from(`${source}/`), Buffer.of(0xff, 0x0a)]), 'no UTF-8');
  symlinkSync('deep/er', join(source, 'link'));
  chmodSync(join(source, 'read only'), 0o444);
  chmodSync(source, 0o755);
  utimesSync(join(source, 'empty'), new Date(-86_400_500), new Date(-86_400_500));
  repo = await makeOwnedScratch('repo', await tempDir());
  await push({ dir: source, repos: [repo] });
});

test('a mount shows every name, attribute and byte, to nobody else, and takes no change', async () => {
  const dir = await newPath();
  const { ready, end } = await stay('mount', dir, ['--repo', repo]);

  expect(ready).toMatchObject({ dir, files: 304, postgres: null });
  expect(describeTree(dir)).toEqual(describeTree(source));
  expect(() => writeFileSync(join(dir, 'empty'), 'more')).toThrow('EROFS');
  const stranger = IS_ROOT ? { uid: SERVER_OWNER.uid, stdio: 'pipe' as const } : null;
  if (stranger) expect(() => execFileSync('cat', [join(dir, 'read only')], stranger)).toThrow('Permission denied');
  expect((await runCli(['mount', dir, '--repo', repo])).stderr).toContain('has mounted a backup');
  expect([(await end('SIGINT')).status, existsSync(dir)]).toEqual([0, false]);
});

test('a user without root mounts again after a kill, and ends it by unmounting', async () => {
  const dir = join(await makeOwnedScratch('home', await tempDir()), 'mnt');
  mkdirSync(dir);
  chownSync(dir, SERVER_OWNER.uid, SERVER_OWNER.gid);
  const user = { uid: SERVER_OWNER.uid, gid: SERVER_OWNER.gid };
  await (await stay('mount', dir, ['--repo', repo], user)).end('SIGKILL');

  const { outcome } = await stay('mount', dir, ['--repo', repo], user);
  expect(
    execFileSync('cat', [join(dir, 'link/large')], { ...user, maxBuffer: 4 * MIB }).equals(
      readFileSync(join(source, 'link/large')),
    ),
  ).toBe(true);
  await unmount(dir);
  expect([(await outcome).status, mountsIn(dirname(dir)), existsSync(join(dir, 'empty'))]).toEqual([0, [], false]);
});

test('a directory that is not empty is refused', async () => {
  await expect(mount({ dir: source, repo })).rejects.toThrow('it is not empty');
});

test.runIf(IS_ROOT)('without /dev/fuse, the error says what to do', async () => {
  const command = [process.execPath, CLI_PATH, 'mount', await newPath(), '--repo', repo];
  const said = execFileSync('unshare', [
    '--mount',
    'sh',
    '-c',
    'mount -t tmpfs none /dev && : >/dev/null && ! "$@" 2>&1',
    'sh',
    ...command,
  ]);
  expect(String(said)).toMatch(/this host has no \/dev\/fuse\nhint: run `modprobe fuse`/);
});
