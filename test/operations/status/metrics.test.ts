import fc from 'fast-check';
import { expect, test } from 'vitest';
import { printable } from '../../../src/cli/output/escape.js';
import { formatMetrics } from '../../../src/cli/output/status-metrics.js';
import { formatAge } from '../../../src/common/time.js';
import { parseExposition } from './exposition.js';

const RUNS = { seed: 9, numRuns: 100 };
const textOf = (units: string[]) => fc.string({ unit: fc.constantFrom(...units), maxLength: 4 });
const PLAIN = ['\\', '"', '\n', 'n', 't', '}', ',', ' ', 'é', '😀'];

/** As the reporter prints them. */
function metricsOf(urls: string[], names: string[]) {
  const nothing = { lastBackup: null, lastWal: null, lastDrill: null, recoverable: [], gaps: [] };
  const sources = names.map((source) => ({ source, ok: true, ...nothing }));
  const repos = urls.map((url) => ({ url, ok: true, readable: true, sources }));
  const checkedAt = '2026-01-01T00:00:00.000Z';
  const lines = formatMetrics({ ok: true, checkedAt, restores: [], repos, backlog: null, problems: [], warnings: [] });
  const samples = parseExposition(lines.map((line) => `${printable(line)}\n`).join(''));
  return samples.filter(({ name }) => name === 'source_healthy').map(({ labels }) => labels);
}

test('quotes, backslashes and newlines in labels are read back as they were', () => {
  fc.assert(
    fc.property(textOf(PLAIN), textOf(PLAIN), (repo, source) => {
      expect(metricsOf([repo], [source])).toEqual([{ repo, source }]);
    }),
    RUNS,
  );
});

test('any names give valid metrics, with a series of its own for each', () => {
  const text = fc.oneof(textOf([...PLAIN, '\t', '\r', '\0', '\u2028', '\udc80']), fc.string({ unit: 'binary' }));
  const texts = fc.array(text, { maxLength: 3 });
  fc.assert(
    fc.property(texts, texts, (urls, names) => {
      expect(metricsOf(urls, names)).toHaveLength(urls.length * names.length);
    }),
    {
      ...RUNS,
      examples: [
        [
          ['a', 'a', 'a (2)'],
          ['\t', '\\t'],
        ],
      ],
    },
  );
});

test('a label holds the place of a repository, without its settings or a password', () => {
  const urls = ['s3://b/p?endpoint=http://127.0.0.1:1&profile=ops&sse-kms-key-id=k', '/postgres:/me:hunter2@db'];
  expect(metricsOf(urls, ['s']).map(({ repo }) => repo)).toEqual([
    's3://b/p?endpoint=http://127.0.0.1:1',
    '/postgres:/me:***@db',
  ]);
});

test('ages are written in their two largest units', () => {
  expect([0.4, 59, 61, 93_600, 273_700].map(formatAge)).toEqual(['0s', '59s', '1min 1s', '26h', '3d 4h']);
});
