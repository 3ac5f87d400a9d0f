import { afterEach, expect, test, vi } from 'vitest';
import { describeStatus } from '../../../src/cli/output/status-text.js';
import { status } from '../../../src/index.js';
import { archived, note } from '../../recovery/story.js';
import { streamNow } from '../../recovery/streamed-story.js';
import { beginStory } from '../../server/story.js';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { setArchiveCommand } from '../push/source/wal/archive-push-scenario.js';
import { startService } from '../wal-stream/service.js';

afterEach(() => vi.restoreAllMocks());

/** What `status` would say in two minutes, if nothing happened until then. */
async function statusLater(options: Parameters<typeof status>[0]) {
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 120_000);
  return status(options).finally(() => clock.mockRestore());
}

const checksOf = ({ problems }: Awaited<ReturnType<typeof status>>) => problems.map(({ check }) => check);

test('status counts what is streamed, and fails once streaming has stopped, unless it was retired', async () => {
  const { cluster, repo, backUp } = await beginStory(DEFAULT_VERSION, { archives: true });
  const { dir } = cluster;
  await backUp();
  await note(cluster, 'archived');
  const lastArchived = await archived(cluster);
  await note(cluster, 'streamed');
  expect((await status({ repo, dir })).restores[0].lossSeconds).toBeGreaterThan(0);
  const { name } = await streamNow(cluster, repo);

  const idle = await statusLater({ repo, dir });
  expect(idle).toMatchObject({ problems: [], restores: [{ lossSeconds: 0 }] });
  expect(idle.repos[0].sources).toMatchObject([
    { lastWal: { name: lastArchived }, stream: { state: 'streaming', segment: name, intervalSeconds: 1 } },
  ]);
  expect(describeStatus(idle).join('\n')).toMatch(/last streamed +2m.* ago \(every 1s while there is new WAL\)/);

  await note(cluster, 'not streamed');
  const behind = await status({ repo, dir });
  expect(behind.problems).toEqual([]);
  expect(behind.restores[0].lossSeconds).toBeGreaterThan(0);
  expect(checksOf(await statusLater({ repo }))).toEqual([]);
  expect((await statusLater({ repo, dir })).problems).toMatchObject([
    { check: 'stream-stopped', hint: expect.stringContaining(`direct-backup wal-stream ${dir} --retire`) },
  ]);

  await archived(cluster);
  expect(checksOf(await status({ repo }))).toEqual([]);
  expect(checksOf(await statusLater({ repo }))).toEqual(['stream-stopped']);

  expect(await startService(cluster, repo, '--retire').child.outcome).toMatchObject({ status: 0 });
  await note(cluster, 'after the retirement');
  expect(checksOf(await statusLater({ repo, dir }))).toEqual([]);
});

test('pieces of a segment do not hide that archive_command has thrown it away', async () => {
  const { cluster, repo, backUp } = await beginStory(DEFAULT_VERSION, { archives: true });
  await backUp();
  await note(cluster, 'streamed');
  await streamNow(cluster, repo);
  await setArchiveCommand(cluster, 'cat %p >/dev/null');
  await archived(cluster);

  expect(checksOf(await status({ repo, dir: cluster.dir }))).toEqual(['wal-lost']);
});
