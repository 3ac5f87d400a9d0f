import { expect, test } from 'vitest';
import { forget, list, pin, prune, unpin, verify } from '../../../src/index.js';
import { runCli } from '../../support/cli.js';
import { callsOf, history, STALE_MS, Stage } from '../prune/stage.js';
import { newPath } from '../push/scenario.js';

test('one backup goes as a dry run foretold, but not a pinned one, nor the last that is sound', async () => {
  const { stage, ids, expectRestores } = await history(3);
  const [oldest, middle, newest] = ids;
  const before = stage.names();
  const foretold = await forget({ repo: stage, backup: newest, dryRun: true });
  expect(stage.names()).toEqual(before);
  const done = await forget({ repo: stage, backup: newest });
  expect(done).toMatchObject({ removed: [{ id: newest }], packs: foretold.packs, bytesFreed: foretold.bytesFreed });
  expect(done.packs).toBeGreaterThan(0);

  await pin({ repo: stage, backup: oldest });
  await expect(forget({ repo: stage, backup: oldest })).rejects.toMatchObject({ code: 'BACKUP_NEEDED' });
  await expect(forget({ repo: stage, source: done.source })).rejects.toMatchObject({ code: 'BACKUP_NEEDED' });
  await unpin({ repo: stage, backup: oldest });
  await forget({ repo: stage, backup: oldest });
  for (const source of [undefined, done.source])
    await expect(forget({ repo: stage, backup: middle, source })).rejects.toMatchObject({ code: 'BACKUP_NEEDED' });
  await expectRestores(stage, middle);
});

test('backups whose manifests are damaged or lost can be given up, and no pack goes before the last of them', async () => {
  const { stage, ids, expectRestores } = await history(3);
  const [damaged, lost] = stage.names('backups/');
  stage.objects.set(damaged, { data: Buffer.from('rubbish'), modifiedAt: new Date() });
  await stage.delete([lost]);
  await expect(prune({ repo: stage, keepLast: 1 })).rejects.toMatchObject({
    hint: expect.stringContaining(`direct-backup forget ${ids[1]}`),
  });
  expect(await forget({ repo: stage, backup: ids[1] })).toMatchObject({ packs: 0, warnings: [expect.anything()] });
  expect((await forget({ repo: stage, backup: ids[0] })).packs).toBeGreaterThan(0);
  await stage.expectWhole();
  await expectRestores(stage, ids[2]);
});

test('a whole source goes and leaves nothing, wherever a first try was killed, and the others stay', async () => {
  const stage = new Stage();
  const other = await history(1, stage);
  const others = stage.names();
  const { backUp } = await history(0, stage);
  await backUp(stage, { source: 'old' });
  await backUp(stage, { source: 'old' });
  await verify({ repo: stage, source: 'old', readers: 1 });

  const calls = await callsOf(stage, (repo) => forget({ repo, source: 'old' }));
  for (const { number } of calls.filter(({ verb, name }) => verb === 'delete' && !name.startsWith('jobs/'))) {
    const repo = stage.clone();
    await expect(forget({ repo: repo.dying((call) => call.number === number), source: 'old' })).rejects.toThrow(
      'killed',
    );
    expect((await list({ repo })).warnings).toEqual([]);
    repo.pass(100 * STALE_MS);
    await forget({ repo, source: 'old' });
    expect(repo.names()).toEqual(others);
  }
  await forget({ repo: stage, source: 'old' });
  await other.expectRestores(stage, other.ids[0]);
});

test('a source that a push is at work on is refused whole', async () => {
  const { stage, ids, change, backUp } = await history(1);
  const [{ source }] = (await list({ repo: stage })).backups;
  change();
  const pushing = stage.pausing(
    ({ verb, name }) => verb === 'put' && name.startsWith('data/'),
    () => expect(forget({ repo: stage, source })).rejects.toMatchObject({ code: 'LOCKED' }),
  );
  const { id } = await backUp(pushing);
  await pushing.paused();
  expect(await stage.ids()).toEqual([...ids, id]);
});

test('the command deletes a source only when a flag names just that one', async () => {
  const repo = await newPath();
  const sources = [];
  for (const { backUp } of [await history(0), await history(0)])
    sources.push((await backUp(repo, { source: 'files' })).source);
  const run = (args: string[], env = {}) => runCli(['forget', '--repo', repo, ...args], { env });
  expect(await run([], { DIRECT_BACKUP_SOURCE: sources[0] })).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('nothing to forget'),
  });
  expect(await run(['--source', 'files'])).toMatchObject({ status: 2, stderr: expect.stringContaining(sources[1]) });
  expect(await run(['--source', sources[0]])).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/^Forgot backup .*\nDeleted 1 backup/),
  });
  expect((await list({ repo })).backups).toMatchObject([{ source: sources[1] }]);
});
