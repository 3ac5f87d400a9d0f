import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { parseCommandLine } from '../../src/cli/options/command-line.js';
import { anchorsOf, commandsOf, ROOT, readPage, relativeLinksOf } from './markdown.js';

const DOCS = readdirSync(join(ROOT, 'docs'), { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.md'))
  .map((name) => `docs/${name}`);
const PAGES = ['README.md', 'CHANGELOG.md', ...DOCS];

test.each(PAGES)('every relative link and anchor in %s leads somewhere', (page) => {
  expect(brokenLinks(page, readPage(page))).toEqual([]);
});

test.each(PAGES)('every direct-backup command in %s parses', (page) => {
  expect(refusedCommands(readPage(page))).toEqual([]);
});

test('the README links to every page', () => {
  const linked = relativeLinksOf(readPage('README.md'));
  expect(DOCS.filter((page) => !linked.includes(page))).toEqual([]);
});

test('a missing page, a missing anchor, an unknown option and a bad value are all noticed', () => {
  const links = '[a](gone.md) [b](runbook.md#gone) [c](runbook.md#after-the-restore) [d](https://example.com)';
  expect(brokenLinks('docs/new.md', links)).toEqual(['gone.md', 'runbook.md#gone']);

  const lines = [
    'sudo -u postgres direct-backup push /pg/data \\\n  --ful',
    'cd /pg && direct-backup prune --keep-within soon',
    "direct-backup restore /pg/data --to-time '2026-10-18 02:30' > log # --ful",
  ];
  expect(refusedCommands(['```sh', ...lines, '```'].join('\n'))).toEqual([
    expect.stringContaining("unknown option '--ful'"),
    expect.stringContaining('--keep-within'),
  ]);
});

function brokenLinks(page: string, markdown: string) {
  return relativeLinksOf(markdown).filter((link) => {
    const [path, anchor] = link.split('#');
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(join(ROOT, target)) || (anchor !== undefined && !anchorsOf(readPage(target)).includes(anchor));
  });
}

function refusedCommands(markdown: string) {
  return commandsOf(markdown).flatMap(({ text }) =>
    invocationsIn(text).flatMap((args) => {
      try {
        parseCommandLine(args, {});
        return [];
      } catch (error) {
        return [`${args.join(' ')}: ${error.message}`];
      }
    }),
  );
}

/** The arguments of each direct-backup in a line of shell, up to a comment, an operator or a redirection. */
function invocationsIn(line: string) {
  const commands: string[][] = [[]];
  for (const [word] of line.matchAll(/\d?>+|[|&;<()]|(?:'[^']*'|"[^"]*"|[^\s|&;<>()])+/g)) {
    if (word.startsWith('#')) break;
    if (/^(\d?>+|[|&;<()])$/.test(word)) commands.push([]);
    else commands.at(-1).push(word.replace(/'([^']*)'|"([^"]*)"/g, '$1$2'));
  }
  return commands.flatMap((words) => {
    const args = words.slice(words.indexOf('direct-backup') + 1);
    // As a last word, or after a package manager, it is the name of a file or a package.
    return words.includes('direct-backup') && args.length > 0 && words[0] !== 'npm' ? [args] : [];
  });
}
