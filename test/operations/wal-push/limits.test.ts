import { spawn } from 'node:child_process';
import { expect, test } from 'vitest';
import { outcomeOf } from '../../support/servers/processes.js';
import { archivingCluster, LAUNCHER } from './scenario.js';

const GIB = 2 ** 30;

test('a backlog goes one file at a time where threads lack the address space, and at once where they have it', async () => {
  const { cluster, repo, finishSegments, archived } = await archivingCluster();
  const names = await finishSegments(4);
  const pushWithin = (bytes: number, name: string | undefined) =>
    outcomeOf(
      spawn('prlimit', [`--as=${bytes}`, '--core=0', LAUNCHER, 'wal-push', '--repo', repo, `pg_wal/${name}`], {
        ...cluster.owner,
        cwd: cluster.dir,
        env: { ...process.env, DIRECT_BACKUP_NODE: process.execPath },
      }),
    );

  expect(await pushWithin(2 * GIB, names[0])).toMatchObject({ status: 0 });
  expect(await archived()).toEqual(names.slice(0, 1));
  expect(await pushWithin(64 * GIB, names[1])).toMatchObject({ status: 0 });
  expect(await archived()).toEqual(names);
});
