import { randomBytes } from 'node:crypto';
import { mkdir, readFile } from 'node:fs/promises';
import { get as httpGet } from 'node:http';
import { get as httpsGet } from 'node:https';
import { join } from 'node:path';
import type { S3 } from '@aws-sdk/client-s3';
import { makeCertificates } from './certificates.js';
import { S3_ACCESS, S3_REGION } from './environment.js';
import { freePort, startServer, stopProcess } from './processes.js';
import { makeScratch } from './scratch.js';
import { findMinio } from './tools.js';

/** The one key that the server has for server-side encryption. */
export const KMS_KEY_ID = 'test-key';

export interface MinioAddress {
  endpoint: string;
  /** The certificate of the authority that signed the server's; only with TLS. */
  caFile?: string;
}

export interface Bucket extends MinioAddress {
  url: string;
  bucket: string;
  prefix: string;
  region: string;
  accessKeyId: string;
  secretAccessKey: string;
}

/** Starts MinIO on loopback, in a new directory under `scratch`. It ends when this process does. */
export async function startMinio(options: {
  scratch: string;
  tls: boolean;
}): Promise<{ address: MinioAddress; stop(): Promise<void> }> {
  const program = findMinio();
  if (!program) throw new Error('MinIO is not installed: npm test installs it');
  const home = await makeScratch('minio', options.scratch);
  const dataDir = join(home, 'data');
  const certsDir = join(home, 'certs');
  await mkdir(certsDir);
  const caFile = options.tls ? await makeCertificates(certsDir) : undefined;
  const host = `127.0.0.1:${await freePort()}`;
  const address = { endpoint: `${options.tls ? 'https' : 'http'}://${host}`, caFile };
  const server = await startServer(
    [program, 'server', '--quiet', '--address', host, '--certs-dir', certsDir, dataDir],
    {
      env: {
        PATH: process.env.PATH,
        HOME: home,
        MINIO_ROOT_USER: S3_ACCESS.accessKeyId,
        MINIO_ROOT_PASSWORD: S3_ACCESS.secretAccessKey,
        MINIO_KMS_SECRET_KEY: `${KMS_KEY_ID}:${randomBytes(32).toString('base64')}`,
        MINIO_UPDATE: 'off',
        MINIO_BROWSER: 'off',
      },
      logFile: join(home, 'server.log'),
      isReady: () => isHealthy(address),
    },
  );
  return { address, stop: () => stopProcess(server, 'SIGKILL') };
}

/** A `locked` bucket has Object Lock, which keeps every version for a day. */
export async function createBucket(address: MinioAddress, { locked = false } = {}): Promise<Bucket> {
  const bucket = `bucket-${randomBytes(6).toString('hex')}`;
  const client = await connectToMinio(address);
  try {
    await client.createBucket({ Bucket: bucket, ObjectLockEnabledForBucket: locked || undefined });
    if (locked) {
      await client.putObjectLockConfiguration({
        Bucket: bucket,
        ObjectLockConfiguration: {
          ObjectLockEnabled: 'Enabled',
          Rule: { DefaultRetention: { Mode: 'COMPLIANCE', Days: 1 } },
        },
      });
    }
  } finally {
    client.destroy();
  }
  const prefix = 'backups';
  const url = `s3://${bucket}/${prefix}?endpoint=${address.endpoint}&region=${S3_REGION}`;
  return { ...address, ...S3_ACCESS, url, bucket, prefix, region: S3_REGION };
}

export async function connectToMinio(address: MinioAddress): Promise<S3> {
  const sdk = await import('@aws-sdk/client-s3');
  return new sdk.S3({
    endpoint: address.endpoint,
    region: S3_REGION,
    credentials: { ...S3_ACCESS },
    forcePathStyle: true,
    // MinIO can answer 503 while it is still starting.
    maxAttempts: 10,
    requestHandler: { httpsAgent: { ca: await readAuthority(address) } },
  });
}

async function isHealthy(address: MinioAddress): Promise<boolean> {
  const ca = await readAuthority(address);
  return new Promise((resolve) => {
    (ca ? httpsGet : httpGet)(`${address.endpoint}/minio/health/cluster`, { ca, agent: false }, (response) => {
      response.resume();
      resolve(response.statusCode === 200);
    }).on('error', () => resolve(false));
  });
}

async function readAuthority({ caFile }: MinioAddress): Promise<Buffer | undefined> {
  return caFile === undefined ? undefined : readFile(caFile);
}
