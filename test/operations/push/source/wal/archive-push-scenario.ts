import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect } from 'vitest';
import { init } from '../../../../../src/index.js';
import { type Cluster, startCluster } from '../../../../support/cluster.js';
import type { Settings } from '../../../../support/servers/postgres-server.js';
import { makeOwnedScratch } from '../../../../support/servers/scratch.js';
import { tempDir } from '../../../../support/temp.js';
import { expectNumbers, restoreAndStart, valueIn, waitUntil } from '../../scenario.js';

const LAUNCHER = fileURLToPath(new URL('../../../../../bin/direct-backup', import.meta.url));

export function walPush(repo: string, options = '') {
  return `DIRECT_BACKUP_NODE='${process.execPath}' '${LAUNCHER}' wal-push --repo '${repo}' ${options} %p`;
}

/** A directory that the server can write to. */
export async function ownedDir() {
  return makeOwnedScratch('owned', await tempDir());
}

export async function newRepository() {
  return (await init({ repo: await ownedDir() })).url;
}

export function startArchiving(
  command: string,
  { version = undefined, templates = false, settings = {} as Settings } = {},
) {
  return startCluster({
    version,
    templates,
    initdbArgs: ['--wal-segsize=1'],
    settings: { archive_mode: 'on', archive_command: command, autovacuum: 'off', ...settings },
  });
}

export async function setArchiveCommand(cluster: Cluster, command: string) {
  await cluster.sql(`ALTER SYSTEM SET archive_command = $$${command}$$`);
  await cluster.sql('SELECT pg_reload_conf()');
  await waitUntil(cluster, `current_setting('archive_command') = $$${command}$$`);
}

/** Returns the name of the segment that it finished. */
export async function finishSegment(cluster: Cluster): Promise<string> {
  await cluster.sql('SELECT pg_current_xact_id()');
  return valueIn(cluster, 'pg_walfile_name(pg_switch_wal())');
}

export async function archiveSegment(cluster: Cluster) {
  const name = await finishSegment(cluster);
  await waitUntil(cluster, `SELECT last_archived_wal >= '${name}' FROM pg_stat_archiver`);
  return name;
}

/** The paths of the files in a directory repository's archive, by WAL name. */
export function archivedFiles(repo: string) {
  const paths = readdirSync(repo, { recursive: true, encoding: 'utf8' });
  const files = paths.filter((path) => /^wal\/.*\/([0-9A-F]{24}|[0-9A-F]{8}\.history)$/.test(path)).sort();
  return new Map(files.map((path) => [basename(path), join(repo, path)]));
}

export async function expectRestorable(cluster: Cluster, repo: string, table = 'numbers') {
  const restored = await restoreAndStart(cluster, repo, { toBackupEnd: true });
  await expectNumbers(restored, table);
  expect(await valueIn(restored, 'pg_is_in_recovery()')).toBe(false);
}
