import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { openDirect } from '../../src/index.js';
import { shortenWrites, writeBytesMax } from '../../src/io/short-writes.js';
import { tempDir } from '../support/temp.js';
import { KIB, noise } from '../support/trees.js';

test.each([1, 256 * KIB, 256 * KIB + 1, 1000 * KIB + 7])('%i bytes arrive whole in short writes', async (bytes) => {
  const [dir, job, content] = [await tempDir(), {}, noise(bytes)];
  shortenWrites(job, [statSync(dir).dev], 256 * KIB);
  onTestFinished(() => shortenWrites(job, [], 0));
  const file = await openDirect(join(dir, 'file'), { access: 'create' });
  await file.write(content, 8 * KIB);
  await file.close();
  expect(readFileSync(join(dir, 'file')).equals(Buffer.concat([Buffer.alloc(8 * KIB), content]))).toBe(true);
});

test('writes are short only on the file systems that some job still asks it for', async () => {
  const [dir, first, second] = [await tempDir(), {}, {}];
  const { dev } = statSync(dir);
  const file = await openDirect(join(dir, 'file'), { access: 'create' });
  shortenWrites(first, [dev + 1], 256 * KIB);
  expect(writeBytesMax(file.fd)).toBe(Number.POSITIVE_INFINITY);
  shortenWrites(second, [dev], 256 * KIB);
  shortenWrites(first, [], Number.POSITIVE_INFINITY);
  expect(writeBytesMax(file.fd)).toBe(256 * KIB);
  shortenWrites(second, [], Number.POSITIVE_INFINITY);
  expect(writeBytesMax(file.fd)).toBe(Number.POSITIVE_INFINITY);
  await file.close();
});
