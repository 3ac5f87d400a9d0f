import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ALIGNMENT_BYTES } from '../../src/io/aligned-buffer.js';
import { planReads } from '../../src/io/read-plan.js';
import { KIB, MIB } from './files.js';

const machine = { stripe: null, vcpus: 8, memoryBytes: 4096 * MIB };

test.each([
  [512, 4, 4],
  [512, 3, 4.5],
  [512, 8, 8],
  [64, 24, 24],
  [4096, 4, 16],
  [65536, 8, 256],
])('chunks of %i KiB on %i drives are read %d MiB at a time', (chunkKiB, dataDrives, readMiB) => {
  const stripe = { chunkSize: chunkKiB * KIB, dataDrives };
  expect(planReads({ ...machine, stripe })).toEqual({
    readSize: readMiB * MIB,
    readers: expect.any(Number),
    readsInFlight: 2,
    stripe,
  });
});

test('there is a reader per vCPU, half as many through the cache, and fewer in little memory', () => {
  expect(planReads(machine)).toMatchObject({ readSize: 2 * MIB, readers: 8 });
  expect(planReads({ ...machine, mode: 'buffered' }).readers).toBe(4);
  expect(planReads({ ...machine, mode: 'buffered', vcpus: 1 }).readers).toBe(1);
  expect(planReads({ ...machine, memoryBytes: 3 * 42 * MIB }).readers).toBe(3);
  expect(planReads({ ...machine, memoryBytes: 1 }).readers).toBe(1);
});

test('overrides win, and a read size is rounded up to whole pages', () => {
  const plan = planReads({ ...machine, memoryBytes: 1, readers: 20, readSize: MIB - 100 });
  expect(plan).toMatchObject({ readers: 20, readSize: MIB });
});

test.each([
  { readSize: 0 },
  { readSize: 4 },
  { readSize: 256 * MIB + 1 },
  { readSize: Number.NaN },
  { readers: 0 },
  { readers: 1.5 },
  { readers: 100_000 },
  { vcpus: 0 },
  { memoryBytes: Number.NaN },
  { stripe: { chunkSize: 0, dataDrives: 4 } },
])('refuses %o', (override) => {
  expect(() => planReads({ ...machine, ...override })).toThrow(expect.objectContaining({ code: 'USAGE' }));
});

test('every plan reads whole stripes and pages, and keeps to its budget', () => {
  const input = fc.record({
    stripe: fc.record({
      chunkSize: fc.integer({ min: 1, max: 256 }).map((n) => n * 4 * KIB),
      dataDrives: fc.integer({ min: 2, max: 15 }),
    }),
    vcpus: fc.integer({ min: 1, max: 512 }),
    memoryBytes: fc.nat(65536).map((n) => n * MIB),
  });
  const property = fc.property(input, ({ stripe, vcpus, memoryBytes }) => {
    const { readSize, readers } = planReads({ stripe, vcpus, memoryBytes });
    for (const unit of [8 * KIB, ALIGNMENT_BYTES, stripe.chunkSize * stripe.dataDrives])
      expect(readSize % unit).toBe(0);
    expect(readSize).toBeGreaterThanOrEqual(Math.max(4, stripe.dataDrives) * MIB);
    expect(readers).toBeGreaterThanOrEqual(1);
    expect(readers).toBeLessThanOrEqual(vcpus);
    if (readers > 1) expect(readers * (3 * readSize + 36 * MIB)).toBeLessThanOrEqual(memoryBytes);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});
