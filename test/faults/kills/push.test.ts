import { expect, vi } from 'vitest';
import { prune, push } from '../../../src/index.js';
import { waitUntil } from '../../operations/push/scenario.js';
import { sized } from '../../support/soak.js';
import { expectNoLeftovers } from './leftovers.js';
import { runAgain, testKills } from './rounds.js';
import { flagsOf, namesIn, type Place, Site } from './site.js';

const title = 'a killed push harms no backup, and the next one needs no clean-up';

testKills('push', title, { kills: 270, sliceKind: 0 }, async ({ killer, kind, goesOn, streak, starts, count }) => {
  const site = await Site.open();
  const place = await site.archiveToNew(kind);
  const ways = killer.dice.deal(sized({ slice: ['full'], soak: ['full', 'incremental', 'incremental', 'resumed'] }));
  while (goesOn()) {
    const way = ways.next().value;
    const full = way === 'incremental' ? [] : ['--full'];
    const command = { args: ['push', site.cluster.dir, ...flagsOf(place), ...full, '--json'] };
    await site.change();
    if (way === 'resumed') await interruptPush(site, place);

    const state = `after ${killer.kills} kills`;
    let wasKilled = false;
    for (const earlier of streak()) {
      wasKilled = await killer.kill(way, command);
      await site.noteNewBackups(place);
      if (!wasKilled) break;
      count('backups restored', await site.expectListedRestore(place, { starts: earlier === 0 && starts(), state }));
      await site.expectWalFetchable(place);
      await waitUntil(site.cluster, 'NOT EXISTS (SELECT FROM pg_replication_slots)');
    }
    if (wasKilled) {
      if (JSON.parse(await runAgain(command)).bytesResumed > 0) count('pushes that resumed');
      await site.noteNewBackups(place);
    }
    // The one backup that stays is restored after the next kill.
    expect(await prune({ ...place, keepLast: 1 })).toMatchObject({ busySources: [] });
    await expectNoLeftovers(place);
  }
  expect(await site.expectListedRestore(place)).toBe(1);
});

/** Leaves work to resume from. */
async function interruptPush(site: Site, place: Place) {
  const interruption = new AbortController();
  const { signal } = interruption;
  const slow = push({ dir: site.cluster.dir, repos: [place], full: true, readers: 1, maxReadRate: 1e6, signal });
  const ended = expect(slow).rejects.toThrow();
  await vi.waitFor(async () => expect(String(await namesIn(place.repo))).toContain('/note-'), {
    timeout: 60_000,
    interval: 200,
  });
  interruption.abort();
  await ended;
}
