import { spawn } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect } from 'vitest';
import { WalArchive } from '../../../src/archive/archive.js';
import { inspectDataDirectory } from '../../../src/postgres/data-directory.js';
import { Repository } from '../../../src/repository/repository.js';
import { openStorage } from '../../../src/storage/open.js';
import { cleanUpLater } from '../../support/cleanup.js';
import { startCluster } from '../../support/cluster.js';
import { outcomeOf } from '../../support/servers/processes.js';

export const LAUNCHER = fileURLToPath(new URL('../../../bin/direct-backup', import.meta.url));
export const walFetch = (repo: string) =>
  `DIRECT_BACKUP_NODE=${process.execPath} ${LAUNCHER} wal-fetch --repo ${repo} %f "%p"`;
export const RESTORED = 'pg_wal/RECOVERYXLOG';
export const PATIENTLY = { timeout: 60_000 };

export type Scenario = Awaited<ReturnType<typeof archivingCluster>>;

/** A server whose WAL waits for the archiver, and a new repository: a directory, unless `repo` is given. */
export async function archivingCluster(
  options: { repo?: string; version?: number; segmentMiB?: number; distinct?: boolean } = {},
) {
  const cluster = await startCluster({
    version: options.version,
    distinct: options.distinct,
    initdbArgs: [`--wal-segsize=${options.segmentMiB ?? 1}`],
    settings: { archive_mode: 'on', archive_command: '', wal_keep_size: '1GB', autovacuum: 'off' },
  });
  const scratch = await cluster.ownedDir();
  const repo = options.repo ?? join(scratch, 'repository');
  const startsFile = join(scratch, 'starts');
  const countingNode = join(scratch, 'node');
  await writeFile(countingNode, `#!/bin/sh\necho >>${startsFile}\nexec ${process.execPath} "$@"\n`, { mode: 0o755 });

  /** Runs the launcher as PostgreSQL would. */
  const launch = (args: string[], env: NodeJS.ProcessEnv = {}) =>
    outcomeOf(
      spawn(LAUNCHER, args, {
        cwd: cluster.dir,
        uid: cluster.owner.uid,
        gid: cluster.owner.gid,
        env: { ...process.env, XDG_STATE_HOME: scratch, DIRECT_BACKUP_NODE: countingNode, ...env },
      }),
    );
  expect(await launch(['init', '--repo', repo])).toMatchObject({ status: 0 });
  const nodeStartsEver = () => readFileSync(startsFile, 'utf8').length;

  const storage = await openStorage({ url: repo });
  cleanUpLater(() => storage.close());
  const repository = new Repository(storage, new AbortController().signal);
  await repository.mustExist();
  const data = await inspectDataDirectory(cluster.dir);
  if (!data) throw new Error('the cluster has no data directory');
  const archive = new WalArchive(repository, data.control.systemId, cluster.version);
  const walPath = (name: string) => join(cluster.dir, 'pg_wal', name);
  const waiting = async () =>
    (await readdir(walPath('archive_status'))).flatMap((name) => /^(.*)\.ready$/.exec(name)?.[1] ?? []).sort();

  return {
    cluster,
    data,
    repo,
    repository,
    archive,
    scratch,
    launch,
    walPath,
    waiting,
    command: `DIRECT_BACKUP_NODE=${countingNode} ${LAUNCHER}`,
    nodeStarts: () => nodeStartsEver() - 1,
    archived: async () => [...(await archive.list()).names()],
    push: (name: string, ...flags: string[]) => launch(['wal-push', '--repo', repo, ...flags, `pg_wal/${name}`]),
    fetch: (name: string, ...flags: string[]) => launch(['wal-fetch', '--repo', repo, ...flags, name, RESTORED]),
    /** Whether the last fetch gave the bytes that pg_wal has under this name. */
    restoredIs: (name: string) =>
      existsSync(join(cluster.dir, RESTORED)) &&
      readFileSync(join(cluster.dir, RESTORED)).equals(readFileSync(walPath(name))),
    /** Finishes this many more segments, each with a row of `marks`, and returns all that wait for the archiver. */
    async finishSegments(count: number) {
      await cluster.sql('CREATE TABLE IF NOT EXISTS marks (n int)');
      for (let n = 0; n < count; n++) {
        await cluster.sql('INSERT INTO marks VALUES ($1)', [n]);
        await cluster.sql('SELECT pg_switch_wal()');
      }
      return waiting();
    },
  };
}

/** Flips a bit in the middle of a file. */
export async function flipBit(path: string) {
  const bytes = readFileSync(path);
  const at = bytes.length >> 1;
  bytes.writeUInt8(bytes.readUInt8(at) ^ 1, at);
  await writeFile(path, bytes);
}
