import { expect, test } from 'vitest';
import { prune, push, restore, status } from '../../src/index.js';
import { retiredSources } from '../../src/repository/retired-sources.js';
import { ofSource, selectBackup } from '../../src/repository/select-backup.js';
import { newPath } from '../operations/push/scenario.js';
import {
  archiveSegment,
  newRepository,
  startArchiving,
  walPush,
} from '../operations/push/source/wal/archive-push-scenario.js';
import { type Cluster, startCluster } from '../support/cluster.js';

/** One backup a day in March, of each of these sources in turn. */
const pushed = (...sources: string[]) =>
  sources.map((source, i) => {
    const id = `202603${10 + i}T020000.000Z-0000`;
    return { source, id, name: id, bytes: 1, committedAt: new Date(0) };
  });

test('a name means the cluster that has it now, or had it at a time, and an id works for each', () => {
  const all = pushed('1.billing', '1.billing', '2.billing', '2.billing', '3.billing', '9.shop');
  const chosen = (backup?: string, time?: string) =>
    selectBackup(ofSource(all, 'billing'), backup, time && Date.parse(time)).source;
  expect([...retiredSources(all)]).toMatchObject([
    ['1.billing', { successor: '2.billing' }],
    ['2.billing', { successor: '3.billing' }],
  ]);
  expect(chosen()).toBe('3.billing');
  expect(['2020-01-01', '2026-03-11T20:00Z', '2026-03-13', '2026-04-01'].map((time) => chosen('latest', time))).toEqual(
    ['1.billing', '1.billing', '2.billing', '3.billing'],
  );
  expect(chosen(all[0].id)).toBe('1.billing');
  expect(selectBackup(ofSource(all, '1.billing')).id).toBe(all[1].id);
});

test.each([
  ['are pushed in turns', ['1.main', '2.main', '1.main', '2.main']],
  ['went back to the older', ['2.main', '1.main']],
  ['have no name', ['1', '2']],
  ['are plain directories', ['dir-1.main', 'dir-2.main']],
])('sources that %s are no upgrade', (_, sources) => {
  expect(retiredSources(pushed(...sources)).size).toBe(0);
  expect(() => selectBackup(pushed(...sources))).toThrow(expect.objectContaining({ code: 'SOURCE_AMBIGUOUS' }));
});

test('a rehearsed upgrade does not take the name while the old cluster goes on, however much is pruned', async () => {
  const repo = await newRepository();
  const old = await startArchiving(walPush(repo, '--source main'));
  const rehearsal = await startCluster({ distinct: true, initdbArgs: ['--wal-segsize=1'] });
  const backUp = ({ dir }: Cluster) => push({ dir, repos: [repo], source: 'main', readers: 1 });
  const plan = async () => restore({ dir: await newPath(), repo, source: 'main', dryRun: true });
  await backUp(old);
  const { id } = await backUp(rehearsal);
  expect((await plan()).id).toBe(id);
  expect(await status({ repo })).toMatchObject({
    ok: true,
    restores: [{ backup: id }],
    repos: [{ sources: [{ retiredBy: expect.stringMatching(/\.main$/) }, { retiredBy: null }] }],
  });
  expect((await status({ repo, dir: old.dir })).problems).toMatchObject([{ check: 'other-history' }]);

  await archiveSegment(old);
  await expect(plan()).rejects.toMatchObject({ code: 'SOURCE_AMBIGUOUS', message: expect.stringContaining('went on') });
  expect((await status({ repo })).problems).toMatchObject([{ check: 'restore-refused' }]);
  await backUp(old);
  await backUp(rehearsal);
  expect((await prune({ repo, keepLast: 1 })).kept).toContainEqual(
    expect.objectContaining({ id, reasons: ['parting'] }),
  );
});
