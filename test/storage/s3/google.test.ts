import { afterEach, expect, test, vi } from 'vitest';
import { parseStorageUrl } from '../../../src/storage/drivers.js';
import { resolveS3Settings } from '../../../src/storage/s3/settings.js';
import { s3Bucket } from '../../support/s3.js';
import { namesIn, open } from '../helpers.js';

afterEach(() => void vi.unstubAllEnvs());

test("gs:// is Google's endpoint, whatever the environment says of another store", async () => {
  const env = { AWS_CONFIG_FILE: '/dev/null', AWS_ENDPOINT_URL: 'http://127.0.0.1:1', AWS_REGION: 'eu-west-1' };
  expect(await resolveS3Settings(parseStorageUrl('GS://bucket/pg/'), env)).toMatchObject({
    url: 'gs://bucket/pg',
    endpoint: 'https://storage.googleapis.com',
    region: 'auto',
    pathStyle: true,
  });
});

test('it speaks S3, and asks for an HMAC key when keys are wrong or missing', async () => {
  const url = (await s3Bucket()).url.replace('s3:', 'gs:');
  const storage = await open({ url });
  await storage.put('a', Buffer.of(1));
  expect([storage.url, await namesIn(storage)]).toEqual([url, ['a']]);
  for (const key of ['wrong', undefined]) {
    vi.stubEnv('AWS_ACCESS_KEY_ID', key);
    await expect((await open({ url })).prepare()).rejects.toMatchObject({
      code: 'STORAGE_DENIED',
      hint: expect.stringContaining('HMAC key'),
    });
  }
});
