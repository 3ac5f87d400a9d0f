import { execFileSync } from 'node:child_process';
import { resolve } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import {
  launcherPath,
  restoreCommand,
  serverNeeds,
} from '../../../../src/operations/restore/recovery/restore-command.js';

afterEach(() => void vi.unstubAllEnvs());

const opened = (url: string) => [{ repository: { storage: { url }, secret: null } }];

/** The AWS variables that wal-fetch gets from the command, under a server that has none. */
function variablesOf(url: string) {
  const line = restoreCommand(opened(url), null).replaceAll('%%', '%');
  const assignments = line.slice(0, line.lastIndexOf(' ', line.indexOf(launcherPath())));
  const printed = execFileSync('/bin/sh', ['-c', `${assignments} /usr/bin/env`], { env: {}, encoding: 'utf8' });
  return printed.split('\n').filter((variable) => variable.startsWith('AWS_'));
}

test('a restore_command sets how S3 is reached, and leaves only the secrets to the server', () => {
  vi.stubEnv('AWS_REGION', 'us-gov-west-1');
  vi.stubEnv('AWS_PROFILE', "it's 100% $mine");
  vi.stubEnv('AWS_CA_BUNDLE', 'ca.pem');
  vi.stubEnv('AWS_SESSION_TOKEN', 'hunter2');
  vi.stubEnv('AWS_SECRET_ACCESS_KEY', 'hunter2');
  vi.stubEnv('AWS_ENDPOINT_URL', 'http://user:hunter2@127.0.0.1:9');
  const url = 's3://bucket?endpoint=http://127.0.0.1:9';
  expect(variablesOf(url)).toEqual(
    expect.arrayContaining([
      'AWS_REGION=us-gov-west-1',
      "AWS_PROFILE=it's 100% $mine",
      `AWS_CA_BUNDLE=${resolve('ca.pem')}`,
    ]),
  );
  expect(restoreCommand(opened(url), null)).not.toContain('hunter2');
  expect(serverNeeds(opened(url))).toEqual([
    "the server's environment needs AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, as they are set here",
  ]);
  expect(variablesOf('/mnt/backups')).toEqual([]);
});
