import { randomBytes } from 'node:crypto';
import fc from 'fast-check';
import { beforeEach, describe, expect, test } from 'vitest';
import { allocateAligned } from '../../src/io/aligned-buffer.js';
import type { Storage } from '../../src/storage/storage.js';
import { ANY_SIZE, MIB, namesIn } from './helpers.js';

/** The contract in src/storage/storage.ts, as tests that every storage passes. */
export function describeStorage(title: string, create: () => Promise<Storage>) {
  describe(title, () => {
    let storage: Storage;
    beforeEach(async () => {
      storage = await create();
      await storage.prepare();
    });

    test('gives back what was stored, at any size', async () => {
      for (const bytes of [0, 1, 4095, 4096, 4097, 256 * 1024, MIB + 1]) {
        const data = randomBytes(bytes);
        await storage.put(`a/b/${bytes}.x`, data);
        expect((await storage.get(`a/b/${bytes}.x`, { maxBytes: bytes })).equals(data)).toBe(true);
      }
    });

    test('stores a view of shared memory that is reused straight afterwards', async () => {
      const data = randomBytes(8 * MIB - 13);
      const shared = allocateAligned(8 * MIB, { shared: true });
      data.copy(shared);
      await storage.put('pack', new Uint8Array(shared.buffer, shared.byteOffset, data.length));
      shared.fill(0);
      expect((await storage.get('pack', ANY_SIZE)).equals(data)).toBe(true);
    });

    test('reads any range to any address and touches nothing around it', async () => {
      const data = randomBytes(9 * MIB + 77);
      await storage.put('pack', data);
      const anywhere = fc.nat(data.length - 1);
      const ranges = fc.asyncProperty(anywhere, anywhere, fc.nat(9), async (a, b, pad) => {
        const [offset, end] = [Math.min(a, b), Math.max(a, b) + 1];
        const memory = Buffer.from(new SharedArrayBuffer(pad + end - offset + 1)).fill(7);
        await storage.readInto('pack', offset, new Uint8Array(memory.buffer, pad, end - offset));
        return memory.equals(Buffer.concat([Buffer.alloc(pad, 7), data.subarray(offset, end), Buffer.of(7)]));
      });
      const last = data.length - 1;
      await fc.assert(ranges, {
        seed: 1,
        numRuns: 10,
        examples: [
          [0, last, 0],
          [last, last, 1],
          [4095, 4096, 3],
        ],
      });
    });

    test('keeps simultaneous reads apart', async () => {
      const objects = [0, 1, 2, 3, 4, 5].map((index) => ({ name: `pack-${index}`, data: randomBytes(MIB + index) }));
      for (const { name, data } of objects) await storage.put(name, data);
      const reads = objects.map(async ({ name, data }) => {
        const target = Buffer.alloc(data.length);
        const [whole] = await Promise.all([storage.get(name, ANY_SIZE), storage.readInto(name, 0, target)]);
        return whole.equals(data) && target.equals(data);
      });
      expect(await Promise.all(reads)).toEqual(objects.map(() => true));
    });

    test('calls an object damaged when it ends too soon or is too large', async () => {
      await storage.put('ten', randomBytes(10));
      await storage.put('empty', Buffer.alloc(0));
      for (const [name, offset, bytes] of [
        ['ten', 0, 11],
        ['ten', 9, 2],
        ['ten', 10, 1],
        ['ten', 9999, 1],
        ['empty', 0, 1],
      ] as const) {
        await expect(storage.readInto(name, offset, Buffer.alloc(bytes))).rejects.toMatchObject({
          code: 'OBJECT_DAMAGED',
        });
      }
      await expect(storage.get('ten', { maxBytes: 9 })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
    });

    test('reports a missing object', async () => {
      await expect(storage.get('no/such', ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
      await expect(storage.readInto('none', 0, Buffer.alloc(1))).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
    });

    test('accepts the same bytes again, and keeps them from an exclusive put of others', async () => {
      for (const exclusive of [true, true, false]) await storage.put('marker', Buffer.from('first'), { exclusive });
      for (const other of ['other', 'firs', 'first!', '']) {
        const put = storage.put('marker', Buffer.from(other), { exclusive: true });
        await expect(put).rejects.toMatchObject({ code: 'OBJECT_EXISTS' });
      }
      expect(String(await storage.get('marker', ANY_SIZE))).toBe('first');
      expect(await namesIn(storage)).toEqual(['marker']);
    });

    test('lets exactly one of several racing exclusive puts win', async () => {
      const writers = ['a', 'b', 'c', 'd'];
      const put = (writer: string) => storage.put('d/marker', Buffer.from(writer), { exclusive: true });
      const outcomes = await Promise.all(
        writers.map((writer) =>
          put(writer).then(
            () => 'won',
            (error) => error.code,
          ),
        ),
      );
      const winner = String(await storage.get('d/marker', ANY_SIZE));
      expect(outcomes).toEqual(writers.map((writer) => (writer === winner ? 'won' : 'OBJECT_EXISTS')));
    });

    test('lists every depth below a prefix, with sizes and times', async () => {
      await Promise.all(['top', 'a/1', 'a/b/c/2', 'ab/3'].map((name) => storage.put(name, Buffer.from(name))));
      await storage.prepare();
      expect(await namesIn(storage)).toEqual(['a/1', 'a/b/c/2', 'ab/3', 'top']);
      expect(await namesIn(storage, 'a/')).toEqual(['a/1', 'a/b/c/2']);
      expect(await namesIn(storage, 'none/')).toEqual([]);
      for await (const { name, bytes, modifiedAt } of storage.list('')) {
        expect(bytes).toBe(name.length);
        expect(Math.abs(modifiedAt.getTime() - Date.now())).toBeLessThan(600_000);
      }
    });

    test('if it names folders, it lists any run of them in order', async () => {
      for (const name of ['p/d/1', 'p/b/2', 'p/b/1', 'p/c/x/1', 'p/a/1', 'p/top', 'q/c/1'])
        await storage.put(name, Buffer.of(1));
      expect(await namesIn(storage, 'p/')).toHaveLength(6);
      const folders = await storage.folders?.('p/');
      const listed = async (first: string, last: string) => {
        const found: string[] = [];
        for await (const { name } of storage.list('p/', { folders: [first, last] })) found.push(name);
        return found;
      };
      if (!folders) return;
      expect(folders).toEqual(expect.arrayContaining(['a', 'b', 'c', 'd']));
      expect((await listed('b', 'c')).map((name) => name[2])).toEqual(['b', 'b', 'c']);
      expect(await listed('d', 'd')).toEqual(['p/d/1']);
      expect(await listed('e', 'z')).toEqual(expect.not.arrayContaining(['p/d/1']));
    });

    test('deletes what is named and passes over what is absent', async () => {
      for (const name of ['a/1', 'a/2', 'b']) await storage.put(name, Buffer.of(1));
      await storage.delete([]);
      await storage.delete(['a/1', 'b', 'never/there']);
      expect(await namesIn(storage)).toEqual(['a/2']);
      await storage.put('b', Buffer.of(2), { exclusive: true });
      expect(await storage.get('b', ANY_SIZE)).toEqual(Buffer.of(2));
    });

    test('refuses names that are not plain relative paths', async () => {
      for (const name of ['', '/a', 'a/', 'a//b', '../a', 'a/./b', 'a b', 'a\n', '.direct-backup-probe']) {
        await expect(storage.put(name, Buffer.of(1))).rejects.toMatchObject({ code: 'USAGE' });
        await expect(storage.get(name, ANY_SIZE)).rejects.toMatchObject({ code: 'USAGE' });
        await expect(storage.delete([name])).rejects.toMatchObject({ code: 'USAGE' });
      }
      for (const prefix of ['a', '../'])
        await expect(namesIn(storage, prefix)).rejects.toMatchObject({ code: 'USAGE' });
    });

    test('does nothing once aborted, and ends a listing midway', async () => {
      for (const name of ['a', 'b']) await storage.put(name, Buffer.of(1));
      const controller = new AbortController();
      const { signal } = controller;
      const listing = storage.list('', { signal })[Symbol.asyncIterator]();
      await listing.next();
      controller.abort();
      for (const call of [
        () => listing.next(),
        () => storage.prepare({ signal }),
        () => storage.put('c', Buffer.of(1), { signal }),
        () => storage.get('a', { ...ANY_SIZE, signal }),
        () => storage.readInto('a', 0, Buffer.alloc(1), { signal }),
        () => storage.delete(['a'], { signal }),
      ]) {
        await expect(call()).rejects.toMatchObject({ code: 'ABORTED' });
      }
      expect(await namesIn(storage)).toEqual(['a', 'b']);
    });
  });
}
