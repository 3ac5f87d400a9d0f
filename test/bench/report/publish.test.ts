import { mkdir, readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { publish } from '../../../bench/report/publish.js';
import { tempDir } from '../../support/temp.js';

const region = (name, content) => `<!-- bench:${name} -->\n\n${content}\n\n<!-- /bench:${name} -->`;
const presentation = {
  regions: { a: 'new $&' },
  headlines: { headline: 'short' },
  charts: { bars: '<svg/>' },
  verdicts: [],
};

async function checkout(readme) {
  const root = await tempDir();
  await mkdir(join(root, 'docs'));
  await writeFile(join(root, 'docs/performance.md'), `on two\ncores\n${region('a', 'old')}\n${region('b', 'other')}\n`);
  await writeFile(join(root, 'README.md'), readme);
  return { root, read: (path) => readFile(join(root, path), 'utf8') };
}

test('publishing rewrites its own regions and charts, and nothing else', async () => {
  const { root, read } = await checkout(region('headline', 'old'));
  await publish(presentation, 'two cores', root);
  expect(await read('docs/performance.md')).toBe(`on two\ncores\n${region('a', 'new $&')}\n${region('b', 'other')}\n`);
  expect(await read('README.md')).toBe(region('headline', 'short'));
  expect(await read('docs/charts/bars.svg')).toBe('<svg/>');
});

test('figures from another machine than the page describes are refused', async () => {
  const { root, read } = await checkout(region('headline', 'old'));
  await expect(publish(presentation, 'four cores', root)).rejects.toThrow('Write "four cores" there');
  expect(await read('README.md')).toContain('old');
});

test('a missing region is named, and nothing is written', async () => {
  const { root, read } = await checkout('no region');
  await expect(publish(presentation, 'two cores', root)).rejects.toThrow('<!-- /bench:headline --> to README.md');
  expect(await read('docs/performance.md')).toContain('old');
  expect(await readdir(join(root, 'docs'))).toEqual(['performance.md']);
});
