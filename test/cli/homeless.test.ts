import { chmod, mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runCli } from '../support/cli.js';
import { s3Bucket } from '../support/s3.js';
import { tempDir } from '../support/temp.js';

const UID_WITHOUT_ACCOUNT = 54_321;
const isRoot = process.getuid?.() === 0;
const UNSET = [
  'HOME',
  'XDG_STATE_HOME',
  'XDG_DATA_HOME',
  'XDG_CONFIG_HOME',
  'XDG_CACHE_HOME',
  'AWS_CONFIG_FILE',
  'AWS_SHARED_CREDENTIALS_FILE',
];

/** Only root can become a user without an account. For any other, an empty HOME comes nearest. */
async function homelessUser() {
  const cwd = await tempDir();
  await chmod(cwd, 0o777);
  await mkdir(join(cwd, 'source'));
  await writeFile(join(cwd, 'source/file'), 'content');
  const env = { ...Object.fromEntries(UNSET.map((name) => [name, undefined])), ...(!isRoot && { HOME: '' }) };
  return { cwd, run: (...args: string[]) => runCli(args, { cwd, env, uid: isRoot ? UID_WITHOUT_ACCOUNT : undefined }) };
}

test.each(['directory', 'bucket'])('a user with no home backs up to a %s and restores', async (kind) => {
  const { cwd, run } = await homelessUser();
  const repo = kind === 'bucket' ? (await s3Bucket()).url : join(cwd, 'repository');
  expect(await run('push', 'source', '--repo', repo)).toMatchObject({ status: 0 });
  expect(await run('restore', 'restored', '--repo', repo)).toMatchObject({ status: 0 });
  expect(await readFile(join(cwd, 'restored/file'), 'utf8')).toBe('content');
});

test('what needs a home says so', async () => {
  const { cwd, run } = await homelessUser();
  const refusal = { status: 2, stderr: expect.stringMatching(/has\s+no\s+home/) };
  expect(await run('push', 'source')).toMatchObject(refusal);
  await writeFile(join(cwd, 'config.toml'), 'repo = "~/repository"\n');
  expect(await run('list', '--config', 'config.toml')).toMatchObject(refusal);
});
