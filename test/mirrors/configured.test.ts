import { randomBytes } from 'node:crypto';
import { chown, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { cliLine, runJson } from '../cli/scenario.js';
import { startCluster, startClusterAt } from '../support/cluster.js';
import { s3Bucket } from '../support/s3.js';

const PATIENTLY = { timeout: 60_000, interval: 100 };

test('a file alone sends backups and WAL to a directory and an encrypted bucket, which recovers by name', async () => {
  const cluster = await startCluster({ settings: { archive_mode: 'on' } });
  const { bucket, prefix, endpoint } = await s3Bucket();
  const dir = await cluster.ownedDir();
  const config = join(dir, 'config.toml');
  await writeFile(join(dir, 'far.key'), randomBytes(32).toString('hex'), { mode: 0o600 });
  await chown(join(dir, 'far.key'), cluster.owner.uid, cluster.owner.gid);
  await writeFile(
    config,
    `dbname = "${cluster.conninfo}"
    [repo.near]
    url = "near"
    key-file = "none"
    [repo.far]
    url = "s3://${bucket}/${prefix}"
    endpoint = "${endpoint}"
    path-style = true
    key-file = "far.key"`,
  );
  const run = (...args) => runJson([...args, '--config', config], { uid: cluster.owner.uid });

  expect((await run('init')).repos).toMatchObject([{ encrypted: false }, { encrypted: true }]);
  await cluster.sql(`ALTER SYSTEM SET archive_command = $$${cliLine(['wal-push', '--config', config, '%p'])}$$`);
  await cluster.sql('SELECT pg_reload_conf()');
  await run('push', cluster.dir);
  await cluster.sql("CREATE TABLE events AS SELECT 'after the backup' AS event");
  const [{ last }] = await cluster.sql('SELECT pg_walfile_name(pg_switch_wal()) AS last');
  const archiver = 'SELECT last_archived_wal AS last FROM pg_stat_archiver';
  await vi.waitFor(async () => expect(await cluster.sql(archiver)).toEqual([{ last }]), PATIENTLY);

  const target = join(await cluster.ownedDir(), 'restored');
  await run('restore', target, '--repo', 'far');
  const restored = await startClusterAt(target);
  const events = () => restored.sql('SELECT event FROM events');
  await vi.waitFor(async () => expect(await events()).toEqual([{ event: 'after the backup' }]), PATIENTLY);
});
