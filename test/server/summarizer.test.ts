import { beforeAll, describe, expect, test } from 'vitest';
import { valueIn, waitUntil } from '../operations/push/scenario.js';
import { note, notesIn } from '../recovery/story.js';
import { type Cluster, POSTGRES_VERSIONS, SAMPLED_VERSIONS } from '../support/cluster.js';
import { beginStory, type Story, timelineOf } from './story.js';

/** It gets past all that is written from now on, and lets go of the WAL of earlier timelines. */
async function expectSummarizerAtWork(server: Cluster) {
  await waitUntil(server, "current_setting('summarize_wal') = 'on'");
  const { lsn } = await note(server, 'later');
  await server.sql('SELECT pg_switch_wal(); CHECKPOINT');
  const timeline = await timelineOf(server);
  await waitUntil(
    server,
    `SELECT summarized_tli = ${timeline} AND summarized_lsn > '${lsn}' FROM pg_get_wal_summarizer_state()`,
  ).catch((cause) => Promise.reject(new Error(server.log(), { cause })));
  await server.sql('SELECT pg_switch_wal(); CHECKPOINT');

  const earlier = `SELECT array_agg(name) FROM pg_ls_waldir()
    WHERE name ~ '^[0-9A-F]{24}$' AND right(name, 16) < right(pg_walfile_name('${lsn}'), 16)`;
  expect(await valueIn(server, earlier)).toBeNull();
  expect(server.log().match(/ERROR: .*/g)).toBeNull();
}

describe.each(
  POSTGRES_VERSIONS.filter((version) => version === 17 || (version > 17 && SAMPLED_VERSIONS.includes(version))),
)('the WAL summarizer of PostgreSQL %i', (version) => {
  let story: Story;
  const times: Record<string, string> = {};

  beforeAll(async () => {
    story = await beginStory(version, { settings: { summarize_wal: 'on' } });
    await story.backUp();
    await note(story.cluster, 'a');
    await story.ship();
    for (const texts of ['bc', 'def']) {
      for (const text of texts) times[text] = (await note(story.cluster, text)).time;
      await story.ship();
    }
    await story.cluster.stop('immediate');
    const { server } = await story.recover({ toTime: times.e, keepArchiving: true });
    for (const text of 'gh') {
      await note(server, text);
      await story.ship(server);
    }
    await server.stop('immediate');
  });

  describe.each([
    ['a restore', {}],
    ['a recovery that was left to the server', { noRecover: true }],
    ['the promotion of a restored standby', { standby: true }],
  ])('goes on after %s', (_, method) => {
    test.each([
      ['across a change of timeline', null, 'abcdegh'],
      ['that stops before the fork of its timeline', 'b', 'ab'],
      ['that stops just before that fork, in the same segment', 'd', 'abcd'],
    ])('%s', async (_, last, notes) => {
      const { server, recovery } = await story.recover({
        ...method,
        ...(last && { toTime: times[last], timeline: 2 }),
      });
      if (recovery.standby) {
        await waitUntil(server, `pg_last_wal_replay_lsn() >= '${recovery.endLsn}'`);
        await server.sql('SELECT pg_promote()');
      }

      expect(await notesIn(server)).toEqual([...notes]);
      await expectSummarizerAtWork(server);
    });
  });

  test("goes on after a stopped cluster's backup has been put on a new timeline", async () => {
    const { cluster, ship, shipWaiting, backUp, recover } = await beginStory(version, {
      settings: { summarize_wal: 'on' },
    });
    await ship();
    await note(cluster, 'a');
    await cluster.stop();
    await shipWaiting();
    await backUp();

    const { server, recovery } = await recover();

    expect(recovery.newTimeline).toBe(2);
    await expectSummarizerAtWork(server);
  });
});
