import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished, vi } from 'vitest';
import { keysFor, profileOf } from '../../storage/s3/policies.js';
import type { Fault, SeenRequest } from '../../support/fault-proxy.js';
import type { Bucket } from '../../support/servers/minio-server.js';
import { tempDir } from '../../support/temp.js';

const ANYTHING = {
  Version: '2012-10-17',
  Statement: [{ Effect: 'Allow', Action: 's3:*', Resource: 'arn:aws:s3:::*' }],
};
const KEYS = 3;

export type Credentials = Awaited<ReturnType<typeof temporaryCredentials>>;

/**
 * A profile whose temporary keys come from a `credential_process`, or from a credentials file that an agent rewrites.
 * MinIO's own last for 15 minutes at least, so the proxy refuses them in its place.
 */
export async function temporaryCredentials(bucket: Bucket, from: 'process' | 'file', code = 'ExpiredToken') {
  const keys = await Promise.all(Array.from({ length: KEYS }, () => keysFor(bucket, JSON.stringify(ANYTHING))));
  const dir = await tempDir();
  const [file, script, config] = ['keys', 'script', 'config'].map((name) => join(dir, name));
  const replace = (path: string, text: string) => {
    writeFileSync(`${path}.new`, text);
    renameSync(`${path}.new`, path);
  };
  writeFileSync(config, `[profile temporary]\ncredential_process = sh ${script}\n`);
  vi.stubEnv(from === 'file' ? 'AWS_SHARED_CREDENTIALS_FILE' : 'AWS_CONFIG_FILE', from === 'file' ? file : config);
  onTestFinished(() => void vi.unstubAllEnvs());

  let issued = 0;
  let valid: string | undefined;
  const credentials = {
    /** Goes on the end of a repository's URL. */
    setting: '&profile=temporary',
    secrets: keys.flatMap(({ SecretAccessKey, SessionToken }) => [SecretAccessKey, SessionToken]),
    /** The keys in use expire, and no others are to be had. */
    expire() {
      valid = undefined;
    },
    /** The keys in use expire, an hour before this host expects it, and their source has new ones. */
    renew() {
      const next = keys[issued++ % KEYS];
      const Expiration = new Date(Date.now() + 3600_000);
      replace(
        file,
        from === 'file' ? profileOf('temporary', next) : JSON.stringify({ Version: 1, Expiration, ...next }),
      );
      credentials.setProcess(credentials.printKeys);
      valid = next.AccessKeyId;
    },
    printKeys: `cat ${file}`,
    setProcess: (commands: string) => replace(script, commands),
    refusalOf: ({ headers }: SeenRequest): Fault | undefined =>
      headers.authorization?.includes(`=${valid}/`) ? undefined : { status: code === 'ExpiredToken' ? 400 : 403, code },
  };
  credentials.renew();
  return credentials;
}
