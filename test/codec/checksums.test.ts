import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { hash128, hashPages } from '../../src/codec/hash.js';
import { crc32c, crc32cCombine } from '../../src/common/crc32c.js';
import { findUnsoundPages } from '../../src/operations/push/worker/page-check.js';
import { startCluster } from '../support/cluster.js';
import { noise } from '../support/trees.js';

test('the hash and the CRC give the published values', () => {
  expect(hash128(Buffer.alloc(0)).toString('hex')).toBe('99aa06d3014798d86001c324468d497f');
  expect(crc32c(Buffer.from('123456789'))).toBe(0xe3069283);
});

test('a CRC can be continued, or joined from the CRCs of its pieces', () => {
  const data = noise(200_000);
  fc.assert(
    fc.property(fc.nat(data.length), (cut) => {
      const [first, second] = [data.subarray(0, cut), data.subarray(cut)];
      expect(crc32c(second, crc32c(first))).toBe(crc32c(data));
      expect(crc32cCombine(crc32c(first), crc32c(second), second.length)).toBe(crc32c(data));
    }),
    { seed: 1 },
  );
});

test('pages are hashed one by one, a short last page as it is', () => {
  const data = noise(8192 + 3);
  const digests = Buffer.alloc(32);
  hashPages(data, 8192, digests);
  expect(digests).toEqual(Buffer.concat([hash128(data.subarray(0, 8192)), hash128(data.subarray(8192))]));
  expect(() => hashPages(data, 8192, Buffer.alloc(16))).toThrow(RangeError);
});

test('a zero page is sound, but one that only claims to be new is not', () => {
  const pages = Buffer.alloc(2 * 8192);
  pages[8192 + 5000] = 1;
  expect(findUnsoundPages(pages, 8192, 0)).toEqual([1]);
});

test("every vector width accepts PostgreSQL's own pages, at their own block numbers only, and hashes alike", async () => {
  const cluster = await startCluster();
  const [{ path }] = await cluster.sql("select pg_relation_filepath('pg_proc') as path");
  await cluster.stop();
  const file = join(cluster.dir, path);
  const script = `
    const native = require('./build/Release/direct_backup.node');
    const data = require('fs').readFileSync(process.argv[1]);
    const digest = Buffer.alloc(16);
    native.hash128(data, 7n, digest);
    const unsound = [0, 131072].map((firstBlock) => native.findUnsoundPages(data, 8192, firstBlock).length);
    console.log(JSON.stringify([unsound, digest.toString('hex'), native.crc32c(data, 0)]));`;
  const data = readFileSync(file);
  for (const cpu of ['portable', 'avx2', 'best']) {
    const output = execFileSync(process.execPath, ['-e', script, file], { env: { DIRECT_BACKUP_CPU: cpu } });
    expect(JSON.parse(String(output))).toEqual([
      [0, data.length / 8192],
      hash128(data, 7n).toString('hex'),
      crc32c(data),
    ]);
  }
});
