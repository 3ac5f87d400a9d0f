import fc from 'fast-check';
import { expect, test } from 'vitest';
import { FrameCodec } from '../../src/codec/frame-codec.js';
import { hash128 } from '../../src/codec/hash.js';
import { decodePath, encodePath } from '../../src/common/paths.js';
import { DamageError } from '../../src/repository/format/damage.js';
import { decodeLayerIndex, encodeLayerIndex } from '../../src/repository/format/layer-index.js';
import { checkMarker, newMarker } from '../../src/repository/format/marker.js';
import { decodeObject, encodeObject } from '../../src/repository/format/whole-object.js';
import { MIB, noise } from '../support/trees.js';

const codec = new FrameCodec();
const decode = (name: string, object: Buffer) => Buffer.concat([...decodeObject(name, null, object, codec, 8 * MIB)]);

test('an object gives back its bytes, whether they compress, do not, or are zeros', () => {
  const content = fc
    .tuple(fc.constantFrom(0, 1, 8192, MIB - 1, MIB, MIB + 1, 2 * MIB + 5), fc.constantFrom(0, 'text ', null))
    .map(([bytes, fill]) => (fill === null ? noise(bytes) : Buffer.alloc(bytes, fill)));
  fc.assert(
    fc.property(fc.array(content, { minLength: 1, maxLength: 3 }), (parts) =>
      decode('a', encodeObject('a', null, parts, codec)).equals(Buffer.concat(parts)),
    ),
    { seed: 1, numRuns: 40 },
  );
});

test('every flipped bit, every truncation, an extension and a change of name are noticed', () => {
  const object = encodeObject('a', null, [Buffer.alloc(300, 'text '), noise(20), Buffer.alloc(9)], codec);
  for (let bit = 0; bit < object.length * 8; bit++) {
    const flipped = Buffer.from(object);
    flipped[bit >> 3] ^= 1 << (bit & 7);
    expect(() => decode('a', flipped)).toThrow(DamageError);
  }
  for (let bytes = 0; bytes < object.length; bytes++) {
    expect(() => decode('a', object.subarray(0, bytes))).toThrow(DamageError);
  }
  expect(() => decode('a', Buffer.concat([object, Buffer.of(0)]))).toThrow(DamageError);
  expect(() => decode('b', object)).toThrow(DamageError);
});

test('a small object cannot unpack into more memory than its reader allows', () => {
  const bomb = encodeObject('a', null, [Buffer.alloc(9 * MIB)], codec);
  expect(bomb.length).toBeLessThan(1000);
  expect(() => decode('a', bomb)).toThrow('it holds more than 8388608 bytes');
});

test('a layer index survives a round trip, and junk is refused or decodes to something consistent', () => {
  const pageSets = fc.uniqueArray(fc.oneof(fc.nat(40), fc.nat(16383)), { minLength: 1, maxLength: 100 });
  fc.assert(
    fc.property(pageSets, fc.nat(), fc.nat(255), (numbers, at, junk) => {
      const pages = Uint16Array.from(numbers).sort();
      const index = { pages, frames: [{ storedBytes: 99, pageCount: pages.length }], hashes: noise(16 * pages.length) };
      const encoded = encodeLayerIndex(index);
      expect(decodeLayerIndex('a', encoded)).toEqual(index);

      encoded[at % (encoded.length - index.hashes.length)] = junk;
      let decoded = index;
      try {
        decoded = decodeLayerIndex('a', encoded);
      } catch (error) {
        expect(error).toBeInstanceOf(DamageError);
      }
      expect([...decoded.pages]).toEqual([...new Set(decoded.pages)].sort((a, b) => a - b));
      expect(decoded.hashes.length).toBe(16 * decoded.pages.length);
    }),
    { seed: 1, numRuns: 500 },
  );
});

test('a newer format is told apart from a damaged marker', () => {
  expect(() => checkMarker('here', newMarker())).not.toThrow();
  expect(() => checkMarker('here', Buffer.from(String(newMarker()).replace('"format":1', '"format":3')))).toThrow(
    DamageError,
  );
  const start = '{"format":2,"more":true';
  const newer = Buffer.from(`${start},"checksum":"${hash128(Buffer.from(start)).toString('hex')}"}\n`);
  expect(() => checkMarker('here', newer)).toThrow('the repository here uses format 2, which this release cannot read');
});

test('any file name survives being stored as JSON', () => {
  const piece = fc.oneof(fc.uint8Array({ maxLength: 3 }), fc.string({ unit: 'binary', maxLength: 3 }));
  fc.assert(
    fc.property(fc.array(piece), (pieces) => {
      const name = Buffer.concat(pieces.map((part) => Buffer.from(part)));
      const stored = Buffer.from(JSON.stringify(decodePath(name)));
      return encodePath(JSON.parse(String(stored))).equals(name);
    }),
    { seed: 1, numRuns: 2000 },
  );
});
