import { join } from 'node:path';

export const S3_ACCESS = { accessKeyId: 'direct-backup', secretAccessKey: 'loopback-only-secret' };
export const S3_REGION = 'us-east-1';
/** No unprivileged server can have this port. */
const NOBODY = 'http://127.0.0.1:1';

/** Keeps this process and its children away from the user's own servers, buckets, settings and backups. */
export function isolateEnvironment(scratch: string): void {
  for (const name of Object.keys(process.env)) {
    if (/^(https?|all|no)_proxy$/i.test(name)) delete process.env[name];
    if (/^(PG|AWS_|AZURE_|IDENTITY_|IMDS_|MSI_|MINIO_|WAL[GE]_|DIRECT_BACKUP_(?!TEST_|BENCH_))/.test(name))
      delete process.env[name];
  }
  Object.assign(process.env, homeVariables(scratch), {
    DIRECT_BACKUP_CONFIG: '/dev/null',
    // Where a line breaks would depend on the length of the scratch directory's name.
    COLUMNS: '100000',
    AWS_ACCESS_KEY_ID: S3_ACCESS.accessKeyId,
    AWS_SECRET_ACCESS_KEY: S3_ACCESS.secretAccessKey,
    AWS_REGION: S3_REGION,
    AWS_EC2_METADATA_DISABLED: 'true',
    AZURE_POD_IDENTITY_AUTHORITY_HOST: NOBODY,
    AZURE_AUTHORITY_HOST: NOBODY.replace('http:', 'https:'),
    AWS_CONFIG_FILE: '/dev/null',
    AWS_SHARED_CREDENTIALS_FILE: '/dev/null',
  });
}

/** Puts the default repository, the remembered state and the user's settings under `dir`. */
export function homeVariables(dir: string): Record<string, string> {
  return { XDG_DATA_HOME: join(dir, 'data'), XDG_STATE_HOME: join(dir, 'state'), XDG_CONFIG_HOME: join(dir, 'config') };
}
