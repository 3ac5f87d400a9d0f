import { cp, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { events, list } from '../../src/index.js';
import { openStorage } from '../../src/storage/open.js';
import type { Storage } from '../../src/storage/storage.js';
import { catchUp, newPath, waitUntil } from '../operations/push/scenario.js';
import { beginStory, type Story } from '../server/story.js';
import { DEFAULT_VERSION, startClusterAt } from '../support/cluster.js';
import { archived, note, notesIn } from './story.js';
import { streamNow } from './streamed-story.js';

/** The same to the millisecond, whatever the zone. */
const msOf = (time: string) => new Date(time).getTime();

async function begin() {
  const story = await beginStory(DEFAULT_VERSION, { archives: true, settings: { wal_keep_size: '64MB' } });
  await story.backUp();
  return story;
}

/** With an archiver that only `ship` drives. */
async function beginByHand() {
  const story = await begin();
  await story.cluster.sql("ALTER SYSTEM SET archive_command = ''");
  await story.cluster.sql('SELECT pg_reload_conf()');
  await note(story.cluster, 'archived');
  await story.ship();
  return story;
}

describe('a segment that is only streamed', () => {
  let story: Story;
  let first: Awaited<ReturnType<typeof note>>;
  let streamed: Awaited<ReturnType<typeof streamNow>>;
  /** A copy of the repository, and the place in it of something in the original. */
  const copyRepo = async () => {
    const repo = await newPath();
    await cp(story.repo, repo, { recursive: true });
    return { repo, at: (path: string) => path.replace(story.repo, repo) };
  };
  beforeAll(async () => {
    story = await beginByHand();
    await story.cluster.sql('CREATE TABLE doomed ()');
    first = await note(story.cluster, 'first');
    await story.cluster.sql('DROP TABLE doomed');
    await note(story.cluster, 'last');
    await note(story.cluster, 'its commit is cut short');
    streamed = await streamNow(story.cluster, story.repo, { shortBytes: 16 });
  });

  test('a time in it is reached, and list and events show it', async () => {
    expect(await story.notesAt({ toTime: first.time })).toEqual(['archived', 'first']);

    const { recovery } = await story.restoreTo({ dryRun: true });
    const { recoverable, gaps } = await list({ repo: story.repo });
    expect(msOf(recovery.reachesTime)).toBeGreaterThan(msOf(first.time));
    expect({ to: recoverable.map(({ to }) => to), gaps }).toEqual({ to: [recovery.reachesTime], gaps: [] });
    expect((await events({ repo: story.repo })).events).toMatchObject([{ kind: 'drop-table' }]);
  });

  test('a standby has its commits, and then follows the primary', async () => {
    const { dir } = await story.restoreTo({ standby: true });
    const standby = await startClusterAt(dir);
    await waitUntil(standby, '(SELECT count(*) FROM notes) = 3');
    await standby.sql(
      `ALTER SYSTEM SET primary_conninfo = 'host=${story.cluster.socketDir} port=${story.cluster.port} user=postgres'`,
    );
    await standby.sql('SELECT pg_reload_conf()');
    await catchUp(standby, story.cluster);

    expect(await notesIn(standby)).toEqual(await notesIn(story.cluster));
    await standby.stop('immediate');
  });

  test.each([
    ['missing', 1, (path: string) => rm(path), 'WAL_GAP'],
    ['damaged', 0, (path: string) => writeFile(path, 'rubbish'), 'OBJECT_DAMAGED'],
  ])('a %s piece is refused, unless another repository has it', async (_, index, harm, code) => {
    const { repo, at } = await copyRepo();
    await harm(at(streamed.paths[index]));
    const other = await copyRepo();
    await rm(other.at(streamed.paths[2]));
    const { recovery } = await story.restoreTo({ dryRun: true });

    await expect(story.restoreTo({ repo, dryRun: true })).rejects.toMatchObject({
      code,
      message: expect.stringContaining(`${streamed.name} (its streamed pieces are damaged or incomplete)`),
    });
    expect((await list({ repo })).gaps).toMatchObject([{ firstMissing: streamed.name }]);
    const partial = await story.restoreTo({ repo, dryRun: true, allowGap: true });
    expect(msOf(partial.recovery.reachesTime)).toBeLessThan(msOf(recovery.reachesTime));
    const pooled = await story.restoreTo({ repo: [repo, other.repo], dryRun: true });
    expect(pooled.recovery.endLsn).toBe(recovery.endLsn);
  });

  test.each([false, true])('it shows that the segment before it is lost (only an empty piece: %s)', async (isEmpty) => {
    const { repo, at } = await copyRepo();
    if (isEmpty) {
      await rm(at(streamed.folder), { recursive: true });
      await streamNow(story.cluster, repo, { isEmpty });
      expect((await list({ repo })).gaps).toEqual([]);
    }
    const folder = join(await story.objectOf(previousOf(streamed.name)), '..');
    await rm(at(join(folder, previousOf(streamed.name))));

    await expect(story.restoreTo({ repo, dryRun: true })).rejects.toMatchObject({
      code: 'WAL_GAP',
      message: expect.stringContaining(`lacks segment ${previousOf(streamed.name)},`),
    });
  });

  test('pieces of another history are not replayed', async () => {
    const { repo, at } = await copyRepo();
    await rm(at(streamed.folder), { recursive: true });
    await streamNow(story.cluster, repo, { previousMark: '0'.repeat(32) });

    await expect(story.restoreTo({ repo, dryRun: true })).rejects.toThrow('from another history');
    expect(await story.notesAt({ repo, allowGap: true })).toEqual(['archived']);
  });

  test.each([false, true])(
    'it ends at its last whole commit, and is never archived (noRecover: %s)',
    async (noRecover) => {
      const { notes, server } = await story.recover({ noRecover, keepArchiving: true, timeline: 1 });
      await archived(server);
      await server.stop();

      expect(notes).toEqual(['archived', 'first', 'last']);
      await expect(story.objectOf(streamed.name)).rejects.toThrow('is not archived');
    },
  );
});

test('WAL that is archived, and pieces that are pruned, while a restore is planned cause no gap', async () => {
  const story = await beginByHand();
  const { cluster, repo } = story;
  const storage = await openStorage({ url: repo });
  const except = (calls: Partial<Storage>): Storage =>
    new Proxy(storage, { get: (_, key) => calls[key] ?? storage[key]?.bind?.(storage) ?? storage[key] });
  await note(cluster, 'archived late');
  const late = await story.ship();
  await note(cluster, 'streamed');
  const { folder } = await streamNow(cluster, repo);

  let listings = 0;
  const listsTooEarly = except({
    async *list(prefix, options) {
      const isStale = prefix.startsWith('wal/') && listings++ === 0;
      for await (const object of storage.list(prefix, options))
        if (!(isStale && object.name.endsWith(late))) yield object;
    },
  });
  const { recovery } = await story.restoreTo({ repo: listsTooEarly, dryRun: true });
  expect(recovery).toEqual((await story.restoreTo({ dryRun: true })).recovery);

  let pruning: Promise<void>;
  const readsTooLate = except({
    async get(name, options) {
      if (name.startsWith('stream/')) pruning ??= story.ship().then(() => rm(folder, { recursive: true }));
      await pruning;
      return storage.get(name, options);
    },
  });
  expect(await story.notesAt({ repo: readsTooLate })).toEqual(['archived', 'archived late', 'streamed']);
  expect(pruning).toBeDefined();
});

test('a delta restore keeps what is streamed, and its timeline is the one to restore from then on', async () => {
  const story = await beginByHand();
  const { cluster, repo } = story;
  await note(cluster, 'streamed');
  await streamNow(cluster, repo);
  await cluster.stop('immediate');

  const { server, notes } = await story.recover({ dir: cluster.dir, delta: true, keepArchiving: true });
  expect(notes).toEqual(['archived', 'streamed']);
  // It has the backup's archive_command again.
  await waitUntil(server, "NOT EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name ~ 'ready$')");
  expect(await story.notesAt()).toEqual(notes);

  const { time } = await note(server, 'on the new timeline');
  await note(server, 'later');
  await streamNow(server, repo);
  expect(await story.notesAt({ toTime: time })).toEqual([...notes, 'on the new timeline']);
  await story.backUp(server);
  expect(await story.notesAt()).toEqual([...notes, 'on the new timeline', 'later']);
});

test('after a failover the promoted timeline is followed, and the old one keeps its last commits', async () => {
  const story = await begin();
  const { cluster, repo } = story;
  const standby = await cluster.standby();
  await note(cluster, 'streamed');
  await streamNow(cluster, repo);
  await note(cluster, 'shared');
  await catchUp(standby, cluster);
  await standby.sql('SELECT pg_promote()');
  await waitUntil(standby, "NOT EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name ~ 'ready$')");
  // The promoted standby has archived more of that segment than the pieces hold.
  expect(await story.notesAt()).toEqual(['streamed', 'shared']);
  await note(cluster, 'never replicated');
  await streamNow(cluster, repo);
  await cluster.stop('immediate');
  // So far it may be only a copy that somebody promoted.
  expect((await story.restoreTo({ dryRun: true })).recovery.timeline).toBe(1);

  await note(standby, 'promoted');
  await streamNow(standby, repo);

  expect(await story.notesAt()).toEqual(['streamed', 'shared', 'promoted']);
  expect(await story.notesAt({ timeline: 1 })).toEqual(['streamed', 'shared', 'never replicated']);
});

function previousOf(name: string): string {
  return (BigInt(`0x${name}`) - 1n).toString(16).toUpperCase().padStart(24, '0');
}
