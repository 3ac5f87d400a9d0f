import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, expect, test, vi } from 'vitest';
import { Codec, FrameCodec } from '../../src/codec/frame-codec.js';
import { pageTransform, TRANSFORMED_BYTES_MAX } from '../../src/codec/page-codec.js';
import { untransform as untransformAsSpecified } from '../format/reader/page-transform.js';
import { POSTGRES_VERSIONS } from '../support/cluster.js';
import { useOptimiser } from '../support/optimiser.js';
import { tempDir } from '../support/temp.js';
import { MIB, noise } from '../support/trees.js';
import { realPages } from './real-pages.js';

useOptimiser();

const PAGE = 8192;
const out = Buffer.alloc(TRANSFORMED_BYTES_MAX);
let relations: Record<string, Buffer>;

beforeAll(async () => {
  relations = await realPages();
});

function transform(frame: Buffer, prefixBytes: number) {
  const result = pageTransform().transformPages(frame, prefixBytes, out);
  return result && out.subarray(0, result.sections.at(-2));
}

/** Encodes a frame as a worker would, checks that it comes back, and says how it was stored. */
function roundTrip(frame: Buffer, warn = (warning: string): void => expect.unreachable(warning)) {
  const payload = Buffer.alloc(FrameCodec.maxEncodedBytes(frame.length));
  const { codec, bytes } = new FrameCodec({ transform: { warn } }).encode(frame, payload);
  const decoded = Buffer.alloc(frame.length, 0xa5);
  new FrameCodec().decode(codec, payload.subarray(0, bytes), decoded);
  expect(decoded.equals(frame)).toBe(true);
  return {
    codec,
    bytes,
    payload: payload.subarray(0, bytes),
    plainBytes: new FrameCodec().encode(frame, Buffer.alloc(payload.length)).bytes,
  };
}

test.each(POSTGRES_VERSIONS)(
  'pages of every kind from PostgreSQL %i come back, also by the specification',
  async (version) => {
    const transformable = new Set();
    for (const [name, file] of Object.entries(await realPages(version))) {
      for (let at = 0; at < file.length; at += MIB) {
        const frame = file.subarray(at, at + MIB);
        const { bytes, plainBytes } = roundTrip(frame);
        expect(bytes, name).toBeLessThanOrEqual(plainBytes * 1.02);
        for (const prefixBytes of [0, 8, 40, 128]) {
          const transformed = transform(frame, prefixBytes);
          if (!transformed) continue;
          transformable.add(name);
          expect(pageTransform().untransformsTo(transformed, frame), name).toBe(true);
          expect(untransformAsSpecified(transformed, frame.length).equals(frame), name).toBe(true);
        }
      }
    }
    const expected = [
      'heap',
      'hot',
      'wide',
      'toast',
      'btree_random',
      'btree_serial',
      'btree_posting',
      'gin',
      'gist',
      'spgist',
      'brin',
      'hash',
    ];
    expect([...transformable]).toEqual(expect.arrayContaining(expected));
  },
);

test.each(['heap', 'wide', 'btree_serial'])('%s is stored smaller than by zstd alone', (name) => {
  const { codec, bytes, plainBytes } = roundTrip(relations[name].subarray(0, MIB));
  expect(codec).toBe(Codec.pages);
  expect(bytes).toBeLessThan(plainBytes * 0.95);
});

test('torn, mixed, scribbled-on and cut-off pages come back exactly', () => {
  const files = Object.values(relations).filter((file) => file.length > 0);
  const pageOf = (file: number, number: number) => {
    const source = files[file % files.length];
    return source.subarray((number % (source.length / PAGE)) * PAGE).subarray(0, PAGE);
  };
  // Headers and line pointers steer the transform, so most of the harm goes there.
  const place = fc.oneof(fc.integer({ min: 12, max: 19 }), fc.nat(300), fc.nat(PAGE - 1));
  const scribbles = fc.array(fc.tuple(place, fc.nat(255)), { maxLength: 3 });
  const page = fc.record({
    number: fc.nat(),
    tornWith: fc.option(fc.tuple(fc.nat(), fc.nat(16)), { freq: 2 }),
    scribbles,
  });
  let transformedCount = 0;
  fc.assert(
    fc.property(fc.nat(), fc.array(page, { minLength: 1 }), fc.nat(16), fc.nat(PAGE), (file, pages, words, extra) => {
      const parts = pages.map(({ number, tornWith, scribbles }) => {
        const copy = Buffer.from(pageOf(file, number));
        if (tornWith) pageOf(tornWith[0], number).copy(copy, tornWith[1] * 512, tornWith[1] * 512);
        for (const [at, value] of scribbles) copy[at] = value;
        return copy;
      });
      const frame = Buffer.concat([...parts, Buffer.alloc(extra % 2 ? PAGE : 0), noise(extra)]);
      const transformed = transform(frame, words * 8);
      if (!transformed) return true;
      transformedCount++;
      const decoded = Buffer.alloc(frame.length, 0xa5);
      return pageTransform().untransformPages(transformed, decoded) && decoded.equals(frame);
    }),
    { seed: 1, numRuns: 3000 },
  );
  expect(transformedCount).toBeGreaterThan(1000);
});

test('noise, pages of another size and short files are stored without the transform', () => {
  const otherSize = Buffer.from(relations.heap.subarray(0, MIB));
  for (let at = 0; at < MIB; at += PAGE) otherSize.writeUInt16LE(16384 | 4, at + 18);
  expect(roundTrip(noise(MIB)).codec).toBe(Codec.raw);
  expect(roundTrip(otherSize).codec).toBe(Codec.zstd);
  expect(roundTrip(relations.heap.subarray(0, PAGE + 100)).codec).toBe(Codec.zstd);
});

test('a transform that goes wrong is caught, stored plain and warned of', () => {
  const real = pageTransform().transformPages;
  const faulty = vi.spyOn(pageTransform(), 'transformPages').mockImplementation((frame, prefixBytes, target) => {
    const result = real(frame, prefixBytes, target);
    target[100] ^= 1;
    return result;
  });
  const warn = vi.fn();
  const { codec } = roundTrip(relations.heap.subarray(0, MIB), warn);
  faulty.mockRestore();
  expect(codec).toBe(Codec.zstd);
  expect(warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining('stored without it'));
});

test('a payload that is cut short, or is for another length, is refused', () => {
  const { codec, payload } = roundTrip(relations.heap.subarray(0, MIB));
  const decode = (bytes: Buffer, plainBytes: number) => () =>
    new FrameCodec().decode(codec, bytes, Buffer.alloc(plainBytes));
  for (const cut of [0, 2, 4, 1000, payload.length - 1]) expect(decode(payload.subarray(0, cut), MIB)).toThrow();
  expect(decode(payload, MIB - 1)).toThrow('not valid');
});

test('the portable code, which arm64 runs, transforms exactly as the vector code does', async () => {
  const file = join(await tempDir(), 'frames');
  const names = ['heap', 'wide', 'btree_random', 'gist'];
  writeFileSync(file, Buffer.concat(names.map((name) => Buffer.concat([relations[name]], MIB))));
  const script = `
    const native = require('./build/Release/direct_backup.node');
    const [frames, out] = [require('fs').readFileSync(process.argv[1]), Buffer.alloc(2 << 20)];
    const hash = require('crypto').createHash('sha1');
    for (let at = 0; at < frames.length; at += 1 << 20) {
      const frame = frames.subarray(at, at + (1 << 20));
      const transformed = out.subarray(0, native.transformPages(frame, 24, out).sections.at(-2));
      require('assert')(native.untransformsTo(transformed, frame));
      hash.update(transformed);
    }
    console.log(hash.digest('hex'));`;
  const digests = ['portable', 'avx2', 'best'].map((cpu) =>
    String(execFileSync(process.execPath, ['-e', script, file], { env: { DIRECT_BACKUP_CPU: cpu } })),
  );
  expect(new Set(digests).size).toBe(1);
});
