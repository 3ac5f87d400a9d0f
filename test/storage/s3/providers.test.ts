import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { describeStorage } from '../conformance.js';
import { ANY_SIZE, MIB, open } from '../helpers.js';
import { aws, awsWithoutListing, gcs, imitate, r2 } from './providers.js';
import { roundTrip } from './round-trip.js';

const PROVIDERS = [
  ['AWS', () => imitate(aws, { locked: true })],
  ['R2', () => imitate(r2)],
  ['GCS', () => imitate(gcs)],
] as const;
const gcsWithoutOverwrites = () => imitate(() => gcs({ mayOverwrite: false }));

for (const [name, start] of PROVIDERS) {
  describeStorage(`an imitation of ${name}`, async () => open({ url: (await start()).url }));

  test(`a cluster comes back from an imitation of ${name}`, async () => {
    const { bytesFreed, bytesRetained } = await roundTrip((await start()).url);
    expect([bytesFreed > 0, bytesRetained > 0]).toEqual([name !== 'AWS', name === 'AWS']);
  });
}

test.each([...PROVIDERS, ['GCS without the right to overwrite', gcsWithoutOverwrites] as const])(
  'in an imitation of %s, jobs that follow each other closely get no warning and replace nothing',
  async (_, start) => {
    const { url } = await start();
    const warnings = [];
    for (const name of ['a', 'b', 'c']) {
      await (await open({ url }, warnings)).put(name, Buffer.from(name), { exclusive: true });
    }
    expect(warnings).toEqual([]);
    const storage = await open({ url });
    await storage.put('a', Buffer.from('a'), { exclusive: true });
    await expect(storage.put('a', Buffer.from('z'), { exclusive: true })).rejects.toMatchObject({
      code: 'OBJECT_EXISTS',
    });
    expect(String(await storage.get('a', ANY_SIZE))).toBe('a');
  },
);

test.each([PROVIDERS[0], ['GCS', gcsWithoutOverwrites] as const])(
  'where an imitation of %s forbids overwriting, a pack whose reply was lost counts as stored',
  async (_, start) => {
    const proxy = await start();
    const storage = await open({ url: proxy.url, retryDelayMs: 5 });
    const data = randomBytes(MIB);
    await storage.put('first', data);
    proxy.next('lose-reply');
    await storage.put('pack', data);
    await expect(storage.put('pack', randomBytes(MIB))).rejects.toMatchObject({ code: 'STORAGE_DENIED' });
    expect((await storage.get('pack', ANY_SIZE)).equals(data)).toBe(true);
  },
);

test('a 403 for a missing object is never taken for its absence', async () => {
  const storage = await open({ url: (await imitate(awsWithoutListing)).url });
  await expect(storage.get('none', ANY_SIZE)).rejects.toMatchObject({
    code: 'STORAGE_DENIED',
    hint: expect.stringContaining('s3:ListBucket'),
  });
});
