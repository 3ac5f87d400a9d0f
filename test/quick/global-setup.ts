import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { TestProject } from 'vitest/node';
import { enterRunScratch } from '../support/run-scratch.js';
import { removeScratch } from '../support/servers/scratch.js';

const REFUSAL =
  '<Error><Code>InvalidRequest</Code><Message>test:quick has no S3: get a bucket from test/support/s3.ts</Message></Error>';

/** A URL that names no endpoint stays on loopback here too, where it is refused at once and told why. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const scratch = await enterRunScratch(project);
  const noS3 = createServer((_, response) => response.writeHead(400).end(REFUSAL)).unref();
  await once(noS3.listen(0, '127.0.0.1'), 'listening');
  process.env.AWS_ENDPOINT_URL = `http://127.0.0.1:${(noS3.address() as AddressInfo).port}`;
  return () => removeScratch(scratch);
}
