import { expect, test } from 'vitest';
import { namesToBackUp } from '../../src/postgres/file-classes.js';

const kept = (directory: string, names: string[]) => namesToBackUp(directory, names, { isRunning: true });

test.each([
  'pg_dynshmem',
  'pg_notify',
  'pg_replslot',
  'pg_serial',
  'pg_snapshots',
  'pg_stat_tmp',
  'pg_subtrans',
  'pg_wal',
])('%s is kept without its files', (directory) => {
  expect(kept('', [directory])).toEqual([directory]);
  expect(kept(directory, ['0000', '000000010000000000000001'])).toEqual([]);
});

test('what describes the running server or an earlier restore is left out', () => {
  const ofServer = ['postmaster.pid', 'postmaster.opts', 'postgresql.auto.conf.tmp', 'current_logfiles.tmp'];
  const ofBackup = ['backup_label', 'backup_label.old', 'tablespace_map', 'backup_manifest'];
  const lasting = ['postgresql.auto.conf', 'current_logfiles', 'unknown'];
  expect(kept('', [...ofServer, ...ofBackup, 'recovery.signal', 'standby.signal', ...lasting])).toEqual(lasting);
});

test.each(['global', 'base', 'base/5', 'pg_tblspc/7/PG_18_1'])(
  'caches and temporary files in %s are left out',
  (path) => {
    expect(kept(path, ['pg_internal.init', 'pg_internal.init.77', 'pgsql_tmp', 'pgsql_tmp9.0', '16'])).toEqual(['16']);
  },
);
