import { rmSync } from 'node:fs';
import { delimiter } from 'node:path';
import type { TestProject } from 'vitest/node';
import { isolateEnvironment } from './servers/environment.js';
import { type MinioAddress, startMinio } from './servers/minio-server.js';
import { makeScratch, removeScratch } from './servers/scratch.js';
import { findPostgres, postgresVersions } from './servers/tools.js';

declare module 'vitest' {
  interface ProvidedContext {
    scratch: string;
    postgresVersions: number[];
    minio: { plain: MinioAddress; tls: MinioAddress };
  }
}

/** Gives the run a scratch directory and two MinIO servers, none of which it shares with any other run. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const versions = postgresVersions();
  if (versions.length === 0) throw new Error('PostgreSQL is not installed: npm test installs it');

  const scratch = await makeScratch('direct-backup-test');
  // vitest exits on Ctrl-C without running the teardown.
  process.once('exit', () => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }));
  isolateEnvironment(scratch);
  // A restore looks for the programs of its backup's major version there.
  process.env.PATH = [process.env.PATH, ...findPostgres().values()].join(delimiter);
  // With this set, Node parses every root certificate as it starts, which triples the time. Tests stay on loopback.
  delete process.env.NODE_EXTRA_CA_CERTS;
  const [plain, tls] = await Promise.all([startMinio({ scratch, tls: false }), startMinio({ scratch, tls: true })]);
  // Even a URL that names no endpoint stays on loopback.
  process.env.AWS_ENDPOINT_URL = plain.address.endpoint;

  project.provide('scratch', scratch);
  project.provide('postgresVersions', versions);
  project.provide('minio', { plain: plain.address, tls: tls.address });
  return async () => {
    await Promise.all([plain.stop(), tls.stop()]);
    await removeScratch(scratch);
  };
}
