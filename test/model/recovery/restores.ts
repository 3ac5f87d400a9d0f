import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { BackupError, type RestoreOptions, type RestoreResult, restore } from '../../../src/index.js';
import { filesOf } from '../../faults/kills/site.js';
import { newPath, valueIn, waitUntil } from '../../operations/push/scenario.js';
import { archivedFiles } from '../../operations/push/source/wal/archive-push-scenario.js';
import { type Cluster, startClusterAt } from '../../support/cluster.js';
import { discard, drawPace } from '../world.js';
import { type Estate, expectHoldings } from './estate.js';
import { type Moment, microsecondsOf, wayBetween } from './past.js';
import type { Request } from './requests.js';

interface Restored {
  readonly server: Cluster;
  readonly timeline: number;
  readonly moment: Moment;
}

/** Restores beside the live cluster, and writes to every table and tablespace of the copy. */
export async function copy(estate: Estate, request: Request, { noRecover = false } = {}): Promise<void> {
  const { server: original, repo } = estate;
  const before = [filesOf(original.dir), archivedFiles(repo)];
  const restored = await restoreAndCheck(estate, request, { dir: await newPath(), noRecover });
  if (restored) {
    const { server, moment } = restored;
    for (const table of Object.keys(moment.holdings.tables)) await server.sql(`UPDATE ${table} SET n = -n`);
    for (const name of moment.holdings.tablespaces)
      await server.sql(`CREATE TABLE copy_in_${name} TABLESPACE ${name} AS SELECT 1`);
    await server.sql('SELECT pg_switch_wal()');
    await server.stop();
    await discard(server);
    estate.count(noRecover ? 'copies that the server recovered' : 'copies');
  }
  expect([filesOf(original.dir), archivedFiles(repo)], "the original's files and archive").toEqual(before);
  await expectHoldings(original, estate.holdings, "the original's rows");
}

/** Replaces the live cluster with a restore that goes on archiving. The request must be one that can be met. */
export async function rewind(estate: Estate, request: Request): Promise<void> {
  const { dice, past, server: old } = estate;
  const delta = dice.oneIn(2);
  await old.stop();
  if (!delta) await discard(old);
  const place = delta ? { dir: old.dir, delta, discardWal: true } : { dir: await newPath(), noRecover: dice.oneIn(3) };
  const { server, timeline, moment } = await restoreAndCheck(estate, request, { ...place, keepArchiving: true });

  const history = `${timeline.toString(16).toUpperCase().padStart(8, '0')}.history`;
  past.addTimeline(timeline, moment, readFileSync(join(server.dir, 'pg_wal', history), 'utf8'));
  Object.assign(estate, { server, timeline, head: moment, copiedTablespaces: [] });
  estate.count('rewinds', `to timeline ${timeline}`);
  await estate.write();
}

/** Null if it was refused, and the model knows why. */
async function restoreAndCheck(estate: Estate, request: Request, place: Partial<RestoreOptions>) {
  const result = await restoreOrExplain(estate, request, { pace: drawPace(estate), ...request.options, ...place });
  if (!result) return null;
  const { past } = estate;
  const { id, dir, recovered, recovery } = result;
  const { reachesTime, newTimeline } = recovery;
  estate.count('restores', `${id} reaches ${reachesTime} and ${recovery.endLsn} on ${recovery.timeline}`);
  estate.count(`restores to a target of kind ${recovery.target.kind}`);
  if (request.timeline !== estate.timeline) estate.count('restores along an abandoned timeline');
  expect(recovered).toBe(!place.noRecover);
  expect(recovery.timeline).toBe(request.timeline);

  const backup = past.backups.find((each) => each.id === id);
  const printed = past.after(backup, recovery.timeline).findLast(({ timeUs }) => timeUs <= microsecondsOf(reachesTime));
  const server = await startClusterAt(dir);
  if (recovered) expect(server.log()).toContain('database system was shut down at');
  else await waitUntil(server, 'NOT pg_is_in_recovery()');
  // Replay that ends between PREPARE and COMMIT leaves the transaction open, with its locks.
  for (const { gid } of await server.sql('SELECT gid FROM pg_prepared_xacts'))
    await server.sql(`ROLLBACK PREPARED '${gid}'`);
  await expectHoldings(server, printed?.holdings, `the rows of the printed moment, ${reachesTime}`);

  const moment = request.options.allowGap ? printed : request.goal;
  expect(printed.holdings, 'the printed moment is the one that was asked for').toEqual(moment.holdings);
  expect(wayBetween(request.goal, moment).length, 'it went as far as the archive leads').toBeGreaterThan(0);
  const timeline = Number.parseInt((await valueIn(server, 'pg_walfile_name(pg_current_wal_lsn())')).slice(0, 8), 16);
  expect(timeline).toBeGreaterThan(Math.max(...past.timelines.keys()));
  if (recovered) expect(newTimeline).toBe(timeline);
  return { server, timeline, moment } satisfies Restored;
}

/** Gives a tablespace a new place when the restore asks for one, as a user would, if its old place is indeed taken. */
async function restoreOrExplain(
  estate: Estate,
  request: Request,
  options: Partial<RestoreOptions>,
): Promise<RestoreResult | null> {
  estate.journal.push(`restore ${JSON.stringify(options)} begins`);
  const outcome = await restore({ repo: estate.repo, ...options } as RestoreOptions).catch((error) => error);
  if (!(outcome instanceof Error)) return outcome;
  if (!(outcome instanceof BackupError)) throw outcome;
  const { code, hint, message } = outcome;
  if (!request.backup && ['TARGET_UNREACHABLE', 'WAL_GAP', 'OBJECT_DAMAGED'].includes(code)) {
    estate.count('refusals for want of WAL', message);
    return null;
  }

  const [, oid, copied] = /name it with --tablespace-map '?(\d+)=([^\s';]+)/.exec(hint) ?? [];
  if (options.delta && estate.copiedTablespaces.includes(copied) && !options.tablespaceMap?.[oid]) {
    estate.count('copied tablespaces vouched for');
    const tablespaceMap = { ...options.tablespaceMap, [oid]: copied };
    return restoreOrExplain(estate, request, { ...options, tablespaceMap });
  }

  const [, taken] = /--tablespace-map (\S+)=NEW/.exec(hint) ?? [];
  const isTaken = code === 'TARGET_NOT_EMPTY' && taken && existsSync(taken) && readdirSync(taken).length > 0;
  if (!isTaken || options.tablespaceMap?.[taken]) throw outcome;
  const way = request.backup ? wayBetween(request.backup, request.goal) : [];
  const mayGoFurther = !request.backup || request.options.allowGap;
  const isCreatedOnTheWay = (mayGoFurther ? estate.past.on(request.timeline) : way).some(
    (moment) => moment.kind === 'commit' && moment.creates === taken,
  );
  if (options.noRecover && isCreatedOnTheWay && hint.startsWith('replay creates tablespace')) {
    estate.count('refusals to let the server create a tablespace', message);
    return null;
  }
  estate.count('tablespaces mapped');
  const tablespaceMap = { ...options.tablespaceMap, [taken]: await newPath() };
  return restoreOrExplain(estate, request, { ...options, tablespaceMap });
}
