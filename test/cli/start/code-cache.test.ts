import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { crc32 } from 'node:zlib';
import { expect, test } from 'vitest';
import { runNode } from '../../library/node.js';
import { CLI_PATH } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';

/** The built start and precompiler around a command that prints "parsed", with a cache altered to print "cached". */
async function installation() {
  const dir = join(await tempDir(), 'dist/bundle');
  for (const name of ['main.js', 'precompile.js', 'package.json'])
    cpSync(join(dirname(CLI_PATH), name), join(dir, name));
  const [bundle, cache] = [join(dir, 'command.js'), join(dir, 'command.js.cache')];
  writeFileSync(bundle, "function print() { console.log('parsed'); }\nprint();\n");
  await runNode([join(dir, 'precompile.js')]);
  rewrite(cache, (text) => {
    const code = text.slice(text.indexOf('\n') + 1).replace('parsed', 'cached');
    const crc = crc32(Buffer.from(code, 'latin1'), crc32(readFileSync(bundle)));
    return `${text.split('\n')[0].replace(/\d+$/, crc)}\n${code}`;
  });
  return { bundle, cache, run: async (...flags) => (await runNode([...flags, join(dir, 'main.js')])).trim() };
}

function rewrite(path, edit) {
  writeFileSync(path, edit(readFileSync(path, 'latin1')), 'latin1');
}

test('the command runs from its cache, inner functions too, unless V8 has other flags', async () => {
  const { run } = await installation();
  expect(await run()).toBe('cached');
  expect(await run('--no-opt')).toBe('parsed');
});

test('the cache of another build is not used, though the source is as long', async () => {
  const { bundle, run } = await installation();
  rewrite(bundle, (text) => text.replace('parsed', 'edited'));
  expect(await run()).toBe('edited');
});

test.each([
  ['is missing', (path) => rmSync(path)],
  ['is empty', (path) => writeFileSync(path, '')],
  ['is cut short', (path) => rewrite(path, (text) => text.slice(0, -16))],
  ['has a flipped bit', (path) => rewrite(path, (text) => text.replace('cached', 'cachee'))],
  ['is from another Node.js', (path) => rewrite(path, (text) => text.replace(process.version, 'v19.0.0'))],
])('the command runs from its source when the cache %s', async (_, harm) => {
  const { cache, run } = await installation();
  harm(cache);
  expect(await run()).toBe('parsed');
});
