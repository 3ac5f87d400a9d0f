import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { crc32c } from '../../src/common/crc32c.js';
import { adopt, drill, list, prune, push, restore, status, verify, walPush } from '../../src/index.js';
import { readControlFile } from '../../src/postgres/control-file.js';
import { factsOf, VERSIONS, type VersionFacts } from '../../src/postgres/versions.js';
import { parseLsn } from '../../src/postgres/wal/lsn.js';
import { newPath } from '../operations/push/scenario.js';
import { beginStory, closeSegment } from '../server/story.js';
import { runCli } from '../support/cli.js';
import { DEFAULT_VERSION, POSTGRES_VERSIONS, startCluster } from '../support/cluster.js';
import { tempDir } from '../support/temp.js';
import { describeTree } from '../support/trees.js';

test.each(POSTGRES_VERSIONS)("the row of PostgreSQL %i agrees with the server's own word", async (version) => {
  const limits = {
    max_connections: 41,
    max_worker_processes: 5,
    max_wal_senders: 3,
    max_prepared_transactions: 7,
    max_locks_per_transaction: 77,
  };
  const settings = { ...limits, wal_level: 'logical', wal_log_hints: 'on', track_commit_timestamp: 'on' };
  const cluster = await startCluster({ version, settings: { ...settings, autovacuum: 'off' } });
  await cluster.sql('CHECKPOINT');
  const facts = factsOf(version);
  const control = await readControlFile(cluster.dir);

  const [told] = await cluster.sql('SELECT * FROM pg_control_system(), pg_control_checkpoint(), pg_control_init()');
  expect(control).toMatchObject({
    layout: { version: told.pg_control_version },
    systemId: told.system_identifier,
    catalogVersion: told.catalog_version_no,
    state: 'in production',
    modifiedAt: told.pg_control_last_modified,
    checkpointLsn: parseLsn(told.checkpoint_lsn),
    checkpointAt: told.checkpoint_time,
    redoLsn: parseLsn(told.redo_lsn),
    timeline: told.timeline_id,
    nextXid: BigInt(told.next_xid.replace('0:', '')),
    isRestoring: false,
    pageSize: told.database_block_size,
    blocksPerSegment: told.blocks_per_segment,
    walSegmentSize: told.bytes_per_wal_segment,
    checksums: true,
    walLevel: 'logical',
    logsHints: true,
    tracksCommitTimes: true,
    limits,
  });
  expect((await readFile(join(cluster.dir, 'pg_wal', told.redo_wal_file))).readUInt16LE(0)).toBe(facts.walMagic);

  const rows = await cluster.sql('SELECT name, boot_val FROM pg_settings');
  const defaults = new Map(rows.map((row) => [row.name, Number(row.boot_val)]));
  expect(facts).toMatchObject({
    limitDefaults: Object.fromEntries(Object.keys(limits).map((name) => [name, defaults.get(name)])),
    hasWalSummaries: defaults.has('summarize_wal'),
    hasEventTriggersSetting: defaults.has('event_triggers'),
    hasOriginsLimit: defaults.has('max_active_replication_origins'),
    hasHostsFile: defaults.has('hosts_file'),
  });
});

test('every command refuses a version or a layout that has no row, and changes nothing', async () => {
  const { cluster, repo, backUp } = await beginStory(DEFAULT_VERSION);
  await backUp();
  const segment = await closeSegment(cluster);
  await cluster.stop();
  const { dir } = cluster;
  const { bytes, layout } = await readControlFile(dir);
  const controlOf = (version: number, crcAt: number) => {
    const changed = Buffer.from(bytes);
    changed.writeUInt32LE(version, 8);
    changed.writeUInt32LE(crc32c(changed.subarray(0, crcAt)), crcAt);
    return changed;
  };
  const wal = await readFile(join(dir, 'pg_wal', segment));
  const stored = describeTree(repo);
  const calls = {
    push: () => push({ dir, repos: [repo] }),
    walPush: () => walPush({ dir, repos: [repo], path: `pg_wal/${segment}` }),
    status: () => status({ dir, repo }),
    adopt: () => adopt({ dir }),
  };

  for (const [path, content, message] of [
    ['PG_VERSION', '99\n', 'says "99"'],
    ['PG_VERSION', cluster.version === 19 ? '18\n' : '19\n', `has layout version ${layout.version}, but`],
    ['global/pg_control', controlOf(1903, 320), 'has layout version 1903'],
  ] as const) {
    const original = await readFile(join(dir, path));
    await writeFile(join(dir, path), content);
    const refusal = { code: 'POSTGRES_UNSUPPORTED', message: expect.stringContaining(message) };
    for (const [name, call] of Object.entries(calls)) await expect(call(), name).rejects.toMatchObject(refusal);
    // Anything lower would tell PostgreSQL that the archive ends here.
    const fetch = await runCli(['wal-fetch', '--repo', repo, segment, 'fetched'], { cwd: dir });
    expect(fetch.status).toBeGreaterThan(125);
    await writeFile(join(dir, path), original);
  }
  await writeFile(join(dir, 'pg_wal', segment), wal.fill(0xff, 0, 1));
  await expect(calls.walPush()).rejects.toThrow('its page magic is 0xd1ff');
  expect(describeTree(repo)).toEqual(stored);
});

test("a later release's backup of an unknown version is listed, verified and kept, but not restored", async () => {
  const cluster = await startCluster();
  await cluster.stop();
  await writeFile(join(cluster.dir, 'PG_VERSION'), '99\n');
  const [repo, dir] = [await newPath(), await newPath()];
  const table = VERSIONS as Map<number, VersionFacts>;
  table.set(99, factsOf(cluster.version));
  const { id } = await push({ dir: cluster.dir, repos: [repo] }).finally(() => table.delete(99));

  const refusal = { code: 'POSTGRES_UNSUPPORTED', message: expect.stringContaining('PostgreSQL 99') };
  await expect(restore({ dir, repo })).rejects.toMatchObject(refusal);
  await expect(restore({ dir, repo, noRecover: true })).rejects.toMatchObject(refusal);
  await expect(drill({ repo, scratch: await tempDir() })).rejects.toMatchObject(refusal);
  expect(existsSync(dir)).toBe(false);
  await prune({ repo, keepLast: 1 });
  expect((await list({ repo })).backups).toMatchObject([{ id }]);
  expect(await verify({ repo })).toMatchObject({ ok: true });
});
