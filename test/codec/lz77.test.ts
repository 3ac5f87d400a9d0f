import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { decompressLz4, decompressPglz } from '../../src/codec/lz77.js';

const RUNS = { seed: 1, numRuns: 200 };

/** Some literal bytes and then a match, in the range that both formats can hold. */
interface Sequence {
  literals: number[];
  distance: number;
  length: number;
}

const sequences = fc
  .array(
    fc.record({
      literals: fc.array(fc.nat(255), { minLength: 1, maxLength: 300, size: 'max' }),
      distance: fc.integer({ min: 1, max: 4095 }),
      length: fc.integer({ min: 4, max: 273 }),
    }),
    { minLength: 1 },
  )
  .map((all) => {
    const plain: number[] = [];
    for (const sequence of all) {
      plain.push(...sequence.literals);
      sequence.distance = 1 + ((sequence.distance - 1) % plain.length);
      for (let n = 0; n < sequence.length; n++) plain.push(plain.at(-sequence.distance) as number);
    }
    return { all, plain: Buffer.from(plain) };
  });

function encodePglz(all: Sequence[]) {
  const items = all.flatMap(({ literals, distance, length }) => [
    ...literals.map((byte) => [byte]),
    [((distance >> 4) & 0xf0) | Math.min(length - 3, 15), distance & 0xff, ...(length >= 18 ? [length - 18] : [])],
  ]);
  const controlOf = (at: number) =>
    items.slice(at, at + 8).reduce((bits, item, bit) => bits | (Number(item.length > 1) << bit), 0);
  return Buffer.from(items.flatMap((item, at) => (at % 8 === 0 ? [controlOf(at), ...item] : item)));
}

function encodeLz4(all: Sequence[]) {
  const rest = (count: number) =>
    count < 15 ? [] : [...Array(Math.floor((count - 15) / 255)).fill(255), (count - 15) % 255];
  const bytes = all.flatMap(({ literals, distance, length }) => [
    (Math.min(literals.length, 15) << 4) | Math.min(length - 4, 15),
    ...rest(literals.length),
    ...literals,
    ...[distance & 0xff, distance >> 8],
    ...rest(length - 4),
  ]);
  return Buffer.from([...bytes, 0]);
}

describe.each([
  ['pglz', encodePglz, decompressPglz],
  ['lz4', encodeLz4, decompressLz4],
])('%s', (_, encode, decompress) => {
  test('gives back any literals and matches, and refuses a target of another size', () => {
    const property = fc.property(sequences, ({ all, plain }) => {
      const [source, target] = [encode(all), Buffer.alloc(plain.length)];
      decompress(source, target);
      expect(target.equals(plain)).toBe(true);
      for (const more of [-1, 1])
        expect(() => decompress(source, Buffer.alloc(plain.length + more))).toThrow(RangeError);
    });
    fc.assert(property, RUNS);
  });

  test('refuses a match that begins before the output', () => {
    const source = encode([{ literals: [7], distance: 2, length: 4 }]);
    expect(() => decompress(source, Buffer.alloc(5))).toThrow('outside the output');
  });
});
