import { expect, test } from 'vitest';
import { parseCommandLine } from '../../../src/cli/options/command-line.js';
import { list, push } from '../../../src/index.js';
import { runCli } from '../../support/cli.js';
import { treeOf } from '../../support/trees.js';
import { refusal } from '../refusal.js';
import { newPath } from '../scenario.js';

const parse = (line: string, env: NodeJS.ProcessEnv) => parseCommandLine(line.split(' '), env);

test.each([
  ['DIRECT_BACKUP_KEEP_WITHN', 'DIRECT_BACKUP_KEEP_WITHIN'],
  ['DIRECT_BACKUP_KEYFILE', 'DIRECT_BACKUP_KEY_FILE'],
  ['DIRECT_BACKUP_ENCRYPTION_KEY', 'DIRECT_BACKUP_KEY_FILE'],
  ['DIRECT_BACKUP_PASSWORD', 'DIRECT_BACKUP_PASSPHRASE'],
  ['DIRECT_BACKUP_PASS_PHRASE', 'DIRECT_BACKUP_PASSPHRASE'],
  ['DIRECT_BACKUP_SOURCE_NAME', 'DIRECT_BACKUP_SOURCE'],
  ['DIRECT_BACKUP_REPOSITORY', 'DIRECT_BACKUP_REPO'],
  ['DIRECT_BACKUP_key_file', 'DIRECT_BACKUP_KEY_FILE'],
  ['DIRECTBACKUP_PASSPHRASE', 'DIRECT_BACKUP_PASSPHRASE'],
  ['DIRECT_BACKUP_DRYRUN', 'the flag --dry-run'],
])('%s is refused in favour of %s, and its value is not shown', (variable, meant) => {
  const { message, hint } = refusal(() => parse('push dir', { [variable]: 'hunter2' }));
  expect(message).toBe(`the variable ${variable} is not a setting`);
  expect(hint).toBe(`did you mean ${meant}? Otherwise unset it`);
});

test.each([
  ['push dir', 'KEY_FILE'],
  ['wal-push file', 'REPO'],
  ['copy', 'TO_KEY_FILE'],
  ['forget', 'SOURCE'],
  ['prune', 'KEEP_MONTHLY'],
])('%s refuses an empty %s', (line, name) => {
  for (const value of ['', ' '])
    expect(refusal(() => parse(line, { [`DIRECT_BACKUP_${name}`]: value })).message).toMatch(`${name} is empty`);
});

test.each([
  ['push dir', { DIRECT_BACKUP_KEEP_DAILY: '7', DIRECT_BACKUP_KEEP_WITHIN: '', DIRECT_BACKUP_READERS: '' }],
  ['push dir --key-file k', { DIRECT_BACKUP_KEY_FILE: '' }],
  ['prune --dry-run', { DIRECT_BACKUP_DRY_RUN: '1' }],
  ['wal-fetch name path', { DIRECT_BACKUP_KEY_FILE: '', DIRECT_BACKUP_LAUNCHER: '1', DIRECT_BACKUP_SPOOL_KEY: '' }],
  ['backpressure dir --release', { DIRECT_BACKUP_TEIRS: '1' }],
  [
    'wal-push file',
    {
      DIRECT_BACKUP_NODE: 'node',
      DIRECT_BACKUP_CPU: 'portable',
      DIRECT_BACKUP_VERSION: '1.2',
      DIRECT_BACKUP_SERVICE_HOST: '10.0.0.1',
      DIRECT_BACKUP_SERVICE_PORT: '9000',
      DIRECT_BACKUP_PORT: 'tcp://10.0.0.1:9000',
      DIRECT_BACKUP_PORT_9000_TCP: 'tcp://10.0.0.1:9000',
      DIRECT_BACKUP_PORT_9000_TCP_ADDR: '10.0.0.1',
      DIRECT_BACKUP_METRICS_SERVICE_PORT_HTTP: '80',
      DIRECT_BACKUP_REPO_PORT_53_UDP_PROTO: 'udp',
      DIRECT_BACKUP_NAME: '/db/direct-backup',
      DIRECT_BACKUP_S3_1_NAME: '/db/direct-backup-s3-1',
      DIRECT_BACKUP_ENV_LANG: 'C',
      DIRECT_BACKUP_S3_1_ENV_DIRECT_BACKUP_REPO: '',
    },
  ],
])('%s runs with %j', (line, env) => expect(parse(line, env)).toBeTypeOf('function'));

test('prune deletes nothing under a variable that was meant to hold it back', async () => {
  const [dir, repo] = [await treeOf({ file: '1' }), await newPath('repo')];
  for (const source of ['a', 'a', 'b', 'b']) await push({ dir, repo, source, pace: 'off' });
  const prune = (env) => runCli(['prune', '--repo', repo, '--keep-last', '1'], { env });

  for (const [name, value] of Object.entries({ DRY_RUN: '1', KEEP_WITHIN: '', KEEP_WITHN: '14d', SOURCE: '' })) {
    const variable = `DIRECT_BACKUP_${name}`;
    expect(await prune({ [variable]: value })).toMatchObject({ status: 2, stderr: expect.stringContaining(variable) });
  }
  expect((await list({ repo })).backups).toHaveLength(4);

  expect(await prune({ DIRECT_BACKUP_SOURCE: 'a', DIRECT_BACKUP_PORT: 'tcp://10.0.0.1:80' })).toMatchObject({
    status: 0,
  });
  expect((await list({ repo })).backups).toHaveLength(3);
});
