// What needs no Patroni. The rest is in test/patroni/.
import { rename, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { setup } from '../../../src/index.js';
import { clonedFrom, markedAsClone } from '../../../src/postgres/config/clone-mark.js';
import { runCli } from '../../support/cli.js';
import { SERVER_OWNER } from '../../support/servers/scratch.js';
import { argumentsOf, contentOf, ownedDir, runSetup, stoppedCluster } from './scenario.js';

const NODE = { repos: ['/mnt/backups'], patroni: true };

function yamlOf(result) {
  return parse(contentOf(result, 'patroni.yml'), { version: '1.1' });
}

test('a node without data gets no job that could reach into other clusters, unless its source is named', async () => {
  const dir = join(await ownedDir('pg'), 'data');
  const unnamed = await setup({ ...NODE, dir });
  expect(contentOf(unnamed, 'push.service')).toContain(`\nUser=${SERVER_OWNER.name}\n`);
  expect(JSON.stringify([unnamed.files, unnamed.steps.map(({ commands }) => commands)])).not.toMatch(
    /prune|verify|drill/,
  );
  expect(unnamed.warnings).toContainEqual(expect.stringContaining('gets no prune'));

  const named = await setup({ ...NODE, dir, source: 'main' });
  expect(argumentsOf(named, 'prune').join(' ')).toContain('--source main');
  expect(yamlOf(named).bootstrap).toBeUndefined();

  await expect(setup({ ...NODE, dir, patroni: false })).rejects.toMatchObject({ code: 'PATH_NOT_FOUND' });
  const occupied = await ownedDir('occupied');
  await writeFile(join(occupied, 'notes'), '');
  await expect(setup({ ...NODE, dir: occupied })).rejects.toThrow('is not a PostgreSQL data directory');
});

test("the replica method keeps the node's linked WAL directory", async () => {
  const dir = await stoppedCluster();
  const walDir = join(await ownedDir('disk'), 'wal');
  await rename(join(dir, 'pg_wal'), walDir);
  await symlink(walDir, join(dir, 'pg_wal'));
  expect(yamlOf(await setup({ ...NODE, dir })).postgresql.direct_backup.command).toContain(`--wal-dir ${walDir}`);
});

test.each([
  [['--patroni', '--clone-from', 'main'], 'a name of its own'],
  [['--patroni', '--clone-from', 'main', '--source', 'main'], 'a name of its own'],
  [['--patroni', '--clone-from', '7431.main', '--source', 'main'], 'a name of its own'],
  [['--patroni', '--clone-from', 'main', '--source', 'test', '--to-time', '2026-10-18 02:30'], 'has no zone'],
  [['--patroni', '--to-time', '2026-10-18 02:30+00'], '--clone-from'],
  [['--clone-from', 'main', '--source', 'test'], '--patroni'],
])('setup refuses %j', async (args, reason) => {
  const { status, stderr } = await runCli(['setup', await ownedDir('data'), '--repo', '/mnt/backups', ...args]);
  expect(status).toBe(2);
  expect(stderr.replace(/\s+/g, ' ')).toContain(reason);
});

test("a clone's postgresql.auto.conf loses all of the original's archiving, and keeps the hold on subscriptions", () => {
  const subscriptions =
    "max_logical_replication_workers = 0\ndirect_backup.sealed_max_logical_replication_workers = '4'";
  const original = [
    "work_mem = '7MB'",
    "Archive_Command = 'cp %p /original'",
    "direct_backup.cloned_from = '7431.older'",
    "archive_mode = off\ndirect_backup.sealed_archive_mode = 'on'",
    subscriptions,
  ];
  const marked = markedAsClone(original.join('\n'), '7431.main');
  expect(marked).toBe(`work_mem = '7MB'\n${subscriptions}\ndirect_backup.cloned_from = '7431.main'\n`);
  expect(clonedFrom(marked)).toBe('7431.main');
});

test.each(['patroni', 'postgresql'])("the backup's login is not in a file that %s.service loads", async (unit) => {
  const env = { PGUSER: 'backup', PGPASSWORD: 'its-own' };
  const result = await runSetup([await stoppedCluster(), '--repo', '/mnt/backups', '--unit', unit], { env });
  const [file] = /\/etc\/\S+\.env/.exec(result.steps.find(({ text }) => text.includes('PGPASSWORD')).text);
  const loaders = result.files.filter(({ content }) => content.includes(`EnvironmentFile=-${file}\n`));
  expect(loaders.map(({ name }) => name)).toContainEqual(expect.stringMatching(/-push\.service$/));
  expect(loaders.filter(({ name }) => name.startsWith(`${unit}.service.d/`))).toEqual([]);
});
