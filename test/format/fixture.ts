import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { restore } from '../../src/index.js';
import { newPath } from '../operations/push/scenario.js';
import { keyFileOf } from '../repository/keys/story.js';
import { Repository } from './reader/repository.js';

export const FIXTURES = join(import.meta.dirname, 'fixtures/1');
export const KINDS = ['plain', 'encrypted'] as const;
export const EXPECTED = JSON.parse(readFileSync(join(FIXTURES, 'expected.json'), 'utf8'));
export const CLUSTER: string = EXPECTED.backups[0].source;
const KEY = readFileSync(join(FIXTURES, 'key'));

type Kind = (typeof KINDS)[number];

/** The options that open a new copy of a fixture. */
export async function copyOfFixture(kind: Kind) {
  const repo = await newPath();
  cpSync(join(FIXTURES, kind), repo, { recursive: true });
  // A server reads it as another user, whatever umask the checkout was made with.
  execFileSync('chmod', ['-R', 'a+rX', repo]);
  return { repo, keyFile: kind === 'plain' ? undefined : await keyFileOf(KEY), readers: 1 };
}

export function readFixture(kind: Kind): Repository {
  return new Repository(join(FIXTURES, kind), KEY);
}

export function recorded(title: string) {
  return EXPECTED.backups.find((backup) => backup.title === title);
}

/** Restores a backup, with any tablespace in a new place. */
export async function restoreRecorded(options: object, { id, source, contents }, more = {}): Promise<string> {
  const tablespaceMap = 'PG_VERSION' in contents ? { '/tmp/fixture/tablespace': await newPath() } : {};
  const dir = await newPath();
  await restore({ ...options, dir, source, backup: id, tablespaceMap, ...more });
  return dir;
}
