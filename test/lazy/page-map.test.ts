import { closeSync, openSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { PageMap, SPAN_PAGES } from '../../src/lazy/page-map.js';
import { tempDir } from '../support/temp.js';

const PAGES = SPAN_PAGES + 70;
const SIZES = [100, PAGES * 8192 - 1];
/** Of the second file, around the end of its first span. */
const range = fc
  .tuple(fc.integer({ min: SPAN_PAGES - 70, max: PAGES }), fc.nat(100))
  .map(([first, count]) => [SPAN_PAGES + first, SPAN_PAGES + Math.min(PAGES, first + count)] as const);

test('the map is the set of pages that were added and not removed', () => {
  const property = fc.property(fc.array(fc.tuple(fc.boolean(), range, range)), (steps) => {
    const [map, present] = [PageMap.of(SIZES), new Set<number>()];
    for (const [adds, changed, [first, end]] of steps) {
      map[adds ? 'add' : 'remove'](changed);
      for (let page = changed[0]; page < changed[1]; page++) present[adds ? 'add' : 'delete'](page);
      const asked = Array.from({ length: end - first }, (_, i) => first + i);
      expect(asked.filter((page) => map.has(page))).toEqual(asked.filter((page) => present.has(page)));
      expect(map.lacks([first, end])).toBe(asked.some((page) => !present.has(page)));
      expect(map.missingPages).toBe(1 + PAGES - present.size);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test('the record has only the pages that were there before a sync began, and only once it has ended well', async () => {
  const fd = openSync(join(await tempDir(), 'record'), 'w+');
  const [map, file] = [PageMap.of(SIZES, fd), [SPAN_PAGES, SPAN_PAGES + PAGES] as const];
  const recorded = () => 1 + PAGES - PageMap.of(SIZES, fd).missingPages;
  map.add([SPAN_PAGES, SPAN_PAGES + 3]);

  await expect(map.record(file, () => Promise.reject(new Error('EIO')))).rejects.toThrow('EIO');
  expect(recorded()).toBe(0);
  await map.record(file, async () => {
    map.add([2 * SPAN_PAGES, 2 * SPAN_PAGES + 40]);
    expect(recorded()).toBe(0);
  });
  expect(recorded()).toBe(3);
  // The later of two syncs may end first.
  await map.record(file, async () => {
    map.add([SPAN_PAGES + 3, SPAN_PAGES + 4]);
    await map.record(file, async () => {});
  });
  expect(recorded()).toBe(44);
  closeSync(fd);
});
