import { beforeAll, expect, test } from 'vitest';
import { BackupError, pin, prune, verify } from '../../../src/index.js';
import { runJob } from '../../../src/job/job.js';
import { takeLease } from '../../../src/repository/leases/lease.js';
import { Repository } from '../../../src/repository/repository.js';
import { type Call, callsOf, DAY_MS, history, STALE_MS, type Stage } from './stage.js';

let story: Awaited<ReturnType<typeof history>>;
let pruneCalls: Call[];
/** What is left after a prune that nothing disturbs. */
let cleanNames: string[];

const PAUSES = [
  ['briefly', 0],
  ['until it seems dead', STALE_MS],
] as const;

const keepOne = (repo) => prune({ repo, keepLast: 1 });
const codeOf = (job: Promise<unknown>) =>
  job.then(
    () => 'done',
    (error) => error.code,
  );
/** The calls at which a pause can matter: writes, and the listings that other jobs change. */
const steps = (calls: Call[]) =>
  calls.filter(({ verb, name }) =>
    verb === 'list' ? /^(backups|jobs|data|pinned)\/./.test(name) : verb === 'put' || verb === 'delete',
  );
const isManifest = (verb: Call['verb']) => (call: Call) => call.verb === verb && call.name.startsWith('backups/');

beforeAll(async () => {
  story = await history(3);
  pruneCalls = await callsOf(story.stage, keepOne);
  const clean = story.stage.clone();
  await keepOne(clean);
  cleanNames = clean.names();
});

test('a prune that is killed at any step leaves whole backups, and the next one finishes its work', async () => {
  for (const { number } of pruneCalls) {
    const stage = story.stage.clone();
    await codeOf(keepOne(stage.dying((call) => call.number === number)));
    await stage.expectWhole();
    expect(await stage.ids()).toContain(story.ids[2]);
    stage.pass(DAY_MS + STALE_MS);
    await keepOne(stage);
    const names = stage.names().filter((name) => !name.startsWith('verifications/'));
    expect(names, `killed before call ${number}`).toEqual(cleanNames);
  }
});

test('whichever listing or manifest cannot be read, no backup that stays loses anything', async () => {
  const firstDeletion = pruneCalls.findIndex(({ verb }) => verb === 'delete');
  for (const { number } of pruneCalls.filter(({ verb }) => verb === 'list' || verb === 'get')) {
    const stage = story.stage.clone();
    const failing = stage.view((call) => {
      if (call.number === number) throw new BackupError('STORAGE_FAILED', 'no answer', { hint: 'none' });
    });
    const code = await codeOf(keepOne(failing));
    if (number < firstDeletion) expect([code, stage.names()]).toEqual(['STORAGE_FAILED', story.stage.names()]);
    await stage.expectWhole();
  }
});

test('a whole push at any step of a prune makes a whole backup', async () => {
  for (const { number } of steps(pruneCalls)) {
    const stage = story.stage.clone();
    let id = '';
    const repo = stage.pausing(number, async () => ({ id } = await story.backUp(stage)));
    await keepOne(repo);
    await repo.paused();
    await stage.expectWhole();
    expect(await stage.ids()).toContain(id);
  }
});

test.each(PAUSES)(
  'a push that stands still %s while its parent is pruned gives a whole backup or none',
  async (_, silenceMs) => {
    const withFull = story.stage.clone();
    const full = await story.backUp(withFull, { full: true });
    const arrival = withFull.names().filter((name) => !story.stage.objects.has(name));
    const outcomes = new Set();
    for (const { number } of steps(await callsOf(story.stage, story.backUp))) {
      const stage = story.stage.clone();
      const repo = stage.pausing(number, async () => {
        stage.pass(silenceMs);
        for (const name of arrival) await stage.put(name, withFull.objects.get(name).data);
        await keepOne(stage);
        await keepOne(stage);
      });
      const outcome = await codeOf(story.backUp(repo));
      await repo.paused();
      outcomes.add(outcome);
      await stage.expectWhole();
      const ids = await stage.ids();
      if (outcome !== 'done') expect(ids).toContain(full.id);
      await story.expectRestores(stage, ids.at(-1));
    }
    expect(outcomes).toEqual(new Set(silenceMs === 0 ? ['done'] : ['done', 'JOB_REVOKED']));
  },
);

test('a backup that its push may yet take back is never the only one left', async () => {
  const stage = story.stage.clone();
  const afterCommit = () => stage.names('backups/').length > story.ids.length;
  const repo = stage.pausing(afterCommit, async () => {
    stage.pass(STALE_MS);
    await keepOne(stage);
    await keepOne(stage);
  });
  expect(await codeOf(story.backUp(repo))).toBe('JOB_REVOKED');
  expect(await stage.ids()).toEqual([story.ids[2]]);
  await story.expectRestores(stage, story.ids[2]);
});

test('a push that wakes only to commit, and is then killed, leaves a whole backup', async () => {
  const stage = story.stage.clone();
  const repo = stage.view(async (call) => {
    if (stage.names('backups/').length === 2) throw new BackupError('STORAGE_FAILED', 'killed', { hint: 'none' });
    if (!isManifest('put')(call)) return;
    stage.pass(STALE_MS);
    await keepOne(stage);
  });
  const { id } = await story.backUp(repo, { full: true });
  await story.expectRestores(stage, id);
});

test.each(PAUSES)('a resumed push keeps its packs, wherever a prune stands still %s', async (_, silenceMs) => {
  // The newest backup of a clone, less its manifest, is what a killed push would have left.
  const finished = story.stage.clone();
  const { id, source } = await story.backUp(finished, { full: true });
  const manifest = `backups/${source}/${id}`;
  const base = finished.clone();
  await base.delete([`committed/${source}/${id}`, manifest]);
  const asPush = (stage: Stage, work) =>
    runJob({}, async (job) => {
      const repository = new Repository(stage, job.signal);
      await repository.mustExist();
      return work(await takeLease(job, repository, source, 'push'));
    });
  await asPush(base, (lease) => lease.note(Buffer.from('packs')));

  const outcomes = new Set();
  for (const { number } of steps(await callsOf(base, keepOne))) {
    const stage = base.clone();
    const repo = stage.pausing(number, async () => {
      stage.pass(silenceMs);
      await asPush(stage, async ({ others }) => {
        const resumes = others.some(({ kind, notes }) => kind === 'push' && notes.length > 0);
        outcomes.add(resumes);
        if (resumes) await stage.put(manifest, finished.objects.get(manifest).data);
      });
    });
    await codeOf(keepOne(repo));
    await stage.expectWhole();
  }
  expect(outcomes).toEqual(new Set([true, false]));
});

test('a prune that stood still for too long deletes nothing more', async () => {
  const stage = story.stage.clone();
  const repo = stage.pausing(isManifest('delete'), async () => stage.pass(STALE_MS));
  expect(await codeOf(keepOne(repo))).toBe('JOB_REVOKED');
  expect(stage.names('data/')).toEqual(story.stage.names('data/'));
});

test.each(PAUSES)(
  'a pin succeeds only for a backup that stays, wherever a prune stands still %s',
  async (_, silenceMs) => {
    const [oldest] = story.ids;
    const outcomes = new Set();
    for (const { number } of steps(pruneCalls)) {
      const stage = story.stage.clone();
      const repo = stage.pausing(number, async () => {
        stage.pass(silenceMs);
        // In the same millisecond it might get the lower id, and wait for the prune that is waiting for it.
        await new Promise((resolve) => setTimeout(resolve, 2));
        await prune({ repo: stage, keepLast: 3 });
        return codeOf(pin({ repo: stage.refusing('delete'), backup: oldest }));
      });
      await codeOf(keepOne(repo));
      const outcome = await repo.paused();
      outcomes.add(outcome);
      if (outcome === 'done') expect(await stage.ids()).toContain(oldest);
      await stage.expectWhole();
    }
    expect(outcomes).toEqual(new Set(['done', 'BACKUP_BEING_PRUNED', 'BACKUP_NOT_FOUND']));
  },
);

test('a whole prune at any step of a pin leaves the backup, or the pin fails', async () => {
  const pinOldest = (repo) => pin({ repo, backup: story.ids[0] });
  for (const { number } of await callsOf(story.stage, pinOldest)) {
    const stage = story.stage.clone();
    const outcome = await codeOf(pinOldest(stage.pausing(number, () => keepOne(stage))));
    expect(outcome).toBe((await stage.ids()).includes(story.ids[0]) ? 'done' : 'BACKUP_NOT_FOUND');
  }
});

test('of two prunes at once, one does the work and the other says so', async () => {
  const outcomes = new Set();
  for (const { number } of steps(pruneCalls)) {
    const stage = story.stage.clone();
    const later = () => new Promise((resolve) => setTimeout(resolve, 2)).then(() => keepOne(stage));
    const repo = stage.pausing(number, later);
    await keepOne(repo);
    outcomes.add((await repo.paused()).busySources.length);
    expect(stage.names()).toEqual(cleanNames);
  }
  expect(outcomes).toEqual(new Set([0, 1]));

  const stage = story.stage.clone();
  await Promise.all([keepOne(stage), keepOne(stage), keepOne(stage)]);
  expect(stage.names()).toEqual(cleanNames);
});

test('a restore of a backup that is being pruned either finishes or says that it is gone', async () => {
  const restoreOldest = (repo) => story.expectRestores(repo, story.ids[0]);
  const outcomes = new Set();
  for (const { number } of await callsOf(story.stage, restoreOldest)) {
    const stage = story.stage.clone();
    const repo = stage.pausing(number, () => keepOne(stage));
    outcomes.add(await codeOf(restoreOldest(repo)));
    await repo.paused();
    await keepOne(stage);
    expect(stage.names()).toEqual(cleanNames);
  }
  expect(outcomes).toEqual(new Set(['done', 'BACKUP_NOT_FOUND']));
});

test('verify reports no damage in what a prune deletes meanwhile', async () => {
  const check = (repo) => verify({ repo, quick: true });
  for (const { number } of await callsOf(story.stage, check)) {
    const stage = story.stage.clone();
    expect((await check(stage.pausing(number, () => keepOne(stage)))).problems).toEqual([]);
  }
});
