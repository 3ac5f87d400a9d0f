import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { COMMANDS } from '../../../src/cli/commands/index.js';
import { parseCommandLine } from '../../../src/cli/options/command-line.js';
import { wrap } from '../../../src/cli/output/wrap.js';
import { runCli } from '../../support/cli.js';
import { startCluster } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';

/** A command to paste stays whole, and so does a path. */
const tooWide = (text) =>
  text.split('\n').filter((line) => line.length > 80 && !/^ *(\S+|`?(direct-backup|pg_\w+) .*)$/.test(line));

test('wrapping changes only white space, and fills no more than the columns', () => {
  const word = fc.stringMatching(/^[a-z,.:;()/-]{1,12}$/);
  fc.assert(
    fc.property(fc.array(word, { maxLength: 60, size: 'max' }), fc.integer({ min: 40, max: 120 }), (words, columns) => {
      const lines = wrap(`hint: ${words.join(' ')}`, columns);
      expect(lines.join(' ').split(/ +/).filter(Boolean)).toEqual(['hint:', ...words]);
      expect(lines.filter((line) => line.length > columns)).toEqual([]);
    }),
    { seed: 1 },
  );
});

test.each([
  '`direct-backup forget --source billing --timeline 2`',
  "direct-backup restore '/pg/my data' --to-time '2026-10-18 02:30:00+00' --delta",
  'direct-backup push data --source billing --full',
  'pg_checksums --enable -D /pg/data',
  'echo bfq > /sys/block/vda/queue/scheduler',
])('wherever the line ends, %s can be pasted', (command) => {
  for (let words = 0; words < 40; words++) {
    const lines = wrap(`hint: ${'a '.repeat(words)}run ${command} and then look at what it says about the repository`);
    expect(lines.filter((line) => line.includes(command))).toHaveLength(1);
    expect(tooWide(lines.join('\n'))).toEqual([]);
  }
});

test("a table's last column goes on under itself", () => {
  expect(wrap(`ok  archiving  ${'word '.repeat(7)}end`, 40)).toEqual([
    'ok  archiving  word word word word word',
    '               word word end',
  ]);
});

test('all help fits', async () => {
  for (const args of [[], ...COMMANDS.map(({ name }) => [name])]) {
    const { lines } = await parseCommandLine([...args, '--help'], {})({}, () => {});
    expect(lines.filter((line) => line.length > 80)).toEqual([]);
  }
});

test('results fit 80 columns in a pipe; messages fit a terminal, and stay on one line in a log', async () => {
  const cluster = await startCluster();
  const work = await tempDir();
  const env = { COLUMNS: undefined, DIRECT_BACKUP_REPO: join(work, 'repo') };
  const copy = join(work, 'copy');
  for (const args of [
    ['push', cluster.dir],
    ['push', cluster.dir],
    ['pin', 'latest'],
    ['list'],
    ['status', cluster.dir, '--max-drill-age', '1d'],
    ['doctor', cluster.dir],
    ['verify'],
    ['prune', '--keep-last', '1', '--keep-daily', '1', '--dry-run'],
    ['restore', copy],
  ]) {
    const { stdout } = await runCli(args, { env });
    expect(stdout).not.toBe('');
    expect(tooWide(stdout)).toEqual([]);
    if (args[0] === 'list') expect(stdout).toMatch(/\n {2}\S+ +incremental +\S+ \S+ +\S+ MiB +\S+ \w+\n {4}pinned\n/);
  }

  const logged = await runCli(['restore', copy], { env });
  expect(logged.stderr).toMatch(/^error: .*\nhint: .{80,}\n$/);
  const shown = await runCli(['restore', copy], { env: { ...env, COLUMNS: '80' } });
  expect(tooWide(shown.stderr)).toEqual([]);
  expect(shown.stderr.replaceAll('\n  ', ' ')).toBe(logged.stderr);
});
