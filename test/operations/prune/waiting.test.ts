import { expect, test } from 'vitest';
import { prune, restore } from '../../../src/index.js';
import { describeTree } from '../../support/trees.js';
import { newPath } from '../push/scenario.js';
import { type Call, callsOf, DAY_MS, history } from './stage.js';

const isPack = (verb: Call['verb']) => (call: Call) => call.verb === verb && call.name.startsWith('data/');

test('prune frees space although a push is at work every time, wherever that push stands', async () => {
  const story = await history(3);
  const pushCalls = await callsOf(story.stage, story.backUp);
  const freed = new Set();
  for (const { number } of pushCalls.filter(({ verb }) => verb === 'put' || verb === 'list')) {
    const stage = story.stage.clone();
    const results = [];
    for (const at of [isPack('put'), number]) {
      story.change();
      const repo = stage.pausing(at, async () => results.push(await prune({ repo: stage, keepLast: 1 })));
      await story.backUp(repo);
      await repo.paused();
      await stage.expectWhole();
    }
    expect(results[0]).toMatchObject({ packs: 0, busySources: [expect.any(String)] });
    expect(results[0].bytesWaiting).toBeGreaterThan(0);
    freed.add(results[1].packs > 0);
    await story.expectRestores(stage, (await stage.ids()).at(-1));
  }
  expect(freed).toEqual(new Set([true]));
});

test('a restore that may only read finishes a backup that is pruned meanwhile, whose packs go once their time is up', async () => {
  const story = await history(3);
  const { stage } = story;
  const pruneOld = () => prune({ repo: stage, keepLast: 1, keepUnused: '1h' });
  const expected = describeTree((await restore({ dir: await newPath(), repo: stage, backup: story.ids[0] })).dir);
  const readOnly = stage.refusing('put', 'delete');
  let first: ReturnType<typeof pruneOld> | undefined;
  const readInto = async (name, ...rest) => {
    if (name.startsWith('meta/')) first ??= pruneOld();
    await first;
    return readOnly.readInto(name, ...rest);
  };
  const { dir } = await restore({ dir: await newPath(), repo: { ...readOnly, readInto }, backup: story.ids[0] });
  expect(describeTree(dir)).toEqual(expected);
  expect(await first).toMatchObject({ packs: 0, removed: [{}, {}], warnings: [] });
  expect(await pruneOld()).toMatchObject({ packs: 0, bytesWaiting: (await first).bytesWaiting });

  const later = await prune({ repo: stage, keepLast: 1, keepUnused: 0 });
  expect([later.bytesFreed >= (await first).bytesWaiting, later.bytesWaiting, stage.names('unused/')]).toEqual([
    true,
    0,
    [],
  ]);
  await story.expectRestores(stage, story.ids[2]);
});

test('a damaged record of what waits only starts the wait again', async () => {
  const { stage } = await history(2);
  const pruneOld = () => prune({ repo: stage, keepLast: 1, keepUnused: DAY_MS });
  const { bytesWaiting } = await pruneOld();
  stage.objects.get(stage.names('unused/')[0]).data.fill(0, 20);
  expect(await pruneOld()).toMatchObject({ packs: 0, bytesWaiting });
  expect(stage.names('unused/')).toHaveLength(1);
});
