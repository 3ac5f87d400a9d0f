import { readdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { list, pin, prune, verify } from '../../../src/index.js';
import { archived, archivingCluster, note } from '../../recovery/story.js';

const filesIn = (repo: string) => readdirSync(join(repo, 'wal'), { recursive: true }).map((path) => basename(path));

async function expectHealthy(repo: string) {
  expect(await verify({ repo, readers: 1 })).toMatchObject({ ok: true, warnings: [] });
  expect(await list({ repo })).toMatchObject({ gaps: [], warnings: [] });
}

test('a pinned backup keeps its own WAL and restores to its end, and the gap after it is no fault', async () => {
  const { cluster, repo, backUp, recover, dryRun, objectOf } = await archivingCluster();
  await note(cluster, 'first');
  const early = await archived(cluster);
  const old = await backUp();
  const lost = await note(cluster, 'second');
  const between = await archived(cluster);
  await backUp();
  await note(cluster, 'third');
  const latest = await backUp();
  const moment = await note(cluster, 'fourth');
  const needed = await archived(cluster);
  await note(cluster, 'fifth');
  await archived(cluster);
  await pin({ repo, backup: old.id });

  expect((await prune({ repo, keepLast: 1 })).kept).toMatchObject([
    { id: old.id, wal: 'own' },
    { id: latest.id, wal: 'all' },
  ]);
  expect(filesIn(repo).filter((name) => [early, between, needed].includes(name))).toEqual([needed]);
  await expectHealthy(repo);
  expect((await list({ repo })).recoverable).toHaveLength(2);
  expect(await recover({ backup: old.id })).toMatchObject({
    notes: ['first'],
    recovery: { target: { kind: 'backup-end' } },
    warnings: expect.arrayContaining([expect.stringContaining("only to the backup's own end")]),
  });
  expect((await recover({ toTime: moment.time })).notes).toEqual(['first', 'second', 'third', 'fourth']);
  await expect(dryRun({ toTime: lost.time })).rejects.toThrow('deleted by prune');
  await expect(dryRun({ backup: old.id, toEnd: true })).rejects.toMatchObject({
    code: 'WAL_GAP',
    hint: expect.stringContaining('--to-backup-end'),
  });

  rmSync(objectOf(latest.source, needed));
  expect((await verify({ repo, quick: true })).problems).toMatchObject([{ object: expect.stringContaining(needed) }]);
  expect((await list({ repo })).gaps).toMatchObject([{ firstMissing: needed }]);
});

test('after going back in time, both timelines stay recoverable until the new one has a backup', async () => {
  const { cluster, repo, backUp, recover } = await archivingCluster();
  await backUp();
  const base = await backUp();
  const good = await note(cluster, 'good');
  await note(cluster, 'mistake');
  await archived(cluster);
  const abandoned = await backUp();
  await cluster.stop();
  const { server } = await recover({ toTime: good.time, keepArchiving: true });
  await note(server, 'mended');
  await archived(server);

  expect((await prune({ repo, keepLast: 1 })).kept).toMatchObject([
    { id: base.id, reasons: ['timeline'] },
    { id: abandoned.id, reasons: ['newest', 'last'] },
  ]);
  await expectHealthy(repo);
  expect((await recover()).notes).toEqual(['good', 'mended']);
  expect((await recover({ timeline: 1 })).notes).toEqual(['good', 'mistake']);

  const fresh = await backUp(server);
  await note(server, 'later');
  await archived(server);
  expect((await prune({ repo, keepWal: '1ms' })).kept.map(({ wal }) => wal)).toEqual(['own', 'own', 'all']);
  await expectHealthy(repo);
  expect((await recover({ backup: base.id })).notes).toEqual([]);

  expect((await prune({ repo, keepLast: 1 })).kept).toMatchObject([{ id: fresh.id }]);
  expect(
    filesIn(repo)
      .filter((name) => /^00000001.{16}|history$/.test(name))
      .sort(),
  ).toEqual(['00000002.history', 'history']);
  await expectHealthy(repo);
  expect((await recover()).notes).toEqual(['good', 'mended', 'later']);
});
