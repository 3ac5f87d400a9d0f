import { expect, test } from 'vitest';
import { copyBytes, freeBytes } from '../../src/io/raw-bytes.js';

test('bytes are copied to any offset of shared memory, and over themselves', () => {
  const target = Buffer.from(new SharedArrayBuffer(8)).fill('.');
  expect(copyBytes(Buffer.from('abcd'), target, 1)).toBe(4);
  copyBytes(target.subarray(1, 5), target, 3);
  copyBytes(Buffer.alloc(0), target, 8);
  expect(target.toString()).toBe('.ababcd.');
});

test.each([5, 9, -1])('bytes that do not fit at %i are refused', (at) => {
  expect(() => copyBytes(Buffer.alloc(4), Buffer.alloc(8), at)).toThrow(RangeError);
});

test('only a buffer that has its memory to itself is freed', () => {
  const buffers = [Buffer.alloc(8), Buffer.alloc(9).subarray(1), Buffer.from(new SharedArrayBuffer(8))];
  for (const buffer of [...buffers, ...buffers]) freeBytes(buffer);
  expect(buffers.map(({ length }) => length)).toEqual([0, 8, 8]);
});
