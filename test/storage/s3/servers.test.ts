import { randomBytes } from 'node:crypto';
import { beforeAll, expect, inject, test } from 'vitest';
import { cleanUpLater } from '../../support/cleanup.js';
import { s3Bucket } from '../../support/s3.js';
import { createBucket, type MinioAddress } from '../../support/servers/minio-server.js';
import { startSeaweed } from '../../support/servers/seaweed-server.js';
import { describeStorage } from '../conformance.js';
import { MIB, open } from '../helpers.js';
import { roundTrip } from './round-trip.js';

let seaweed: MinioAddress;
beforeAll(async () => {
  const { address, stop } = await startSeaweed(inject('scratch'));
  cleanUpLater(stop);
  seaweed = address;
});

describeStorage('SeaweedFS', async () => open({ url: (await createBucket(seaweed)).url }));
describeStorage('MinIO with Object Lock and KMS', async () =>
  open({ url: `${(await s3Bucket({ locked: true })).url}&sse=aws:kms` }),
);

const SERVERS = [
  ['SeaweedFS', () => createBucket(seaweed)],
  ['MinIO', () => s3Bucket()],
] as const;

test.each(SERVERS)('a cluster comes back from %s, where prune frees space', async (_, create) => {
  const { bytesFreed, bytesRetained } = await roundTrip((await create()).url);
  expect(bytesFreed).toBeGreaterThan(0);
  expect(bytesRetained).toBe(0);
});

test.each(SERVERS)(
  '%s may refuse a repeated segment before it has all arrived, without a warning',
  async (_, create) => {
    const [{ url }, data, warnings] = [await create(), randomBytes(16 * MIB), []];
    for (const _ of [1, 2, 3]) await (await open({ url }, warnings)).put('segment', data, { exclusive: true });
    expect(warnings).toEqual([]);
  },
);
