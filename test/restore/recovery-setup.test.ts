import { expect, test } from 'vitest';
import { setUpRecovery } from '../../src/restore/recovery-setup.js';

const END = { kind: 'end', value: null };
const OPENED = [{ description: null, repository: { storage: { url: 'memory://' } } }];

/** What is written for a backup on timeline 1 that has no WAL to fetch. */
async function written({ target = END, timeline = 1, role = 'primary', standby = true } = {}) {
  const timelines = { files: [], numbers: () => [1, 26], neededBy: () => [] };
  const replay = { timelines, target, stopAt: target, timeline, segments: [], reachesUs: null, usesArchive: true };
  const { settings, files } = setUpRecovery(replay, { opened: OPENED, cluster: { timeline: 1, role }, standby });
  const paths = [];
  for await (const { path } of files()) paths.push(path);
  return { ...settings, paths };
}

test('a timeline is named in decimal, and a time with its offset', async () => {
  expect(await written({ timeline: 0x1a, target: { kind: 'time', timeUs: 1_500_000 } })).toEqual({
    recovery_target_timeline: '26',
    recovery_target_time: expect.stringMatching(/^1970-01-01 00:00:01\.50*\+00$/),
    recovery_target_action: 'pause',
    paths: ['standby.signal'],
  });
});

test("recovery to a backup's end keeps to its timeline, though there is a later one", async () => {
  expect(await written({ target: { kind: 'backup-end', value: null } })).toMatchObject({
    recovery_target: 'immediate',
    recovery_target_timeline: 'current',
  });
});

test("a stopped cluster's backup with nothing to replay gets no signal file", async () => {
  expect(await written({ role: 'stopped', standby: false })).toEqual({ paths: [] });
});
