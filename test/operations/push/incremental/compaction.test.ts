import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  LAYERS_WRITTEN_MAX,
  layersToKeep,
  packsToRetire,
} from '../../../../src/operations/push/incremental/compaction.js';

const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);

test('what is kept leaves room for one more layer, and is never very wasteful', () => {
  const deltas = fc.array(fc.integer({ min: 1, max: 300 }), { maxLength: 63, size: 'max' });
  const property = fc.property(fc.string(), deltas, fc.boolean(), (key, sizes, isAtRest) => {
    const layers = [16384, ...sizes].map((pages) => ({ pages }));
    const kept = layersToKeep({ key, pages: 16384, layers, isAtRest });
    expect(kept).toBeLessThan(LAYERS_WRITTEN_MAX);
    expect(kept === 0 || sum(sizes) < 16384 * (isAtRest ? 0.75 : 0.4)).toBe(true);
    expect(kept > 0 || sum(sizes) >= 16384 * 0.25).toBe(true);
  });
  fc.assert(property, { seed: 1 });
});

test('spans that change alike do not all fall due together', () => {
  const layers = [{ pages: 1000 }, { pages: 325 }];
  const due = Array.from({ length: 200 }, (_, i) =>
    layersToKeep({ key: `base/5/${i}`, pages: 1000, layers, isAtRest: false }),
  );
  expect(due.filter((kept) => kept === 0).length).toBeGreaterThan(60);
  expect(due.filter((kept) => kept === 2).length).toBeGreaterThan(60);
});

test('the emptiest packs are retired, and no more than bring the waste within a fifth', () => {
  const pack = fc.record({ used: fc.integer({ min: 1, max: 1000 }), unused: fc.oneof(fc.constant(0), fc.nat(1000)) });
  const property = fc.property(fc.array(pack), (all) => {
    const data = Object.fromEntries(all.map(({ used, unused }, i) => [i, used + unused]));
    const unused = Object.fromEntries(all.map((one, i) => [i, one.unused]));
    const retired = packsToRetire({ packs: { data, meta: {} }, unused });
    const waste = sum(all.filter((_, i) => !retired.includes(String(i))).map((one) => one.unused));
    const allowed = sum(all.map(({ used }) => used)) * 0.2;
    expect(waste).toBeLessThanOrEqual(allowed);
    if (retired.length > 0) expect(waste + unused[retired.at(-1)]).toBeGreaterThan(allowed);
  });
  fc.assert(property, { seed: 1 });
});
