import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { restore } from '../../../src/index.js';
import { runCli } from '../../support/cli.js';
import { startClusterAt } from '../../support/cluster.js';
import { removeScratch } from '../../support/servers/scratch.js';
import { runAgain, testKills } from './rounds.js';
import { filesOf, flagsOf, idsIn, Site } from './site.js';
import { trapLibrary } from './trap.js';

let site: Site;
let cloneHistory: Awaited<ReturnType<Site['makeHistory']>>;

beforeAll(async () => {
  site = await Site.open();
  cloneHistory = await site.makeHistory();
});

const title = 'a killed restore --no-recover is whole or cannot be started, and --delta finishes it';

const sizes = { kills: 180, sliceKind: 0, sliceKills: 2 };

testKills('restore --no-recover', title, sizes, async ({ killer, kind, goesOn, streak, starts, count }) => {
  const place = await cloneHistory(kind);
  const [older, newer] = await idsIn(place);
  let isDelta = false;
  while (goesOn()) {
    const { parent, ...target } = await site.newTarget();
    const { dir, tablespaceMap } = target;
    const map = Object.entries(tablespaceMap)[0].join('=');
    const args = [
      'restore',
      dir,
      ...flagsOf(place),
      '--backup',
      newer,
      '--to-backup-end',
      '--no-recover',
      '--tablespace-map',
      map,
    ];
    const resuming = { args: [...args, '--delta'] };
    if (isDelta) await restore({ ...place, ...target, backup: older, toBackupEnd: true, noRecover: true, readers: 1 });
    const before = isDelta ? filesOf(dir) : null;

    const killsBefore = killer.kills;
    let wasKilled = false;
    for (const earlier of streak()) {
      const way = earlier > 0 ? 'resumed' : isDelta ? 'delta' : 'fresh';
      wasKilled = await killer.kill(way, way === 'fresh' ? { args } : resuming);
      if (!wasKilled) break;
      if (!existsSync(join(dir, 'global/pg_control'))) {
        // Killed early enough, it has left no directory or no postgresql.conf either.
        await expect(startClusterAt(dir, { version: site.cluster.version })).rejects.toThrow(
          /pg_control|PG_VERSION|postgresql\.conf|ENOENT/,
        );
        count('half restores that PostgreSQL refused');
      } else {
        // A delta restore may not have begun to change anything.
        const isUntouched = isDelta && JSON.stringify(filesOf(dir)) === JSON.stringify(before);
        site.expectFiles(dir, isUntouched ? older : newer);
      }
    }
    if (wasKilled) {
      const again = isDelta ? null : await runCli(args);
      if (again?.status) expect(again.stderr).toContain('add --delta');
      if (again?.status !== 0) await runAgain(resuming);
    }
    if (killer.kills > killsBefore) {
      site.expectFiles(dir, newer);
      expect(existsSync(join(dir, 'direct-backup.unfinished'))).toBe(false);
      await site.cluster.run('pg_verifybackup', ['--no-parse-wal', '--quiet', dir]);
      if (starts()) await site.expectRows(dir, newer);
      isDelta = !isDelta;
    }
    await removeScratch(parent);
  }
  expect(await site.expectListedRestore(place)).toBe(2);
});

test('--delta finishes a restore that was killed when it had only made the directory of a tablespace inside', async () => {
  const place = await cloneHistory({ store: 'directory', encrypted: false });
  const { dir } = await site.newTarget();
  const args = [
    'restore',
    dir,
    ...flagsOf(place),
    '--no-recover',
    '--tablespace-map',
    `${site.tablespace}=${dir}/spaces/inside`,
  ];
  const env = { LD_PRELOAD: await trapLibrary(), TRAP_AFTER: 'mkdir /inside' };
  expect(await runCli(args, { env, detached: true })).toMatchObject({ signal: 'SIGKILL' });

  await runAgain({ args: [...args, '--delta'] });
  site.expectFiles(dir, (await idsIn(place))[1]);
});
