import { copyFileSync, mkdirSync, rmSync, statSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { encodePath } from '../../../../src/common/paths.js';
import { openSource } from '../../../../src/operations/push/source/open.js';
import type { Source, SourceEntry, SourceOptions } from '../../../../src/operations/push/source/source.js';
import { type Cluster, startClusterAt } from '../../../support/cluster.js';
import { tempDir } from '../../../support/temp.js';

export async function open(dir: string, options: Partial<SourceOptions> = {}) {
  const warnings: string[] = [];
  const signal = new AbortController().signal;
  const source = await openSource({ dir, signal, warn: (warning) => warnings.push(warning), ...options });
  onTestFinished(() => source.close());
  return { source, warnings };
}

export async function collect(entries: AsyncIterable<SourceEntry>) {
  const all: SourceEntry[] = [];
  for await (const entry of entries) all.push(entry);
  return all;
}

/** Takes a backup with plain file calls. `meanwhile` runs after the tree has been copied and before the backup stops. */
export async function copySource(
  dir: string,
  options: Partial<SourceOptions> & { meanwhile?: (source: Source) => Promise<unknown> } = {},
) {
  const { source, warnings } = await open(dir, options);
  const copy = join(await tempDir(), 'copy');
  const entries = new Map<string, SourceEntry>();
  const store = (entry: SourceEntry) => {
    expect(entries.has(entry.path), `${entry.path} is named twice`).toBe(false);
    if (entry.path) expect(entries.get(dirname(entry.path).replace(/^\.$/, ''))?.type).toBe('directory');
    entries.set(entry.path, entry);
    write(entry, encodePath(join(copy, entry.path)));
  };
  await source.begin();
  for await (const entry of source.entries()) store(entry);
  await options.meanwhile?.(source);
  for await (const entry of source.closingEntries()) store(entry);
  const info = await source.finish();
  await source.close();
  const start = () => {
    // The copy holds its tablespaces as directories; the map would link them back to the original's.
    rmSync(join(copy, 'tablespace_map'), { force: true });
    return startClusterAt(copy, { settings: info?.tablespaces.length ? { allow_in_place_tablespaces: 'on' } : {} });
  };
  return { source, info, entries, paths: [...entries.keys()], warnings, copy, start };
}

function write(entry: SourceEntry, path: Buffer) {
  if (entry.type === 'directory') mkdirSync(path, { mode: entry.mode });
  else if (entry.type === 'symlink') symlinkSync(encodePath(entry.target), path);
  else if (entry.type === 'bytes') writeFileSync(path, entry.content, { mode: entry.mode });
  else {
    try {
      copyFileSync(encodePath(entry.location), path);
      if (statSync(path).size > entry.size) truncateSync(path, entry.size);
    } catch (error) {
      if (entry.required || (error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
    }
  }
}

export async function scalar(cluster: Cluster, sql: string) {
  return Object.values((await cluster.sql(sql))[0] ?? {})[0];
}

export async function until(cluster: Cluster, sql: string) {
  await expect.poll(() => scalar(cluster, sql), { timeout: 60_000, interval: 25 }).toBe(true);
}

export async function caughtUp(standby: Cluster, primary: Cluster) {
  await until(standby, `SELECT pg_last_wal_replay_lsn() >= '${await scalar(primary, 'SELECT pg_current_wal_lsn()')}'`);
}

export async function failureOf(source: Source) {
  await expect.poll(() => source.failure.aborted, { timeout: 60_000, interval: 25 }).toBe(true);
  return source.failure.reason;
}

export function leftovers(cluster: Cluster) {
  return cluster.sql(`SELECT slot_name::text FROM pg_replication_slots WHERE temporary
    UNION ALL SELECT query FROM pg_stat_activity WHERE application_name = 'direct-backup'`);
}
