import { expect, test } from 'vitest';
import { ArchiveListing } from '../../src/archive/listing.js';
import { compareWal, copyMissing, lastSharedSegment } from '../../src/archive/sync.js';
import { BackupError } from '../../src/common/errors.js';
import { walGroupOf } from '../../src/repository/format/layout.js';
import { MemoryStorage } from '../support/memory-storage.js';

test('only two hashes say anything about whose WAL it is', () => {
  expect(compareWal('a', 'a')).toBe('same');
  expect(compareWal('a', 'b')).toBe('different');
  expect(compareWal('a', undefined)).toBe('unknown');
  expect(compareWal(undefined, undefined)).toBe('unknown');
});

test('archives are compared by the last segment that both have, and by no other kind of file', async () => {
  const [first, second, third] = [1, 2, 3].map((number) => `00000001000000000000000${number}`);
  const names = [first, second, `${second}.partial`, third, '00000002.history'];
  const storage = new MemoryStorage();
  for (const name of names) await storage.put(`wal/${walGroupOf(name)}/${name}`, Buffer.of(1));
  const listing = await ArchiveListing.open({ storage, signal: new AbortController().signal }, 'wal/');
  expect(lastSharedSegment(listing, (name) => name !== third)).toBe(second);
});

test('an origin is asked again after a fault of one file, but not after an outage', async () => {
  const asked = [];
  const failing = (code) => ({
    async send(name) {
      asked.push(`${code} ${name}`);
      throw new BackupError(code, name, { hint: '' });
    },
  });
  const sound = { names: new Set(['a']), send: async () => 'stored' };
  const failures = [];
  const origins = [failing('OBJECT_DAMAGED'), failing('STORAGE_UNAVAILABLE'), sound];

  const outcomes = await copyMissing(['a', 'b'], origins, null, { onFailure: (error) => failures.push(error) });

  expect(outcomes).toEqual(['stored']);
  expect(asked).toEqual(['OBJECT_DAMAGED a', 'STORAGE_UNAVAILABLE a', 'OBJECT_DAMAGED b']);
  expect(failures).toMatchObject([{ code: 'OBJECT_DAMAGED', message: 'b' }]);
});
