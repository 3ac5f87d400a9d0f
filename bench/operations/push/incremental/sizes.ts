import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { type PushResult, push } from 'direct-backup';
import { PostgresServer } from '../../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../../../test/support/servers/scratch.js';
import { findOnPath } from '../../../../test/support/servers/tools.js';
import { copyContents } from '../../../datasets/dataset.js';
import { MIB } from '../../../report/units.js';
import { dataFiles, filesUnder, totalBytes } from '../../../support/files.js';
import { measureCommand } from '../../../support/process-tree.js';
import { STORES, type Store } from '../../../support/stores.js';
import { type Arena, BASELINE_CONTENDER } from '../contenders.js';
import type { PushFigures, Sizes } from './report.js';

/** The first pgBackRest that has block incrementals. */
const PEER_VERSION_MIN = '2.46';
/** A push does not trust the timestamps of files that were written just before its parent began. */
const SETTLE_MS = 3000;

/** Changes about 2.5% of the data set's pages, and other rows in each round. */
export function scatteredUpdate(round: number): string {
  const hash = `hashint8(id + ${round * 100_000_000})`;
  return `UPDATE orders SET items = items + 1 WHERE ${hash} % 2000 = 0;
    UPDATE events SET user_id = user_id + 1 WHERE ${hash} % 3000 = 0`;
}

/** Backs up a running copy of the cluster in full, again unchanged, and again after scattered updates. */
export async function measureSizes(clusterDir: string, parent: string): Promise<Sizes> {
  const scratch = await makeScratch('trial', parent);
  const [dir, workDir] = [await makeOwnedScratch('cluster', scratch), await makeOwnedScratch('work', scratch)];
  await copyContents(clusterDir, dir);
  await setTimeout(SETTLE_MS);
  const version = await peerVersion();
  const settings = { autovacuum: 'off', ...(version && BASELINE_CONTENDER.serverSettings?.(workDir)) };
  const server = await PostgresServer.start(dir, { scratch, settings });
  const ours = { server, workDir, store: await STORES.directory(scratch) };
  const peer = { server, workDir, store: await STORES.directory(scratch) };
  try {
    if (version) await BASELINE_CONTENDER.prepare?.(peer);
    const full = await measurePush(ours, { full: true });
    const unchanged = await measurePush(ours);
    if (version) await pushPeer(peer, 'full');
    await server.sql(scatteredUpdate(0));
    const scattered = await measurePush(ours);
    return { full, unchanged, scattered, peer: version ? { version, storedMiB: await pushPeer(peer, 'incr') } : null };
  } finally {
    await server.remove();
    await removeScratch(scratch);
  }
}

/** In this process: nothing here is timed, and starting hundreds of commands would take minutes. */
export function runPush({ server, store }: Arena, { full = false } = {}): Promise<PushResult> {
  return push({ dir: server.dir, dbname: server.conninfo, repos: [repositoryUrl(store)], full });
}

export function repositoryUrl({ url, bucket }: Store): string {
  return bucket?.caFile ? `${url}&ca-file=${encodeURIComponent(bucket.caFile)}` : url;
}

/** The tool does not mark its own work: what it stored is how much the repository grew. */
export async function measurePush(arena: Arena, options = { full: false }): Promise<PushFigures> {
  const before = await arena.store.storedBytes();
  const { changes, bytesRead, compaction } = await runPush(arena, options);
  return {
    method: changes?.method ?? 'full',
    dataMiB: totalBytes(await dataFiles(arena.server.dir)) / MIB,
    readMiB: (bytesRead - compaction.bytesRead) / MIB,
    storedMiB: ((await arena.store.storedBytes()) - before - compaction.bytesStored) / MIB,
  };
}

/** Null unless there is a pgBackRest with block incrementals. */
async function peerVersion(): Promise<string | null> {
  const version = findOnPath('pgbackrest') && (await BASELINE_CONTENDER.version?.());
  const number = /\d+\.\d+/.exec(version ?? '')?.[0] ?? '0';
  return version && number.localeCompare(PEER_VERSION_MIN, 'en', { numeric: true }) >= 0 ? version : null;
}

/** Returns the MiB that the backup added, WAL aside. */
async function pushPeer(arena: Arena, type: 'full' | 'incr'): Promise<number> {
  const storedBytes = async (): Promise<number> => totalBytes(await filesUnder(join(arena.store.url, 'backup')));
  const before = await storedBytes();
  const command = BASELINE_CONTENDER.push(arena);
  const args = command.args.filter((arg) => !arg.startsWith('--type='));
  await measureCommand({ ...command, args: [...args, `--type=${type}`, '--repo1-block'] });
  return ((await storedBytes()) - before) / MIB;
}
