import { basename } from 'node:path';
import { expect } from 'vitest';
import { list, status, verify, type WalGap } from '../../src/index.js';
import type { Story } from '../server/story.js';

/** Every command that judges the archive finds this one gap, and a restore to the end is refused. */
export async function expectGap({ repo, restoreTo }: Story, name: string, cause: WalGap['cause']): Promise<void> {
  expect((await list({ repo })).gaps).toMatchObject([{ firstMissing: name, lastMissing: name, cause }]);
  expect((await status({ repo })).problems).toMatchObject([
    { check: 'wal-gap', message: expect.stringContaining(name) },
  ]);
  for (const quick of [true, false]) expect(await faultsIn(repo, quick)).toEqual([name]);
  for (const noRecover of [false, true])
    await expect(restoreTo({ noRecover })).rejects.toMatchObject({
      code: cause === 'damaged' ? 'OBJECT_DAMAGED' : 'WAL_GAP',
      message: expect.stringContaining(name),
    });
}

export async function expectNoGap({ repo }: Story): Promise<void> {
  expect((await list({ repo })).gaps).toEqual([]);
  expect((await status({ repo })).problems).toEqual([]);
  for (const quick of [true, false]) expect(await faultsIn(repo, quick)).toEqual([]);
}

/** The names of the files that `verify` objects to. */
export async function faultsIn(repo: string, quick: boolean): Promise<string[]> {
  return (await verify({ repo, quick })).problems.map(({ object }) => basename(object));
}
