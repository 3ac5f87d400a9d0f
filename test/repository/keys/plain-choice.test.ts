import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { copy, init, list, push, restore, walPush } from '../../../src/index.js';
import { newPath } from '../../cli/scenario.js';
import { runCli } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';
import { describeTree, treeOf } from '../../support/trees.js';
import { keyFileOf } from './story.js';

const refused = (text: string) => ({ status: 2, stderr: expect.stringContaining(text) });

/** An encrypted `near` and a `far` with these lines, and a way to run commands with that file. */
async function configured() {
  const [home, keyFile] = [await tempDir(), await keyFileOf()];
  const config = join(home, 'config.toml');
  const setFar = (lines: string) =>
    writeFileSync(config, `[repo.far]\nurl = "far"\n${lines}\n[repo.near]\nurl = "near"\nkey-file = "${keyFile}"\n`);
  setFar('');
  const run = (...args: string[]) => runCli([...args, '--config', config]);
  return { near: join(home, 'near'), far: join(home, 'far'), keyFile, setFar, run };
}

test('a plain repository beside an encrypted one takes none, and push says which is which', async () => {
  const { near, far, setFar, run } = await configured();
  const dir = await treeOf({ file: 'text' });
  for (const args of [['init'], ['push', dir], ['wal-push', 'file'], ['setup', dir]])
    expect(await run(...args)).toMatchObject(refused(`has a key, but ${far} has none`));
  expect([near, far].filter(existsSync)).toEqual([]);

  setFar('key-file = "none"');
  expect((await run('push', dir)).stdout).toMatch(new RegExp(`^ {2}encrypted +not in ${far}$`, 'm'));
  expect((await run('push', dir, '--repo', 'near')).stdout).toMatch(/^ {2}encrypted +yes$/m);
  setFar('');
  expect((await run('push', dir, '--repo', 'far')).stdout).toMatch(/^ {2}encrypted +no$/m);
  // Reading leaks nothing, and must not wait for an edit.
  const target = await newPath('restored');
  expect(await run('restore', target)).toMatchObject({ status: 0 });
  expect(describeTree(target)).toEqual(describeTree(dir));
});

test('the library refuses that mixture too', async () => {
  const [dir, plain] = [await treeOf({ file: 'text' }), await newPath('plain')];
  const repos = [{ repo: await newPath('encrypted'), passphrase: 'secret' }, plain];
  for (const call of [() => push({ dir, repos }), () => walPush({ path: 'file', repos })])
    await expect(call()).rejects.toMatchObject({ code: 'USAGE', hint: expect.stringContaining('--key-file none') });
  expect(existsSync(plain)).toBe(false);
});

test('a copy of an encrypted repository is plain only with none, whether its destination is new or not', async () => {
  const { near, far, keyFile, run } = await configured();
  const [dir, target] = [await treeOf({ file: 'text' }), await newPath('restored')];
  await push({ dir, repo: near, keyFile, pace: 'off' });

  expect(await run('copy', '--to', 'far')).toMatchObject(refused('[repo.far] has no key-file'));
  expect(existsSync(far)).toBe(false);
  await init({ repo: far });
  expect(await run('copy', '--to', 'far')).toMatchObject(refused('[repo.far] has no key-file'));
  await expect(copy({ repo: near, keyFile, to: far })).rejects.toMatchObject({
    code: 'KEY_UNEXPECTED',
    hint: expect.stringContaining('--to-key-file none'),
  });
  expect((await list({ repo: far })).backups).toEqual([]);

  expect(await run('copy', '--to', 'far', '--to-key-file', 'none')).toMatchObject({ status: 0 });
  await restore({ dir: target, repo: far, pace: 'off' });
  expect(describeTree(target)).toEqual(describeTree(dir));
});

test.each(['WALG_LIBSODIUM_KEY', 'WALG_PGP_KEY_PATH'])(
  'with only %s, nothing is stored in clear text',
  async (variable) => {
    const [dir, repo, other] = [await treeOf({ file: 'text' }), await newPath('repo'), await newPath('other')];
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv(variable, 'hunter2');
    const expectRefusal = (call: Promise<unknown>) =>
      expect(call).rejects.toMatchObject({
        code: 'USAGE',
        message: expect.stringMatching(`^${variable} is WAL-G's key`),
      });

    for (const call of [push({ dir, repo }), push({ dir }), init({ repo }), walPush({ path: 'file', repo })].map(
      expectRefusal,
    ))
      await call;
    expect(existsSync(repo)).toBe(false);
    expect(await init({ repo, keyFile: 'none' })).toMatchObject({ encrypted: false });
    await expectRefusal(copy({ repo, to: other }));
    expect(await init({ repo: other, keyFile: await keyFileOf() })).toMatchObject({ encrypted: true });
    expect((await list({ repo })).backups).toEqual([]);
  },
);

test.each([
  '?keyfile=/k',
  '?key_file=/k',
  '?Key-File=/k',
  '?kye=/k',
  '&keyFile=/k',
  '?passphrase=hunter2',
  ' --key-file /k',
])('a path that ends in %j is no repository', async (setting) => {
  const path = await newPath('repo');
  for (const repo of [path, `file://${path}`]) {
    const error = await init({ repo: repo + setting }).catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'USAGE', message: expect.not.stringContaining('hunter2') });
  }
  expect(readdirSync(dirname(path))).toEqual([]);
});
