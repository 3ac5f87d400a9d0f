import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { tempDir } from '../support/temp.js';
import { treeOf } from '../support/trees.js';
import { runNode } from './node.js';

/** Runs `body` with `library` imported, after `preload` has run in every thread. */
async function withLibrary(preload: string, body: string) {
  const path = join(await tempDir(), 'preload.cjs');
  writeFileSync(path, preload);
  const source = `import('direct-backup').then(async (library) => { ${body} })`;
  return runNode(['--require', path, '--eval', source]);
}

/** Which of the heavy parts any thread loaded. All of them are CommonJS, however they are imported. */
async function loadedBy(body: string) {
  const log = join(await tempDir(), 'loaded');
  writeFileSync(log, '');
  const preload = `
    const Module = require('node:module');
    const { load } = Module.prototype;
    Module.prototype.load = function (file) {
      require('node:fs').appendFileSync(${JSON.stringify(log)}, file + '\\n');
      return load.call(this, file);
    };`;
  await withLibrary(preload, body);
  const files = readFileSync(log, 'utf8');
  return ['/@aws-sdk/', '/node_modules/pg/', '/direct_backup.node', '/zstd.node'].filter((part) =>
    files.includes(part),
  );
}

test('importing loads neither the AWS SDK nor pg nor an addon', async () => {
  expect(await loadedBy('')).toEqual([]);
  expect(await loadedBy(`await import('@aws-sdk/client-s3'); await import('pg');`)).toEqual([
    '/@aws-sdk/',
    '/node_modules/pg/',
  ]);
});

test('a push of a plain directory to a directory loads only the addons', async () => {
  const options = { dir: await treeOf({ file: 'text'.repeat(9999) }), repos: [await tempDir()], pace: 'off' };
  expect(await loadedBy(`await library.push(${JSON.stringify(options)})`)).toEqual([
    '/direct_backup.node',
    '/zstd.node',
  ]);
});

test.each(['direct_backup.node', 'zstd.node'])(
  'when %s does not load, the error says how to build it and blames no backup',
  async (file) => {
    const [dir, repo] = [await treeOf({ file: 'text'.repeat(9999) }), await tempDir()];
    const push = `library.push(${JSON.stringify({ dir, repos: [repo], pace: 'off', full: true })})`;
    const verify = `library.verify(${JSON.stringify({ repo, pace: 'off' })})`;
    await withLibrary('', `await ${push}`);
    const preload = `
    const { dlopen } = process;
    process.dlopen = (module, path, ...rest) => {
      if (path.endsWith('/${file}')) throw new Error('invalid ELF header');
      return dlopen(module, path, ...rest);
    };`;

    const failures = await withLibrary(
      preload,
      `const failure = ({ code, hint }) => ({ code, hint });
     console.log(JSON.stringify([await ${push}.catch(failure), await ${verify}.catch(failure)]))`,
    );

    const hint = expect.stringContaining('npm run build && npm link');
    expect(JSON.parse(failures)).toEqual(Array(2).fill({ code: 'ADDON_UNAVAILABLE', hint }));
  },
);
