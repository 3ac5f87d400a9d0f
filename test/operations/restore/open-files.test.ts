import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { fileError } from '../../../src/common/errors.js';
import { push } from '../../../src/index.js';
import { CLI_PATH } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';
import { noise, treeOf } from '../../support/trees.js';

/** Backs up 1000 files, and restores them under a shell's `ulimit`. */
async function restoreUnder(limit: string, contentOf: (i: number) => string | Buffer) {
  const files = Object.fromEntries(Array.from({ length: 1000 }, (_, i) => [`file${i}`, contentOf(i)]));
  const [repo, dir] = [join(await tempDir(), 'repo'), await tempDir()];
  await push({ dir: await treeOf(files), repos: [repo] });
  const command = [process.execPath, CLI_PATH, 'restore', dir, '--repo', repo, '--readers', '2'];
  const script = `ulimit ${limit} && exec "$@"`;
  return { dir, ...spawnSync('sh', ['-c', script, 'sh', ...command], { encoding: 'utf8', timeout: 120_000 }) };
}

test('many small and empty files are restored within a low limit on open files', async () => {
  const { dir, status, stderr } = await restoreUnder('-n 160', (i) => (i % 4 ? '' : 'x'));
  expect(status, stderr).toBe(0);
  expect(readdirSync(dir)).toHaveLength(1000);
});

test('a restore whose every write fails reports it rather than wait for a turn to open a file', async () => {
  const { status, stderr } = await restoreUnder('-f 1', () => noise(8192));
  expect(stderr).toContain('cannot write');
  expect(status).toBe(1);
});

test('running out of descriptors has its own hint', () => {
  const error = Object.assign(new Error('too many open files'), { code: 'EMFILE' });
  expect(fileError(error, 'write /a').hint).toContain('ulimit -n');
});
