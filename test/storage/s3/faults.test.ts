import { randomBytes } from 'node:crypto';
import { getEventListeners } from 'node:events';
import { getDefaultAutoSelectFamilyAttemptTimeout, Socket } from 'node:net';
import pLimit from 'p-limit';
import { expect, onTestFinished, test, vi } from 'vitest';
import { BackupError } from '../../../src/common/errors.js';
import type { Fault } from '../../support/fault-proxy.js';
import { ANY_SIZE, MIB, namesIn, proxied } from '../helpers.js';

const SLOW_DOWN = { status: 503, code: 'SlowDown' };

test.each<[string, Fault]>([
  ['a reset', 'reset'],
  ['a stall', 'stall'],
  ['a lost reply', 'lose-reply'],
  ['SlowDown', SLOW_DOWN],
  ['a bare 429', { status: 429 }],
  ["a gateway's error page", { status: 502, body: '<html><body>Bad Gateway<hr></body></html>' }],
  ['an expired token', { status: 400, code: 'ExpiredToken' }],
  ['a conflict', { status: 409, code: 'ConditionalRequestConflict' }],
])('every call outlasts %s, with one warning', async (_, fault) => {
  const { proxy, storage, warnings } = await proxied({ stallTimeoutMs: 500, reached: true });
  const data = randomBytes(8 * MIB);
  const target = Buffer.alloc(MIB);
  const despiteFault = <Result>(call: () => Promise<Result>) => {
    proxy.next(fault);
    return call();
  };
  await despiteFault(() => storage.put('pack', data));
  await despiteFault(() => storage.readInto('pack', 3, target));
  expect(target.equals(data.subarray(3, 3 + MIB))).toBe(true);
  expect(await despiteFault(() => namesIn(storage))).toEqual(['pack']);
  await despiteFault(() => storage.delete(['pack']));
  expect(await namesIn(storage)).toEqual([]);
  expect(warnings).toEqual([expect.stringMatching(/^cannot write pack to s3:.*; trying again for up to 300 s$/)]);
});

test.each<Fault>(['truncate', 'stall-reply'])('a reply that breaks midway (%s) is fetched again', async (fault) => {
  const { proxy, storage } = await proxied({ stallTimeoutMs: 500, reached: true });
  const data = randomBytes(MIB);
  const target = Buffer.alloc(MIB - 1);
  await storage.put('pack', data);
  proxy.next(fault, undefined, fault, undefined, fault);
  expect((await storage.get('pack', ANY_SIZE)).equals(data)).toBe(true);
  await storage.readInto('pack', 1, target);
  expect(target.equals(data.subarray(1))).toBe(true);
  expect(await namesIn(storage)).toEqual(['pack']);
});

test('a transfer that is slow but moving outlasts the stall timeout', async () => {
  const { proxy, storage, warnings } = await proxied({ stallTimeoutMs: 1200, retryBudgetMs: 0, reached: true });
  const data = randomBytes(3 * MIB);
  proxy.rule = () => ({ bytesPerSecond: MIB });
  await storage.put('pack', data);
  expect((await storage.get('pack', ANY_SIZE)).equals(data)).toBe(true);
  expect(warnings).toEqual([]);
});

test('a kept connection that the store has dropped is replaced without a warning', async () => {
  const { proxy, storage, warnings } = await proxied({ retryBudgetMs: 0 });
  await storage.prepare();
  proxy.next('reset');
  await storage.put('a', Buffer.of(1));
  expect({ connections: proxy.connections, warnings }).toEqual({ connections: 2, warnings: [] });
});

test('an exclusive put whose reply was lost recognises its own object', async () => {
  const { proxy, storage } = await proxied();
  await storage.put('first', Buffer.of(1), { exclusive: true });
  proxy.requests.length = 0;
  proxy.next('lose-reply');
  await storage.put('manifest', Buffer.of(1), { exclusive: true });
  expect(proxy.requests.map(({ method }) => method)).toEqual(['PUT', 'PUT', 'GET']);
});

test('uploads share a connection, carry a CRC and are not hashed for the signature', async () => {
  const { proxy, storage } = await proxied();
  const { signal } = new AbortController();
  for (const name of ['a', 'b']) await storage.put(name, randomBytes(3 * MIB), { signal });
  await storage.readInto('a', 0, Buffer.alloc(MIB), { signal });
  const [, upload, download] = proxy.requests.map(({ headers }) => headers);
  expect(upload).toMatchObject({
    'x-amz-content-sha256': 'UNSIGNED-PAYLOAD',
    'x-amz-checksum-crc32c': expect.any(String),
  });
  for (const header of ['expect', 'content-md5']) expect(upload).not.toHaveProperty(header);
  expect(download).not.toHaveProperty('x-amz-checksum-mode');
  expect(proxy.connections).toBe(1);
  await expect.poll(() => getEventListeners(signal, 'abort')).toEqual([]);
});

test.each<[string, Fault | undefined]>([
  ['checks', undefined],
  ['refuses', { status: 400, code: 'InvalidArgument' }],
  ['ignores', { ignoreHeader: 'x-amz-checksum-crc32c' }],
])('a store that %s the CRC header catches bytes damaged on the way', async (_, fault) => {
  const { proxy, storage, warnings } = await proxied();
  const data = randomBytes(8 * MIB);
  proxy.next(fault);
  await storage.put('first', data);
  proxy.next('corrupt');
  await storage.put('second', data);
  expect(proxy.requests.at(-1)?.headers).toHaveProperty(fault ? 'content-md5' : 'x-amz-checksum-crc32c');
  expect((await storage.get('second', ANY_SIZE)).equals(data)).toBe(true);
  expect(warnings).toEqual([expect.stringMatching(/BadDigest|ChecksumMismatch/)]);
});

test('a store that ignores Range, or sends too few bytes, is never believed', async () => {
  const { proxy, storage } = await proxied({ retryBudgetMs: 0 });
  await storage.put('pack', randomBytes(100));
  proxy.next({ ignoreHeader: 'range' }, { status: 206, body: 'ab', headers: { 'content-range': 'bytes 5-14/100' } });
  await expect(storage.readInto('pack', 5, Buffer.alloc(10))).rejects.toThrow('another range');
  await expect(storage.readInto('pack', 5, Buffer.alloc(10))).rejects.toThrow('wrong length');
});

test('an object of unannounced length is refused once it passes the limit', async () => {
  const { proxy, storage } = await proxied();
  proxy.next({ status: 200, body: 'x'.repeat(MIB), headers: { 'transfer-encoding': 'chunked' } });
  await expect(storage.get('manifest', { maxBytes: 1000 })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
});

test('a listing resumes at the page that failed, and a long delete goes in batches', async () => {
  const { proxy, storage } = await proxied();
  const names = Array.from({ length: 1003 }, (_, index) => `packs/${index}`).sort();
  await pLimit(16).map(names, (name) => storage.put(name, Buffer.of(1)));
  proxy.requests.length = 0;
  proxy.next(undefined, 'reset');
  expect(await namesIn(storage)).toEqual(names);
  await storage.delete(names);
  expect(proxy.requests.map(({ method }) => method)).toEqual(['GET', 'GET', 'GET', 'POST', 'POST']);
  expect(await namesIn(storage)).toEqual([]);
});

test('a key that a batch failed to delete is reported', async () => {
  const { proxy, storage } = await proxied();
  const failure = '<Error><Key>backups/a</Key><Code>AccessDenied</Code><Message>locked</Message></Error>';
  proxy.next({ status: 200, body: `<DeleteResult>${failure}</DeleteResult>` });
  await expect(storage.delete(['a'])).rejects.toMatchObject({
    code: 'STORAGE_DENIED',
    message: expect.stringContaining('cannot delete a from'),
  });
});

test('a wrong clock is corrected from the refusal', async () => {
  const { storage, warnings } = await proxied();
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() - 3_600_000 });
  onTestFinished(() => void vi.useRealTimers());
  await storage.put('a', Buffer.of(1));
  expect(warnings).toEqual([expect.stringContaining('RequestTimeTooSkewed')]);
});

test('the region that the store names is used from then on', async () => {
  const { proxy, storage } = await proxied();
  proxy.next({ status: 301, code: 'PermanentRedirect', headers: { 'x-amz-bucket-region': 'eu-west-3' } });
  await storage.prepare();
  await storage.prepare();
  expect(proxy.requests.map(({ headers }) => headers.authorization?.includes('/eu-west-3/'))).toEqual([
    false,
    true,
    true,
  ]);
});

test('an outage is given up after the budget, with the cause', async () => {
  const { proxy, storage } = await proxied({ retryBudgetMs: 300 });
  proxy.rule = () => SLOW_DOWN;
  await expect(storage.put('a', Buffer.of(1))).rejects.toMatchObject({
    code: 'STORAGE_UNAVAILABLE',
    message: expect.stringMatching(/SlowDown: injected\) \(tried \d+ times in \d+ s\)$/),
  });
});

test('a call ends at once when its job has given up on the outage', async () => {
  const { proxy, storage } = await proxied({ retryBudgetMs: 2000 });
  const job = new AbortController();
  const reason = new BackupError('STORAGE_UNAVAILABLE', 'another call gave up', { hint: 'none' });
  proxy.rule = () => {
    if (proxy.requests.length === 2) job.abort(reason);
    return SLOW_DOWN;
  };
  await expect(storage.put('a', Buffer.of(1), { signal: job.signal })).rejects.toBe(reason);
});

test.each<Fault>([SLOW_DOWN, 'stall', 'stall-reply'])('an abort ends a call held up by %j', async (fault) => {
  const hour = 3_600_000;
  const { proxy, storage } = await proxied({ retryDelayMs: hour, stallTimeoutMs: hour, retryBudgetMs: hour });
  await storage.put('pack', randomBytes(MIB));
  proxy.rule = () => fault;
  const read = storage.readInto('pack', 0, Buffer.alloc(MIB), { signal: AbortSignal.timeout(300) });
  await expect(read).rejects.toMatchObject({ code: 'ABORTED' });
});

test('only the keys that a batch failed to delete are sent again', async () => {
  const { proxy, storage } = await proxied();
  for (const name of ['a', 'b']) await storage.put(name, Buffer.of(1));
  const failure = '<Error><Key>backups/b</Key><Code>SlowDown</Code><Message>busy</Message></Error>';
  proxy.next({ status: 200, body: `<DeleteResult>${failure}</DeleteResult>` });
  await storage.delete(['a', 'b']);
  // The proxy only pretended to delete it.
  expect(await namesIn(storage)).toEqual(['a']);
});

test('a store without batch deletes that sheds a quarter of its requests gets each delete through once', async () => {
  const { proxy, storage } = await proxied();
  const names = Array.from({ length: 40 }, (_, index) => `packs/${index}`);
  await pLimit(8).map(names, (name) => storage.put(name, Buffer.of(1)));
  const passed: string[] = [];
  let count = 0;
  proxy.rule = ({ method, url }) => {
    if (method === 'POST') return { status: 501, code: 'NotImplemented' };
    if (method !== 'DELETE') return undefined;
    return ++count % 4 === 0 ? SLOW_DOWN : void passed.push(url);
  };
  await storage.delete(names);
  expect(passed).toHaveLength(names.length);
  expect(await namesIn(storage)).toEqual([]);
});

test('single deletes stop early in an outage', async () => {
  const { proxy, storage } = await proxied({ retryBudgetMs: 0 });
  proxy.rule = ({ method }) => (method === 'POST' ? { status: 501, code: 'NotImplemented' } : SLOW_DOWN);
  const names = Array.from({ length: 1000 }, (_, index) => `packs/${index}`);
  await expect(storage.delete(names)).rejects.toMatchObject({ code: 'STORAGE_UNAVAILABLE' });
  expect(proxy.requests.length).toBeLessThan(20);
});

test("each address of a store gets time for a far round trip, and the host program's sockets keep theirs", async () => {
  const usualMs = getDefaultAutoSelectFamilyAttemptTimeout();
  const { storage } = await proxied();
  const connect = vi.spyOn(Socket.prototype, 'connect');
  onTestFinished(() => connect.mockRestore());
  await storage.prepare();
  // Node hands the options on inside an array. The first socket is ours, and the second the proxy's.
  expect(connect.mock.calls[0].flat()[0].autoSelectFamilyAttemptTimeout).toBeGreaterThan(1000);
  expect(getDefaultAutoSelectFamilyAttemptTimeout()).toBe(usualMs);
});
