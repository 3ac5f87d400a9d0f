import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, realpathSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { parseLsn } from '../../../src/postgres/wal/lsn.js';
import { valueIn, waitUntil } from '../../operations/push/scenario.js';
import {
  archivedFiles,
  ownedDir,
  setArchiveCommand,
  walPush,
} from '../../operations/push/source/wal/archive-push-scenario.js';
import { startService } from '../../operations/wal-stream/service.js';
import { archived } from '../../recovery/story.js';
import { runCli } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';
import { type Estate, expectHoldings } from './estate.js';
import { type Commit, SEGMENT_BYTES, segmentAt } from './past.js';

const TABLESPACES_MAX = 3;
const LIMITS = ['max_connections', 'max_prepared_transactions', 'max_locks_per_transaction'];

export const HARMS = ['torn', 'deleted', 'emptied'] as const;

/** With a table of the same name. */
export async function createTablespace(estate: Estate): Promise<void> {
  if (estate.holdings.tablespaces.length >= TABLESPACES_MAX) await dropTablespace(estate);
  const { tables, tablespaces: before } = estate.holdings;
  const [name, location] = [`space${estate.freshNumber()}`, await ownedDir()];
  const tablespaces = [...before, name];
  await estate.commit(`CREATE TABLESPACE ${name} LOCATION '${location}'`, { tables, tablespaces }, location);
  await estate.commit(`CREATE TABLE ${name} (LIKE ledger) TABLESPACE ${name}`, {
    tables: { ...tables, [name]: [] },
    tablespaces,
  });
  estate.count('tablespaces created');
  await estate.write();
}

export async function dropTablespace(estate: Estate): Promise<void> {
  if (estate.holdings.tablespaces.length === 0) await createTablespace(estate);
  const { tables, tablespaces } = estate.holdings;
  const name = estate.dice.pick(tablespaces);
  if (name in tables) await estate.commit(`ALTER TABLE ${name} SET TABLESPACE pg_default`, { tables, tablespaces });
  await estate.commit(`DROP TABLESPACE ${name}`, { tables, tablespaces: tablespaces.filter((each) => each !== name) });
  estate.count('tablespaces dropped');
  await estate.write();
}

/** Above what any backup so far was made with. */
export async function raiseLimits(estate: Estate): Promise<void> {
  const { dice, server } = estate;
  for (const name of LIMITS)
    await server.sql(
      `ALTER SYSTEM SET ${name} = ${Number(await valueIn(server, `current_setting('${name}')`)) + dice.between(1, 9)}`,
    );
  await server.stop();
  await server.start();
  const slots = Number(await valueIn(server, "current_setting('max_prepared_transactions')"));
  const names = Array.from({ length: slots }, () => `'p${estate.freshNumber()}'`);
  const prepares = names.flatMap((name) => ['BEGIN', 'SELECT txid_current()', `PREPARE TRANSACTION ${name}`]);
  await estate.commit([...prepares, ...names.map((name) => `COMMIT PREPARED ${name}`)], estate.holdings);
  estate.count('raises of limits');
  await estate.write();
}

/** Puts back a copy of the stopped cluster, which then writes a second history under the same timeline number. */
export async function rollBackSnapshot(estate: Estate): Promise<void> {
  const { dice, server, repo, head } = estate;
  await server.stop();
  const links = readdirSync(join(server.dir, 'pg_tblspc')).map((oid) => join(server.dir, 'pg_tblspc', oid));
  const dirs = [server.dir, ...links.map((link) => realpathSync(link))];
  const snapshot = await tempDir();
  for (const [number, dir] of dirs.entries()) execFileSync('cp', ['-a', dir, `${snapshot}/${number}`]);
  await server.start();
  await estate.write();
  if (dice.oneIn(2)) await estate.backUp();
  await estate.write();
  await server.stop();

  for (const [number, dir] of dirs.entries()) {
    rmSync(dir, { recursive: true });
    execFileSync('cp', ['-a', `${snapshot}/${number}`, dir]);
  }
  await server.start();
  Object.assign(estate, { head, copiedTablespaces: dirs.slice(1) });
  await expectHoldings(server, head.holdings, 'the rows of the snapshot');
  const taken = archivedFiles(repo);
  await setArchiveCommand(server, `${walPush(repo)} || true`);
  while (taken.has(await valueIn(server, 'pg_walfile_name(pg_current_wal_insert_lsn())'))) {
    (await estate.insert()).isLost = true;
    await archived(server);
  }
  await setArchiveCommand(server, walPush(repo));
  estate.count('snapshots rolled back');
  await estate.write();
}

/** Kills the server and its wal-stream at once. Returns the last commits, which no segment switch has followed. */
export async function loseStreamingHost(estate: Estate): Promise<Commit[]> {
  const { dice, server, repo } = estate;
  // Only then does it confirm what it has stored.
  const service = startService(server, repo, '--synchronous');
  const commits: Commit[] = [];
  for (let left = dice.between(2, 5); left > 0; left--) commits.push(await estate.insert());
  const lsn = await valueIn(server, 'pg_current_wal_flush_lsn()');
  await waitUntil(server, `EXISTS (SELECT FROM pg_stat_replication WHERE flush_lsn >= '${lsn}')`).catch((error) => {
    throw new Error(`wal-stream has not stored ${lsn}:\n${service.log()}`, { cause: error });
  });
  await Promise.all([service.end('SIGKILL'), server.stop('immediate')]);
  estate.count('hosts lost while streaming');
  return commits;
}

/** Spoils one new segment in the archive, and goes on writing. Returns the commits in it and just after it. */
export async function spoilWal(estate: Estate, harm: (typeof HARMS)[number]): Promise<Commit[]> {
  const { dice, server, repo, timeline } = estate;
  const commits = [await estate.insert(), await estate.insert(), await estate.insert()];
  await archived(server);
  const cutLsn = parseLsn(dice.pick(commits).afterLsn) - BigInt(dice.between(1, 200));
  const name = segmentAt(timeline, cutLsn);
  const object = archivedFiles(repo).get(name);
  if (harm === 'emptied') truncateSync(object);
  else rmSync(object);
  if (harm === 'torn') {
    const path = join(await tempDir(), name);
    writeFileSync(path, readFileSync(join(server.dir, 'pg_wal', name)).fill(0, Number(cutLsn % SEGMENT_BYTES)));
    const pushed = await runCli(['wal-push', '--repo', repo, path], { cwd: server.dir, uid: server.owner.uid });
    expect(pushed.status, pushed.stderr).toBe(0);
  }
  estate.past.spoiled.add(name);
  estate.count(`segments ${harm}`, `${name} at ${cutLsn.toString(16)}`);
  commits.push(await estate.insert());
  await archived(server);
  return commits;
}
