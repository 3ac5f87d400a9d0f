import { beforeAll, expect } from 'vitest';
import { prune, restore, verify } from '../../../src/index.js';
import { runCli } from '../../support/cli.js';
import { expectNoLeftovers } from './leftovers.js';
import { runAgain, testKills } from './rounds.js';
import { flagsOf, idsIn, namesIn, Site, stateOf } from './site.js';

let site: Site;
let cloneHistory: Awaited<ReturnType<Site['makeHistory']>>;
/** The states from which a copy has been finished and then read through. */
const resumedFrom = new Set<string>();

beforeAll(async () => {
  site = await Site.open();
  cloneHistory = await site.makeHistory();
  for (let segments = 0; segments < 3; segments++) {
    await site.change();
    await site.cluster.sql('SELECT pg_switch_wal()');
  }
});

testKills(
  'wal-push',
  'a killed wal-push has acknowledged only what can be fetched, and archiving goes on',
  { kills: 160, sliceKind: 2 },
  async ({ killer, kind, goesOn, starts, count }) => {
    const asServer = { cwd: site.cluster.dir, uid: site.cluster.owner.uid };
    while (goesOn()) {
      const place = await cloneHistory(kind);
      const waiting = site.segments('ready');
      const commands = waiting.map((name) => ({
        args: ['wal-push', ...flagsOf(place), `pg_wal/${name}`],
        ...asServer,
      }));
      if (!(await killer.kill('with a backlog', commands[0]))) continue;

      count('backups restored', await site.expectListedRestore(place, { state: await stateOf(place) }));
      for (const [number, command] of commands.entries()) {
        // Without Node, the launcher succeeds only for a file that was archived ahead.
        const { status } = await runCli(command.args, { ...asServer, env: { DIRECT_BACKUP_NODE: 'false' } });
        if (status !== 0) await runAgain(command);
        await site.expectFetchable(place, [waiting[number]]);
      }
      if (starts()) {
        const target = await site.newTarget();
        await restore({ ...place, dir: target.dir, tablespaceMap: target.tablespaceMap, readers: 1 });
        expect(await site.recoveredRows(target.dir)).toBe(await site.rows());
      }
    }
  },
);

testKills(
  'prune',
  'a killed prune leaves every listed backup whole, and the next one finishes its work',
  { kills: 160, sliceKind: 3 },
  async ({ killer, kind, goesOn, starts, count }) => {
    let pruned: string[] | undefined;
    while (goesOn()) {
      const place = await cloneHistory(kind);
      const command = { args: ['prune', ...flagsOf(place), '--keep-last', '1'] };
      if (!(await killer.kill('of the older backup', command))) {
        pruned ??= await namesIn(place.repo);
        continue;
      }

      const state = await stateOf(place);
      count('backups restored', await site.expectListedRestore(place, { starts: starts(), state }));
      await site.expectWalFetchable(place);
      await runAgain(command);
      // The check above may have recorded a verify.
      expect((await namesIn(place.repo)).filter((name) => !name.startsWith('verifications/'))).toEqual(pruned);
      await expectNoLeftovers(place);
    }
  },
);

testKills(
  'copy',
  'a killed copy lists only whole backups, and the next one brings the rest',
  { kills: 160, sliceKind: 1 },
  async ({ killer, kind, goesOn, starts, count }) => {
    const from = await cloneHistory({ store: 'directory', encrypted: killer.dice.oneIn(2) });
    const all = await idsIn(from);
    while (goesOn()) {
      const to = await site.newPlace(kind);
      const command = { args: ['copy', ...flagsOf(from), '--to', to.repo, '--to-key-file', to.keyFile] };
      if (!(await killer.kill('to a new repository', command))) continue;

      if ((await namesIn(to.repo)).includes('direct-backup.json')) {
        count('backups restored', await site.expectListedRestore(to));
        await site.expectWalFetchable(to);
      }
      const state = await stateOf(to);
      await runAgain(command);
      expect(await idsIn(to)).toEqual(all);
      expect(await verify({ ...to, readers: 1, quick: resumedFrom.has(state) })).toMatchObject({ ok: true });
      resumedFrom.add(state);
      if (starts()) await site.expectListedRestore(to, { starts: true });
      for (const place of [from, to]) {
        expect(await prune({ ...place, keepLast: all.length })).toMatchObject({ busySources: [] });
        await expectNoLeftovers(place);
      }
    }
    expect(await site.expectListedRestore(from)).toBe(all.length);
  },
);
