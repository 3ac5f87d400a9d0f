import { join } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { list, push, restore } from '../../../src/index.js';
import { newPath } from '../../operations/push/scenario.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { describeTree, KIB, noise, treeOf } from '../../support/trees.js';
import { temporaryCredentials } from './credentials.js';
import { patience } from './impatience.js';

vi.mock('../../../src/storage/open.js', async (original) =>
  (await import('./impatience.js')).impatient(await original()),
);
beforeEach(() => void Object.assign(patience, { stallTimeoutMs: 5000, retryBudgetMs: 20_000 }));

/** A push during which `event` happens, just as it sends its first pack. */
async function pushThrough(from, code, event) {
  const bucket = await s3Bucket();
  const proxy = await startFaultProxy(bucket);
  const credentials = await temporaryCredentials(bucket, from, code);
  const dir = await treeOf({ file: noise(64 * KIB) });
  const once = vi.fn(event);
  let refusals = 0;
  proxy.rule = (request) => {
    if (request.method === 'PUT' && request.url.includes('/data/') && once.mock.calls.length === 0) once(credentials);
    const refusal = credentials.refusalOf(request);
    if (refusal) refusals++;
    return refusal;
  };
  const again = () => push({ dir, repos: [proxy.url + credentials.setting], readers: 1 });
  const outcome = await again().catch((error) => error);
  expect(refusals).toBeGreaterThan(0);
  const expectRestores = async () =>
    expect(describeTree((await restore({ dir: await newPath(), repo: bucket.url, readers: 1 })).dir)).toEqual(
      describeTree(dir),
    );
  return { bucket, credentials, outcome, again, expectRestores };
}

test.each([
  ['process', 'ExpiredToken'],
  // What a store says once it has forgotten a temporary key, or after a key was rotated.
  ['file', 'InvalidAccessKeyId'],
])('a push goes on with new keys from a %s after %s', async (from, code) => {
  const { outcome, expectRestores } = await pushThrough(from, code, (credentials) => credentials.renew());
  expect(outcome).toMatchObject({ kind: 'full' });
  await expectRestores();
});

test.each([
  ['ExpiredToken', 'STORAGE_UNAVAILABLE', 'the credentials have expired'],
  ['InvalidAccessKeyId', 'STORAGE_DENIED', 'the credentials were refused'],
])('without new keys, %s fails a push, and the next one works once there are some', async (said, code, why) => {
  patience.retryBudgetMs = 300;
  const story = await pushThrough('file', said, (credentials) => credentials.expire());
  expect(story.outcome).toMatchObject({ code, message: expect.stringContaining(why) });
  for (const secret of story.credentials.secrets) expect(story.outcome.message).not.toContain(secret);
  expect((await list({ repo: story.bucket.url })).backups).toEqual([]);

  story.credentials.renew();
  await story.again();
  await story.expectRestores();
});

test('a credential_process that hangs is given up and run again', async () => {
  patience.stallTimeoutMs = 700;
  const dir = await treeOf({ hold: '' });
  const { outcome, expectRestores } = await pushThrough('process', 'ExpiredToken', (credentials) => {
    credentials.renew();
    // Only its first run hangs, for as long as this test's directory is there.
    const hang = `mv ${join(dir, 'hold')} ${join(dir, 'held')} && while [ -e ${join(dir, 'held')} ]; do sleep 0.2; done`;
    credentials.setProcess(`${hang}; ${credentials.printKeys}`);
  });
  expect(outcome).toMatchObject({ kind: 'full' });
  expect(Object.keys(describeTree(dir))).toContain('/held');
  await expectRestores();
}, 30_000);
