import { spawn } from 'node:child_process';
import { appendFile, cp, mkdir, readdir, rm, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type pg from 'pg';
import { successOf } from './processes.js';
import { hasClientPrograms } from './tools.js';

interface Primary {
  readonly dir: string;
  readonly version: number;
  readonly conninfo: string;
  readonly owner: { readonly uid: number; readonly gid: number };
  sql(text: string): Promise<pg.QueryResultRow[]>;
  connect(): Promise<pg.Client>;
  run(program: string, args: string[]): Promise<unknown>;
  ownedDir(): Promise<string>;
}

/** Copies a running server into `dir`, to be its standby. Tablespaces get directories of their own. */
export async function baseBackup(server: Primary, dir: string): Promise<void> {
  const tablespaces = await server.sql(
    "SELECT oid, pg_tablespace_location(oid) AS path FROM pg_tablespace WHERE spcname !~ '^pg_'",
  );
  for (const tablespace of tablespaces) tablespace.copy = await server.ownedDir();
  if (hasClientPrograms(server.version)) {
    const args = ['--pgdata', dir, '--write-recovery-conf', '--checkpoint=fast', '--no-sync', '--no-manifest'];
    const mappings = tablespaces.map(({ path, copy }) => `--tablespace-mapping=${path}=${copy}`);
    await server.run('pg_basebackup', [...args, ...mappings]);
    return;
  }

  // An older pg_basebackup refuses a newer server, so this is the manual's low-level procedure.
  const session = await server.connect();
  try {
    await session.query("SELECT pg_create_physical_replication_slot('base_backup', true, true)");
    await session.query("SELECT pg_backup_start('standby', true)");
    await copyTree(server.dir, dir, './pg_wal', './pg_replslot/*', './postmaster.*');
    for (const { oid, path, copy } of tablespaces) {
      await copyTree(path, copy);
      await rm(join(dir, 'pg_tblspc', String(oid)));
      await symlink(copy, join(dir, 'pg_tblspc', String(oid)));
    }
    for (const name of ['archive_status', 'summaries']) await mkdir(join(dir, 'pg_wal', name), { recursive: true });
    // pg_walfile_name does not work on a standby.
    const { rows } = await session.query(`
      SELECT labelfile, upper(lpad(to_hex(at >> 32), 8, '0') || lpad(to_hex(at % (1::int8 << 32) / size), 8, '0')) AS last
      FROM pg_backup_stop(false), int8(lsn - '0/1') at, pg_size_bytes(current_setting('wal_segment_size')) size`);
    await writeFile(join(dir, 'backup_label'), rows[0].labelfile);
    for (const name of await readdir(join(server.dir, 'pg_wal'))) {
      if (!name.endsWith('.history') && !(/^[0-9A-F]{24}$/.test(name) && name.slice(8) <= rows[0].last)) continue;
      await cp(join(server.dir, 'pg_wal', name), join(dir, 'pg_wal', name));
      await writeFile(join(dir, 'pg_wal/archive_status', `${name}.done`), '');
    }
  } finally {
    await session.end();
  }
  await writeFile(join(dir, 'standby.signal'), '');
  await appendFile(join(dir, 'postgresql.auto.conf'), `primary_conninfo = '${server.conninfo}'\n`);
  await successOf(spawn('chown', ['-R', `${server.owner.uid}:${server.owner.gid}`, dir]));
}

/** Files may change and vanish meanwhile. If one that mattered is lost, the standby does not start. */
async function copyTree(from: string, to: string, ...excluded: string[]): Promise<void> {
  const script = 'to=$1; shift; tar -c --ignore-failed-read "$@" . | tar -xp -C "$to"';
  await successOf(spawn('sh', ['-c', script, 'sh', to, ...excluded.map((path) => `--exclude=${path}`)], { cwd: from }));
}
