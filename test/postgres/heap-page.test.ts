import fc from 'fast-check';
import { expect, test } from 'vitest';
import { tuplesOn } from '../../src/postgres/heap-page.js';

const RUNS = { seed: 1, numRuns: 200 };
const rows = fc.array(fc.option(fc.record({ xmin: fc.nat(), columns: fc.uint8Array({ maxLength: 100 }) })), {
  maxLength: 40,
});

/** A null row is an item that has been pruned. */
function pageOf(all: ({ xmin: number; columns: Uint8Array } | null)[]) {
  const page = Buffer.alloc(8192);
  page.writeUInt16LE(24 + 4 * all.length, 12);
  for (const [index, row] of all.entries()) {
    if (!row) continue;
    const at = page.length - 128 * (index + 1);
    page.writeUInt32LE(at | (1 << 15) | ((24 + row.columns.length) << 17), 24 + 4 * index);
    page.writeUInt32LE(row.xmin, at);
    page.writeUInt8(24, at + 22);
    page.set(row.columns, at + 24);
  }
  return page;
}

test('each row of a page is found under its item number', () => {
  const property = fc.property(rows, (all) => {
    const found = [...tuplesOn(pageOf(all))].map(([item, { xmin, columns }]) => [item, xmin, [...columns]]);
    expect(found).toEqual(all.flatMap((row, index) => (row ? [[index + 1, row.xmin, [...row.columns]]] : [])));
  });
  fc.assert(property, RUNS);
});

test('a torn page gives no error', () => {
  const property = fc.property(
    rows,
    fc.uint8Array({ maxLength: 200, size: 'max' }),
    fc.nat(8192),
    (all, noise, length) => {
      const page = pageOf(all);
      page.set(noise);
      expect(() => tuplesOn(page.subarray(0, length))).not.toThrow();
    },
  );
  fc.assert(property, RUNS);
});
