import { execFileSync } from 'node:child_process';
import { appendFile, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { discoverConfig } from '../../../src/postgres/config/discovery.js';
import { startCluster } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';
import { writeFiles } from '../config-files.js';

let root: string;
beforeEach(async () => {
  root = await tempDir();
});

/** Lays out `files` and discovers the configuration of `data` among them. Paths come back without the root. */
async function discoverAmong(
  files: Record<string, string>,
  query: Parameters<typeof discoverConfig>[0]['query'] = null,
) {
  await writeFiles(root, { 'data/PG_VERSION': '17\n', ...files });
  const warnings: string[] = [];
  const warn = (warning: string) => warnings.push(warning);
  vi.stubEnv('PG_CLUSTER_CONF_ROOT', join(root, 'etc'));
  const found = await discoverConfig({ dir: join(root, 'data'), query, warn }).finally(() => vi.unstubAllEnvs());
  return JSON.parse(JSON.stringify({ ...found, warnings }).replaceAll(`${root}/`, ''));
}

const OWN_FILES = { 'data/postgresql.conf': '', 'data/pg_hba.conf': '' };

test('a cluster that holds its own configuration has no external files', async () => {
  expect(await discoverAmong(OWN_FILES)).toEqual({
    locations: { configFile: 'data/postgresql.conf', hbaFile: 'data/pg_hba.conf', identFile: 'data/pg_ident.conf' },
    externalFiles: [],
    warnings: [],
  });
});

test('includes of every kind are followed out of the data directory', async () => {
  const outside = ['a.conf', 'auto.conf', 'd/1.conf', 'hba.conf', 'more users', 'nested.conf', 'users'];
  const found = await discoverAmong({
    ...Object.fromEntries([...outside, 'd/.hidden.conf', 'd/x.txt', 'd/sub.conf/x'].map((name) => [`out/${name}`, ''])),
    'data/postgresql.conf': "INCLUDE '../out/a.conf'\ninclude_dir = '../out/d'\ninclude_if_exists 'no'\n#include 'x'",
    'data/postgresql.auto.conf': `include '${root}/out/auto.conf'`,
    'data/pg_hba.conf': 'include ../out/hba.conf\nlocal all "@name" trust',
    'out/a.conf': "include nested.conf-not-this-line x\ninclude 'nested.conf'",
    'out/hba.conf': 'local all bob,@users trust',
    'out/users': '@"more users"',
  });
  expect(found).toMatchObject({ externalFiles: outside.map((name) => `out/${name}`), warnings: [] });
});

test('a linked file counts as external', async () => {
  await writeFiles(root, { 'store/postgresql.conf': '', 'data/pg_hba.conf': '' });
  await symlink('../store/postgresql.conf', join(root, 'data/postgresql.conf'));
  expect((await discoverAmong({})).externalFiles).toEqual(['data/postgresql.conf']);
});

test("a stopped cluster's configuration is found in Debian's directory that names it", async () => {
  const found = await discoverAmong({
    'etc/17/another/postgresql.conf': `data_directory = '${root}/etc'`,
    'etc/17/main/postgresql.conf': `data_directory = '${root}/data/'`,
    'etc/17/main/pg_hba.conf': '',
  });
  expect(found.externalFiles).toEqual(['etc/17/main/pg_hba.conf', 'etc/17/main/postgresql.conf']);
});

test("a stopped cluster's configuration is found from its last command line", async () => {
  const found = await discoverAmong({
    'data/postmaster.opts': `/bin/postgres "-D" "${root}/data" "-c" "config_file=${root}/my conf/pg.conf" "--hba-file=${root}/hba"\n`,
    'my conf/pg.conf': '',
    hba: '',
  });
  expect(found.externalFiles).toEqual(['hba', 'my conf/pg.conf']);
});

test("a copied cluster does not take the original's configuration, and having none is said loudly", async () => {
  const found = await discoverAmong({
    'data/postmaster.opts': `/bin/postgres "-D" "${root}/original" "-c" "config_file=${root}/original/pg.conf"\n`,
    'original/pg.conf': `data_directory = '${root}/original'`,
  });
  expect(found.locations).toEqual({ configFile: null, hbaFile: null, identFile: null });
  expect(found.warnings).toEqual([expect.stringContaining('NO CONFIGURATION')]);
});

test('missing, circular, too deep and special files are each warned of', async () => {
  execFileSync('mkfifo', [join(root, 'fifo')]);
  const chain = Array.from({ length: 12 }, (_, depth) => [`data/c${depth}`, `include c${depth + 1}`]);
  const { warnings } = await discoverAmong({
    ...OWN_FILES,
    ...Object.fromEntries(chain),
    'data/postgresql.conf': "include gone\ninclude 'postgresql.conf'\ninclude c0\ninclude '../fifo'",
  });
  expect(warnings).toEqual([
    expect.stringContaining('data/gone is NOT in the backup: it does not exist'),
    expect.stringContaining('it includes itself'),
    expect.stringContaining('data/c10 is NOT in the backup: includes nest more than 10 deep'),
    expect.stringContaining('fifo is NOT in the backup: it is not a regular file'),
  ]);
});

test('paths from a server that knows its data directory by another name are translated', async () => {
  const found = await discoverAmong(OWN_FILES, async () => [
    { name: 'data_directory', setting: '/container/data' },
    { name: 'config_file', setting: '/container/data/postgresql.conf' },
  ]);
  expect(found).toMatchObject({ locations: { configFile: 'data/postgresql.conf' }, externalFiles: [], warnings: [] });
});

test.each(['IN ROLE pg_read_all_settings', ''])('a running server raises no error for a role %s', async (grant) => {
  const cluster = await startCluster();
  await writeFiles(root, { 'extra.conf': '' });
  await appendFile(join(cluster.dir, 'postgresql.conf'), `include '${root}/extra.conf'\n`);
  await cluster.sql(`CREATE ROLE backup ${grant}`);

  const query = (sql: string) => cluster.sql(`SET ROLE backup; ${sql}`);
  const found = await discoverConfig({ dir: cluster.dir, query, warn: expect.fail });

  expect(found.locations.hbaFile).toBe(join(cluster.dir, 'pg_hba.conf'));
  expect(found.externalFiles).toEqual([join(root, 'extra.conf')]);
});
