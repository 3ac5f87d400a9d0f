import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { cappedStorage } from '../../src/storage/rate-limit.js';
import { capsOf } from '../../src/throttle/caps.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { s3Bucket } from '../support/s3.js';
import { tempDir } from '../support/temp.js';
import { KIB, MIB, noise } from '../support/trees.js';
import { describeStorage } from './conformance.js';
import { ANY_SIZE, open } from './helpers.js';

const STORES = {
  directory: async (caps) => open({ url: join(await tempDir(), 'repository'), caps }),
  S3: async (caps) => open({ url: (await s3Bucket()).url, caps, stallTimeoutMs: 5000 }),
  "the caller's own": async (caps) => cappedStorage(new MemoryStorage(), caps),
};

async function prepared(name, options) {
  const storage = await STORES[name](capsOf(options));
  await storage.prepare();
  return storage;
}

async function millisecondsFor(call) {
  const startedAtMs = performance.now();
  await call();
  return performance.now() - startedAtMs;
}

for (const name of ['directory', 'S3'])
  describeStorage(`${name}, capped`, () => STORES[name](capsOf({ maxReadRate: 1e8, maxUploadRate: 1e8 })));

test.each(Object.keys(STORES))('one object goes to and comes from %s no faster than the caps', async (name) => {
  const storage = await prepared(name, { maxUploadRate: 2.5 * MIB, maxReadRate: 2.5 * MIB });
  const data = noise(MIB + 1);
  expect(await millisecondsFor(() => storage.put('a', data))).toBeGreaterThan(300);
  expect(
    await millisecondsFor(async () => (await storage.get('a', ANY_SIZE)).equals(data) || expect.fail()),
  ).toBeGreaterThan(250);
  const target = Buffer.alloc(MIB - 6);
  expect(await millisecondsFor(() => storage.readInto('a', 7, target))).toBeGreaterThan(250);
  expect(target.equals(data.subarray(7))).toBe(true);
});

test.each(Object.keys(STORES))(
  'small writes to %s pass packs that take an hour, and an abort ends those',
  async (name) => {
    const storage = await prepared(name, { maxUploadRate: 50_000 });
    const [first, last] = [new AbortController(), new AbortController()];
    const pack = Buffer.alloc(16 * MIB);
    const packs = [1, 2, 3].map((i) =>
      storage.put(`pack-${i}`, pack, { signal: first.signal }).catch(({ code }) => code),
    );
    const queued = storage.put('queued', pack, { signal: last.signal }).catch(({ code }) => code);

    await storage.put('beat', Buffer.from('alive'), { isShortLived: true });
    await storage.put('index', noise(5 * KIB));
    last.abort();
    expect(await queued).toBe('ABORTED');
    first.abort();
    expect(await Promise.all(packs)).toEqual(['ABORTED', 'ABORTED', 'ABORTED']);
    await expect(storage.get('pack-1', ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
  },
);

test('a read that fails in one part settles only when no other part can still write to its buffer', async () => {
  const inner = new MemoryStorage();
  let hasEnded = false;
  vi.spyOn(inner, 'readInto').mockImplementation(async (_name, offset) => {
    if (offset > 0) throw new Error('lost');
    await new Promise((resolve) => setTimeout(resolve, 200));
    hasEnded = true;
  });
  const storage = cappedStorage(inner, capsOf({ maxReadRate: 2 * MIB }));
  await expect(storage.readInto('a', 0, Buffer.alloc(MIB))).rejects.toThrow('lost');
  expect(hasEnded).toBe(true);
});

test('without caps nothing stands between a job and its storage', () => {
  const storage = new MemoryStorage();
  expect(cappedStorage(storage, capsOf({}))).toBe(storage);
});
