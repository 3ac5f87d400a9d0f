import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, test } from 'vitest';
import { init, list, status, verify } from '../../../src/index.js';
import { backupIdAfter } from '../../../src/operations/push/push.js';
import { newPath } from '../../operations/push/scenario.js';
import { Dice } from '../../support/dice.js';
import { s3Bucket } from '../../support/s3.js';
import { SEEDS, sized, tally } from '../../support/soak.js';
import { bareCluster, expectRestores, HOUR_MS, type Host, startHost } from './hosts.js';

const DAY_MS = 24 * HOUR_MS;
const SKEWS_MS = [-3 * DAY_MS, -5 * HOUR_MS, 0, 5 * HOUR_MS, 3 * DAY_MS];
const PLACES = { directory: newPath, S3: async () => (await s3Bucket()).url };

const contents = new Map<string, Buffer>();
let hosts: Host[];
beforeAll(async () => {
  const cluster = await bareCluster();
  hosts = [await startHost('east', cluster, contents), await startHost('west', cluster, contents)];
});

const newRepository = async (place = 'directory') => (await init({ repo: await PLACES[place]() })).url;
const idsIn = async (repo: string) => (await list({ repo })).backups.map(({ id }) => id);

test('backups follow each other in the order that they were taken, whatever the clocks say', async () => {
  const [east, west] = hosts;
  const [repo, to] = [await newRepository(), await newRepository()];
  [east.skewMs, west.skewMs] = [3 * DAY_MS, -3 * DAY_MS];
  const first = await east.push(repo);
  expect((await status({ repo })).repos[0].sources[0].lastBackup.ageSeconds).toBeGreaterThan(0);
  const second = await west.push(repo);
  const third = await west.push(repo);

  expect(await idsIn(repo)).toEqual([first.id, second.id, third.id]);
  expect([second.parent, third.parent]).toEqual([first.id, second.id]);
  expect(second.warnings).toContainEqual(expect.stringContaining('check the clocks'));
  await expectRestores(repo, 'latest', contents.get(third.id));

  // A copy stores the newest first, so there the store's clock is no help either.
  await east.run('copy', { repo, to });
  for (const pruned of [repo, to]) {
    await east.run('prune', { repo: pruned, keepLast: 2 });
    expect((await idsIn(pruned)).slice(-2)).toEqual([second.id, third.id]);
  }
});

test.each([
  ['20260101T000000.000Z-ffff', '20260601T000000.000Z'],
  ['20260603T235959.999Z-ffff', '20260604T000000.000Z'],
  ['20261231T235959.999Z-ffff', '20260601T000000.000Z-1'],
  ['99991231T235959.999Z-0000-9', '20260601T000000.000Z-10'],
  ['20260101T000000.000Z-ffff-1', '20260601T000000.000Z-1'],
  ['20269999Tnonsense', '20260601T000000.000Z'],
])('in June 2026, the id after %s is like %s', (earlier, like) => {
  expect(backupIdAfter([earlier], new Date('2026-06-01')).replace(/Z-\w{4}/, 'Z')).toBe(like);
});

describe.each(SEEDS)('seed %i', (seed) => {
  test.each(Object.keys(PLACES))('hosts that race in a %s repository lose nothing', async (place) => {
    const dice = new Dice(`race ${place} ${seed}`);
    const [repo, spare] = [await newRepository(place), await newRepository(place)];
    const counts = { push: 0, prune: 0, copy: 0, 'backups pruned': 0, 'backups restored': 0 };
    /** When each push began and ended, by the one true clock. */
    const spans = new Map<string, { from: number; to: number }>();
    const mayBeLater = (id: string, than: string) => spans.get(id).to > spans.get(than).from;
    let removals: { id: string; keepLast: number; kept: string[] }[] = [];

    const pruneOf = (repo: string) => async (host: Host, keepLast: number) => {
      const { removed, kept } = await host.run('prune', { repo, keepLast });
      removals.push(...removed.map(({ id }) => ({ id, keepLast, kept: kept.map((backup) => backup.id) })));
      counts['backups pruned'] += removed.length;
    };
    const push = async (host: Host) => {
      const from = performance.now();
      spans.set((await host.push(repo)).id, { from, to: performance.now() });
    };
    const JOBS = [
      ['push', push],
      ['push', push],
      ['push', push],
      ['prune', pruneOf(repo)],
      ['prune', pruneOf(repo)],
      ['prune', pruneOf(spare)],
      ['prune', async (host) => expect((await host.run('prune', { repo, keepWithin: '2h' })).removed).toEqual([])],
      ['copy', async (host) => expect((await host.run('copy', { repo, to: spare })).problems).toEqual([])],
      ['copy', async (host) => expect((await host.run('copy', { repo: spare, to: repo })).problems).toEqual([])],
    ];
    const deck = dice.deal(JOBS);

    await push(hosts[0]);
    for (let round = 0; round < sized({ slice: place === 'S3' ? 1 : 2, soak: 15 }); round++) {
      const skews = dice.deal(SKEWS_MS);
      const turns = hosts.map((host) => {
        host.skewMs = skews.next().value;
        return Array.from({ length: 3 }, () => [dice.between(0, 60), dice.between(1, 2), ...deck.next().value]);
      });
      await Promise.all(
        hosts.map(async (host, number) => {
          for (const [delayMs, keepLast, name, job] of turns[number]) {
            await sleep(delayMs);
            await job(host, keepLast);
            counts[name]++;
          }
        }),
      );

      const story = `round ${round}, clocks ${hosts.map(({ skewMs }) => skewMs / HOUR_MS)} h off`;
      for (const { id, kept, keepLast } of removals) {
        const later = kept.filter((other) => mayBeLater(other, id));
        expect(later.length, `${story}: ${id} went, and ${kept} stayed`).toBeGreaterThanOrEqual(keepLast);
      }
      removals = [];
      const latest = (await idsIn(repo)).at(-1);
      for (const id of spans.keys()) expect(mayBeLater(latest, id), `${story}: ${latest} is not the latest`).toBe(true);
      for (const one of [repo, spare]) expect((await verify({ repo: one, quick: true })).problems, story).toEqual([]);
    }

    for (const one of [repo, spare]) {
      for (const id of await idsIn(one)) {
        await expectRestores(one, id, contents.get(id));
        counts['backups restored']++;
      }
    }
    expect(counts['backups restored']).toBeGreaterThan(0);
    tally('races between hosts', counts);
  });
});
