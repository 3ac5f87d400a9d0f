import { expect, test } from 'vitest';
import type { Storage } from '../../../src/index.js';
import { runJob } from '../../../src/job/job.js';
import { type Lease, takeLease } from '../../../src/repository/leases/lease.js';
import { type JobKind, readNote, revokeJobs } from '../../../src/repository/leases/records.js';
import { Repository } from '../../../src/repository/repository.js';
import { callsOf, history, STALE_MS, Stage } from './stage.js';

function as<T>(kind: JobKind, repo: Storage, work: (own: Lease, repository: Repository) => Promise<T>) {
  return runJob({}, async (job) => {
    const repository = new Repository(repo, job.signal);
    if (!(await repository.exists())) await repository.create();
    return work(await takeLease(job, repository, '1', kind), repository);
  });
}
const othersIn = (repo: Storage) => as('verify', repo, async ({ others }) => others);

test("a job is live until it has been silent for too long by the store's clock, and leaves nothing", async () => {
  const stage = new Stage();
  await as('push', stage, async (own) => {
    expect(await othersIn(stage)).toMatchObject([{ kind: 'push', state: 'live' }]);
    stage.pass(STALE_MS);
    expect(await othersIn(stage)).toMatchObject([{ state: 'over', hasStopped: false }]);
    await own.confirm();
    expect(await othersIn(stage)).toMatchObject([{ state: 'live' }]);
  });
  expect(stage.names()).toEqual(['direct-backup.json']);
});

test('the notes of a job that did not finish stay, in order, until it is revoked', async () => {
  const stage = new Stage();
  const texts = Array.from({ length: 11 }, (_, i) => `note ${i}`);
  await as('push', stage, async (own) => {
    for (const text of texts) await own.note(Buffer.from(text));
  });
  await as('prune', stage, async (own, repository) => {
    expect(own.others).toMatchObject([{ state: 'over', hasStopped: true }]);
    const notes = await Promise.all(own.others[0].notes.map((name) => readNote(repository, name)));
    expect(notes.map(String)).toEqual(texts);
    await revokeJobs(repository, '1', own.others);
    expect(await own.listOthers()).toMatchObject([{ notes: [] }]);
  });
});

test('a job that may not delete says that it is over, and that its notes are of no use', async () => {
  const stage = new Stage();
  await as('push', stage.refusing('delete'), async (own) => {
    await own.note(Buffer.from('x'));
    expect(await own.withdrawNotes()).toBe(false);
    own.finish();
  });
  expect(await othersIn(stage)).toMatchObject([{ state: 'over', notes: [] }]);
});

test.each([
  ['nothing else happened', true, async () => {}],
  ['it seemed dead for a while', false, async (stage: Stage) => stage.pass(STALE_MS)],
  [
    'another push is live',
    false,
    (stage: Stage) =>
      as(
        'push',
        stage.dying(({ verb }) => verb === 'delete'),
        async () => {},
      ),
  ],
])('withdrawing notes when %s answers %s', async (_, answer, meanwhile) => {
  const stage = new Stage();
  await as('push', stage, async (own) => {
    await own.note(Buffer.from('x'));
    await meanwhile(stage);
    expect(await own.withdrawNotes()).toBe(answer);
  });
});

test.each([
  ['nothing else happened', true, async () => {}],
  ['a backup was committed', false, (stage: Stage) => stage.put('backups/1/20260101T000000.000Z-0000', Buffer.of(1))],
  [
    'another push may only be paused',
    false,
    async (stage: Stage) => {
      await as(
        'push',
        stage.dying(({ verb }) => verb === 'delete'),
        async () => {},
      );
      stage.pass(STALE_MS);
    },
  ],
])('withdrawing notes from a disk too full for a heartbeat when %s answers %s', async (_, answer, meanwhile) => {
  const stage = new Stage();
  await othersIn(stage);
  await stage.put('backups/1/20250101T000000.000Z-0000', Buffer.of(1));
  await as('push', stage, async (own) => {
    await own.note(Buffer.from('x'));
    stage.pass(STALE_MS);
    await meanwhile(stage);
    stage.put = () => Promise.reject(new Error('the disk is full'));
    expect(await own.withdrawNotes()).toBe(answer);
  });
});

test('a job can wait for the prunes that were at work when it began', async () => {
  const stage = new Stage();
  const events: string[] = [];
  let waiter: Promise<unknown> | undefined;
  await as('prune', stage, async () => {
    await new Promise<void>((polled) => {
      const watched = stage.view(({ number }) => number === 3 && polled());
      waiter = as('push', watched, (own) => own.outlastPrunes()).then(() => events.push('push went on'));
    });
    events.push('prune ended');
  });
  await waiter;
  expect(events).toEqual(['prune ended', 'push went on']);
});

test('backing up needs no right to delete, and restoring none to write', async () => {
  const { stage, backUp, expectRestores } = await history(0);
  const { id, warnings } = await backUp(stage.refusing('delete'));
  expect(warnings).toEqual([]);
  await expectRestores(stage.refusing('put', 'delete'), id);
});

test("a push's records cost it six requests", async () => {
  const { stage, backUp } = await history(1);
  const verbs = (await callsOf(stage, backUp)).filter(({ name }) => name.startsWith('jobs/')).map(({ verb }) => verb);
  expect(verbs).toEqual(['put', 'list', 'put', 'list', 'list', 'delete']);
});
