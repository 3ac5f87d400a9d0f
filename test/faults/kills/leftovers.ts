import { readdirSync } from 'node:fs';
import { expect } from 'vitest';
import { namesIn, type Place } from './site.js';

/** For after a prune. That leaves the temporary files of writers that do not announce themselves for an hour. */
export async function expectNoLeftovers({ repo }: Place): Promise<void> {
  expect((await namesIn(repo)).filter((name) => name.startsWith('jobs/'))).toEqual([]);
  if (repo.startsWith('s3:')) return;
  const files = readdirSync(repo, { recursive: true, encoding: 'utf8' });
  expect(files.filter((name) => /^(backups|data|meta|jobs)\/.*\.tmp$/.test(name))).toEqual([]);
}
