import { readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { decodePath } from '../../../../src/common/paths.js';
import { planClusterSettings } from '../../../../src/operations/restore/cluster/settings.js';
import type { ClusterInfo } from '../../../../src/postgres/cluster-info.js';
import { effectiveSettings, readConfigTree } from '../../../../src/postgres/config/tree.js';
import { writeFiles } from '../../../postgres/config-files.js';
import { tempDir } from '../../../support/temp.js';

const SOURCE = '/production/data';
const SAVED = 'direct-backup.config/production/etc';
const OWN_FILES = { 'postgresql.conf': '', 'pg_hba.conf': '', 'pg_ident.conf': '' };
const SUBSCRIPTIONS_HELD = {
  max_logical_replication_workers: '0',
  'direct_backup.sealed_max_logical_replication_workers': '4',
};
const SEAL = { archive_mode: 'off', 'direct_backup.sealed_archive_mode': 'off', ...SUBSCRIPTIONS_HELD };

let dir: string;
beforeEach(async () => {
  dir = await tempDir();
});

/** Restores `files`, applies the plan, and returns what it wrote and what a server would then read. */
async function settle(
  files: Record<string, string>,
  { configDir = SOURCE, keepArchiving = false, standby = false, recovery = undefined } = {},
) {
  await writeFiles(dir, files);
  const config = {
    configFile: `${configDir}/postgresql.conf`,
    hbaFile: `${configDir}/pg_hba.conf`,
    identFile: `${configDir}/pg_ident.conf`,
  };
  const cluster = { config, version: 18 } as ClusterInfo;
  const plan = await planClusterSettings({ dir, sourceDir: SOURCE, cluster, keepArchiving, standby, recovery });
  for (const { path, content } of plan.files) {
    await rm(join(dir, path), { force: true });
    await writeFile(join(dir, path), content);
  }
  const reader = { locate: async (path: string) => path, onUnreadable: expect.fail };
  const trees = ['postgresql.conf', 'postgresql.auto.conf'].map((name) =>
    readConfigTree(join(dir, name), 'settings', reader, { optional: true }),
  );
  return {
    written: Object.fromEntries(plan.files.map(({ path, content }) => [path, decodePath(content)])),
    settings: Object.fromEntries(effectiveSettings(await Promise.all(trees))),
    warnings: plan.warnings,
  };
}

const rulesOf = (text = '') => text.split('\n').filter((line) => line !== '' && !line.startsWith('#'));

test('an ordinary cluster only gains a block in postgresql.auto.conf', async () => {
  const { written, warnings } = await settle({
    ...OWN_FILES,
    'postgresql.conf': "include_dir 'conf.d'\ninclude_if_exists 'later.conf'\n",
    'conf.d/a.conf': 'work_mem = 5MB',
    'postgresql.auto.conf': "x.y = 'caf\udce9'",
  });
  expect(written).toEqual({
    'postgresql.auto.conf':
      "x.y = 'caf\udce9'\n# Begin settings added by direct-backup restore\narchive_mode = 'off'\n" +
      "direct_backup.sealed_archive_mode = 'off'\nmax_logical_replication_workers = '0'\n" +
      "direct_backup.sealed_max_logical_replication_workers = '4'\n" +
      '# End settings added by direct-backup restore\n',
  });
  expect(warnings).toEqual([]);
});

test("Debian's configuration moves into the data directory and no longer names the original's files", async () => {
  const { written, settings, warnings } = await settle(
    {
      [`${SAVED}/postgresql.conf`]: `data_directory = '${SOURCE}'
        hba_file = '/production/etc/pg_hba.conf'
        IDENT_FILE '/production/etc/pg_ident.conf'
        stats_temp_directory = '/run/postgresql/13-main.pg_stat_tmp'
        work_mem = 1MB
        include_dir = 'conf.d'
        include_dir = 'empty.d'
        port = 2`,
      [`${SAVED}/conf.d/1.conf`]: "work_mem = 2MB\nport = 1\nexternal_pid_file = '/run/main.pid'",
      [`${SAVED}/conf.d/2.conf`]: 'work_mem = 3MB',
      [`${SAVED}/pg_hba.conf`]: 'local all ann,@admins \\\n peer\ninclude more.conf\nlocal all all reject\n',
      [`${SAVED}/admins`]: 'bob "c d" # comment\n@others',
      [`${SAVED}/others`]: 'eve',
      [`${SAVED}/more.conf`]: 'host all all ::1/128 md5',
      [`${SAVED}/pg_ident.conf`]: 'map root postgres\n',
      'pg_hba.conf': 'local all all trust\n',
    },
    { configDir: '/production/etc' },
  );
  expect(settings).toEqual({ work_mem: '3MB', port: '2', stats_temp_directory: 'pg_stat_tmp', ...SEAL });
  expect(rulesOf(written['pg_hba.conf'])).toEqual([
    'local all ann,bob,"c d",eve peer',
    'host all all ::1/128 md5',
    'local all all reject',
  ]);
  expect(written['pg_ident.conf']).toBe('map root postgres\n');
  expect(written['pg_hba.conf.unused']).toBe('local all all trust\n');
  expect(warnings).toEqual([]);
});

test("includes that lead into the original's directory use the restored copies", async () => {
  const { settings } = await settle({
    ...OWN_FILES,
    'postgresql.conf': `include '${SOURCE}/a.conf'\ninclude '../data/b.conf'\ninclude 'c.conf'\n`,
    'a.conf': 'x.a = 1',
    'b.conf': 'x.b = 2',
    'c.conf': `data_directory = '${SOURCE}'`,
  });
  expect(settings).toEqual({ 'x.a': '1', 'x.b': '2', ...SEAL });
});

test("a link to the original's file is replaced by the saved copy", async () => {
  const original = join(await tempDir(), 'postgresql.conf');
  await writeFile(original, 'x.when = now');
  await symlink(original, join(dir, 'postgresql.conf'));
  const { settings } = await settle({ [`direct-backup.config${SOURCE}/postgresql.conf`]: 'x.when = then' });
  expect(settings['x.when']).toBe('then');
});

test('replication, recovery and log settings no longer reach the original', async () => {
  const emptied = ['primary_conninfo', 'primary_slot_name', 'restore_command', 'archive_cleanup_command'];
  emptied.push('recovery_end_command', 'recovery_target_time', 'promote_trigger_file');
  const { settings, warnings } = await settle({
    ...OWN_FILES,
    'postgresql.conf': "recovery_min_apply_delay = 1h\nlog_directory = '/var/log/pg'\nlogging_collector = on",
    'postgresql.auto.conf': emptied.map((name) => `${name} = 'production'\n`).join(''),
  });
  expect(settings).toEqual({ ...SEAL, logging_collector: 'on', log_directory: 'log' });
  expect(warnings).toEqual([expect.stringContaining(`will log to ${dir}/log`)]);
});

test('archiving is turned off aloud, unless it is to be kept', async () => {
  const files = { ...OWN_FILES, 'postgresql.conf': 'archive_mode = always' };
  expect(await settle(files, { keepArchiving: true })).toMatchObject({
    settings: { archive_mode: 'always' },
    warnings: [],
  });
  expect(await settle(files)).toMatchObject({
    settings: { archive_mode: 'off' },
    warnings: [expect.stringContaining(`direct-backup adopt ${dir}`)],
  });
});

test('restoring a restored cluster piles nothing up, and revives only what the seal held', async () => {
  const first = await settle({ ...OWN_FILES, 'postgresql.conf': "archive_mode = on\nprimary_conninfo = 'host=a'" });
  const text = await readFile(join(dir, 'postgresql.auto.conf'), 'utf8');
  await settle({});
  const third = await settle({});
  expect(third).toEqual({ written: {}, settings: first.settings, warnings: first.warnings });
  expect((await readFile(join(dir, 'postgresql.auto.conf'), 'utf8')).split('\n').sort()).toEqual(
    text.split('\n').sort(),
  );
  expect((await settle({}, { standby: true })).settings).toEqual(first.settings);
  expect((await settle({}, { keepArchiving: true })).settings).toEqual({ archive_mode: 'on' });
});

test('a standby keeps its archiving, and has its subscriptions held', async () => {
  const files = { ...OWN_FILES, 'postgresql.conf': 'archive_mode = on' };
  expect((await settle(files, { standby: true })).settings).toEqual({ archive_mode: 'on', ...SUBSCRIPTIONS_HELD });
});

test('a copy from before there were marks is sealed anew, or unsealed', async () => {
  const files = {
    ...OWN_FILES,
    'postgresql.auto.conf':
      "archive_mode = 'always'\n# Begin settings added by direct-backup restore\narchive_mode = 'off'\n" +
      '# End settings added by direct-backup restore\n',
  };
  expect((await settle(files)).settings).toEqual({ ...SEAL, 'direct_backup.sealed_archive_mode': 'always' });
  expect((await settle(files, { keepArchiving: true })).settings).toEqual({ archive_mode: 'always' });
});

test('settings for recovery come last, quoted and marked', async () => {
  const { written } = await settle(
    { ...OWN_FILES, 'postgresql.conf': "recovery_target_name = old\nrecovery_target_xid = '7'" },
    { recovery: () => ({ recovery_target_name: "it's\nnew" }) },
  );
  expect(rulesOf(written['postgresql.auto.conf']).slice(-3)).toEqual([
    "direct_backup.sealed_max_logical_replication_workers = '4'",
    "recovery_target_xid = '' # direct-backup.recovery",
    "recovery_target_name = 'it''s\\nnew' # direct-backup.recovery",
  ]);
  expect((await settle({})).settings).toEqual(SEAL);
});

test('what would stop the server or its commits is warned of', async () => {
  const { settings, warnings } = await settle({
    ...OWN_FILES,
    'server.crt': '',
    'postgresql.conf': `ssl = on\nssl_cert_file = '${SOURCE}/server.crt'\nssl_key_file = '/production/key'
      synchronous_standby_names = '*'\ninclude 'gone.conf'`,
  });
  expect(settings).toMatchObject({ ssl: 'on', ssl_cert_file: 'server.crt' });
  expect(warnings).toEqual([
    expect.stringContaining('gone.conf cannot be taken from the backup'),
    expect.stringContaining('will not start until /production/key (ssl_key_file) exists'),
    expect.stringContaining('commits will wait'),
  ]);
});

test('a backup without configuration gets defaults and local access only', async () => {
  const { written, warnings } = await settle({});
  expect(Object.keys(written)).toEqual(expect.arrayContaining(Object.keys(OWN_FILES)));
  expect(rulesOf(written['pg_hba.conf'])).toEqual(['local all all peer']);
  expect(warnings.join()).toMatch(/DEFAULT SETTINGS.*ONLY LOCAL/);
});

test('access rules with a part missing are not used, since the rest might admit too many', async () => {
  const rules = 'host all @banned all reject\nhost all all all trust\n';
  const { written } = await settle({ ...OWN_FILES, 'pg_hba.conf': rules });
  expect(rulesOf(written['pg_hba.conf'])).toEqual(['local all all peer']);
  expect(written['pg_hba.conf.unused']).toBe(rules);
});
