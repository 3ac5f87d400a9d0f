import { delimiter } from 'node:path';
import type { TestProject } from 'vitest/node';
import { enterRunScratch } from './run-scratch.js';
import { type MinioAddress, startMinio } from './servers/minio-server.js';
import { removeScratch } from './servers/scratch.js';
import { findPostgres, postgresVersions } from './servers/tools.js';

declare module 'vitest' {
  interface ProvidedContext {
    postgresVersions: number[];
    minio: { plain: MinioAddress; tls: MinioAddress };
  }
}

/** Gives the run a scratch directory and two MinIO servers, none of which it shares with any other run. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const versions = postgresVersions();
  if (versions.length === 0) throw new Error('PostgreSQL is not installed: npm test installs it');

  const scratch = await enterRunScratch(project);
  // A restore looks for the programs of its backup's major version there.
  process.env.PATH = [process.env.PATH, ...findPostgres().values()].join(delimiter);
  const [plain, tls] = await Promise.all([startMinio({ scratch, tls: false }), startMinio({ scratch, tls: true })]);
  // Even a URL that names no endpoint stays on loopback.
  process.env.AWS_ENDPOINT_URL = plain.address.endpoint;

  project.provide('postgresVersions', versions);
  project.provide('minio', { plain: plain.address, tls: tls.address });
  return async () => {
    await Promise.all([plain.stop(), tls.stop()]);
    await removeScratch(scratch);
  };
}
