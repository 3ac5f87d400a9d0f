import { expect, onTestFinished, test, vi } from 'vitest';
import { encodeWalObject } from '../../../src/archive/object.js';
import { FrameCodec } from '../../../src/codec/frame-codec.js';
import { historyName } from '../../../src/postgres/wal/timeline-history.js';
import { manifestName, walObjectName } from '../../../src/repository/format/layout.js';
import { encodeObject } from '../../../src/repository/format/whole-object.js';
import { MemoryBudget } from '../../../src/repository/memory-budget.js';
import { MIB } from '../../support/trees.js';
import { forge, SOURCE, site, summaryOf } from './forge.js';

const codec = new FrameCodec();
const LONG = 'x'.repeat(100_000);

function walFile(name, content, summary = null) {
  const object = walObjectName(SOURCE, 18, name);
  return [object, encodeWalObject(object, { name, content, summary }, codec).data];
}

/** Each gives object number `i`, which takes about 100 kB once it is read. */
const SWOLLEN = {
  manifests(i) {
    const id = `20250101T000000.000Z-${1000 + i}`;
    const name = manifestName(SOURCE, id);
    const summary = { ...summaryOf({ tablespaces: [{ oid: 5, location: `/${LONG}` }] }), id };
    return [name, encodeObject(name, null, [Buffer.from(JSON.stringify(summary))], codec)];
  },
  'history files'(i) {
    const lines = Array.from({ length: 1600 }, (_, line) => `${line + 1} 0/1\n`);
    return walFile(historyName(2000 + i), Buffer.from(lines.join('')));
  },
  'WAL summaries'(i) {
    const unknown = { lastRecordLsn: null, lastCommitUs: null, lastActivityUs: null, xids: null, minimalLsn: null };
    const restorePoints = [{ name: LONG, lsn: '0/0', timeUs: 0 }];
    const name = `0000000100000000${(i + 1).toString(16).toUpperCase().padStart(8, '0')}`;
    return walFile(name, Buffer.alloc(MIB), { ...unknown, restorePoints, newTablespaces: [], isTruncated: false });
  },
};

test.each(Object.keys(SWOLLEN))('a restore stops reading swollen %s before they fill its memory', async (kind) => {
  // Each object counts as a thousand.
  const { take } = MemoryBudget.prototype;
  const spy = vi.spyOn(MemoryBudget.prototype, 'take').mockImplementation(function (object, bytes) {
    take.call(this, object, 1000 * bytes);
  });
  onTestFinished(() => spy.mockRestore());
  const repo = await forge({ cluster: { role: 'primary' } });
  for (let i = 0; i < 12; i++) await repo.put(...SWOLLEN[kind](i));
  await expect((await site()).uses.restore(repo)).rejects.toMatchObject({
    code: 'LIMIT_EXCEEDED',
    message: expect.stringContaining('and others like it'),
  });
});

test('objects of an ordinary size are not limited in number', () => {
  const budget = new MemoryBudget();
  expect(() => {
    for (let i = 0; i < 10_000_000; i++) budget.take('name', 16_000);
  }).not.toThrow();
});
