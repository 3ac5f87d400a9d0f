import { join } from 'node:path';
import { azureContainer, useAzurite } from '../support/azure.js';
import type { Fault, SeenRequest } from '../support/fault-proxy.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { s3Bucket } from '../support/s3.js';
import { tempDir } from '../support/temp.js';
import { describeStorage } from './conformance.js';
import { open, proxied } from './helpers.js';

const azurite = useAzurite();

describeStorage('memory', async () => new MemoryStorage());
describeStorage('directory', async () => open({ url: join(await tempDir(), 'repository') }));
describeStorage('S3', async () => open({ url: (await s3Bucket()).url }));

describeStorage('S3 over TLS, below a prefix that needs escaping', async () => {
  const { url, caFile } = await s3Bucket({ tls: true });
  return open({ url: `${url.replace('?', "/it's (é)+%25&?")}&ca-file=${caFile}` });
});

describeStorage('S3 that ignores If-None-Match', () => storeThat(() => ({ ignoreHeader: 'if-none-match' })));

describeStorage('S3 that refuses If-None-Match, CRC headers and batch deletes', () =>
  storeThat(({ method, headers }) => {
    if (headers['if-none-match'] || method === 'POST') return { status: 501, code: 'NotImplemented' };
    return headers['x-amz-checksum-crc32c'] ? { status: 400, code: 'InvalidArgument' } : undefined;
  }),
);

describeStorage('Azure, below a prefix that needs escaping', async () =>
  open({ url: (await azureContainer(azurite)).url.replace('?', "/it's (é)+%25&?") }),
);

async function storeThat(rule: (request: SeenRequest) => Fault | undefined) {
  const { proxy, storage } = await proxied();
  proxy.rule = rule;
  return storage;
}
