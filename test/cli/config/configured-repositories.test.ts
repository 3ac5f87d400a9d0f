import { chmod, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runCli } from '../../support/cli.js';
import { SERVER_OWNER } from '../../support/servers/scratch.js';
import { tempDir } from '../../support/temp.js';
import { newPath, runJson, sampleDirectory } from '../scenario.js';

const TWO = '[repo.near]\nurl = "near"\nkeep-last = 1\n[repo.far]\nurl = "far"\n';

async function configured(text: string) {
  const dir = await tempDir();
  const path = join(dir, 'config.toml');
  await writeFile(path, text);
  return { dir, path, options: { cwd: dir, env: { DIRECT_BACKUP_CONFIG: path } } };
}

test('every configured repository is made, written, pruned by its own rules, pinned, checked and listed', async () => {
  const { dir, options } = await configured(`keep-last = 2\n${TWO}`);
  const each = async (args, pick) => (await runJson(args, options)).repos.map(pick);
  expect(await each(['init'], ({ name, url, created }) => [name, url, created])).toEqual([
    ['near', join(dir, 'near'), true],
    ['far', join(dir, 'far'), true],
  ]);
  const source = await sampleDirectory(0);
  for (let count = 0; count < 3; count++) await runJson(['push', source], options);

  const keptCount = ({ kept }) => kept.length;
  expect(await each(['prune', '--keep-last', '3', '--dry-run'], keptCount)).toEqual([3, 3]);
  expect(keptCount(await runJson(['prune', '--repo', 'near', '--dry-run'], options))).toBe(1);
  expect(keptCount(await runJson(['prune', '--repo', `file://${dir}/near/`, '--dry-run'], options))).toBe(1);
  expect(await each(['prune'], keptCount)).toEqual([1, 2]);
  expect(await each(['pin', 'latest'], ({ pinned }) => pinned)).toEqual([true, true]);
  expect(await each(['verify'], ({ ok }) => ok)).toEqual([true, true]);
  const listed = await runJson(['list'], options);
  expect([listed, ...listed.repos].map(({ backups }) => backups.length)).toEqual([1, 1, 2]);
  expect(await runJson(['list', '--repo', 'far'], options)).not.toHaveProperty('repos');

  const target = await newPath('restored');
  await runJson(['restore', target, '--repo', 'far'], options);
  expect(await readFile(join(target, 'notes.txt'), 'utf8')).toBe('hello\n');
});

test('damage in the second repository exits 3, one that is gone exits 4, and all gone exits 1', async () => {
  const { dir, options } = await configured(TWO);
  await runJson(['push', await sampleDirectory()], options);
  await rm(join(dir, 'far/data'), { recursive: true });
  const damaged = await runCli(['verify', '--json'], options);
  expect([damaged.status, JSON.parse(damaged.stdout)]).toMatchObject([
    3,
    { ok: false, repos: [{ ok: true }, { ok: false }] },
  ]);

  await rename(join(dir, 'near'), join(dir, 'unmounted'));
  const partial = await runCli(['pin', 'latest'], options);
  expect(partial).toMatchObject({ status: 4, stderr: expect.stringMatching(/^error: near: /) });
  expect(partial.stdout).toMatch(
    /^Repository near .*\n {2}FAILED\n\nRepository far .*\n {2}Backup \S+ is now pinned\n$/,
  );

  await rm(join(dir, 'far'), { recursive: true });
  expect(await runCli(['list'], options)).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/near: .*; far: /),
  });
});

test('a misspelt name or URL creates nothing anywhere', async () => {
  const { dir, options } = await configured(TWO);
  const misspelt = await runCli(['init', '--repo', 'near', '--repo', 'fra'], options);
  expect(misspelt).toMatchObject({ status: 2, stderr: expect.stringContaining('did you mean far?') });
  expect(await runCli(['init', '--repo', 'near', '--repo', 's3:/b'], options)).toMatchObject({ status: 2 });
  expect(await readdir(dir)).toEqual(['config.toml']);
});

test('the file can choose JSON, and a flag can undo that', async () => {
  const { path } = await configured('repo = "r"\n[init]\njson = true');
  expect(JSON.parse((await runCli(['--config', path, 'init'])).stdout)).toMatchObject({ created: true });
  expect((await runCli(['init', '--config', path, '--no-json'])).stdout).toContain('already exists');
});

test('a broken or missing file stops wal-fetch above 125, and wal-push below', async () => {
  const { path } = await configured('prefetch = lots');
  const fetch = ['wal-fetch', '00000002.history', 'pg_wal/RECOVERYHISTORY', '--config'];
  expect(await runCli([...fetch, path])).toMatchObject({ status: 126, stderr: expect.stringContaining(`${path}:1:`) });
  expect(await runCli([...fetch, `${path}.absent`], { withoutLauncher: true })).toMatchObject({ status: 126 });
  expect(await runCli(['wal-push', 'pg_wal/00000002.history', '--config', path])).toMatchObject({ status: 2 });
});

test('a file that the user may not read is an error', async () => {
  const { path } = await configured(TWO);
  await chmod(path, 0);
  expect(await runCli(['list', '--config', path], { uid: SERVER_OWNER.uid })).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(`cannot read the configuration file ${path}: permission denied`),
  });
});
