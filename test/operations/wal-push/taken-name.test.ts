import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { runCli } from '../../support/cli.js';
import { waitUntil } from '../push/scenario.js';
import {
  archivedFiles,
  archiveSegment,
  finishSegment,
  newRepository,
  startArchiving,
  walPush,
} from '../push/source/wal/archive-push-scenario.js';

test("other bytes under the next segment's name are named in the log and left alone, and status shows the backlog", async () => {
  const repo = await newRepository();
  const [clone, cluster] = [await startArchiving(walPush(repo)), await startArchiving(walPush(repo))];
  const taken = await archiveSegment(clone);
  const stored = readFileSync(archivedFiles(repo).get(taken));

  expect(await finishSegment(cluster)).toBe(taken);
  await finishSegment(cluster);
  await waitUntil(cluster, `SELECT last_failed_wal = '${taken}' AND archived_count = 0 FROM pg_stat_archiver`);

  expect(cluster.log()).toMatch(new RegExp(`${taken}.* with other content`));
  expect([...archivedFiles(repo).keys()]).toEqual([taken]);
  expect(readFileSync(archivedFiles(repo).get(taken)).equals(stored)).toBe(true);
  const { status, stdout, stderr } = await runCli(['status', cluster.dir, '--repo', repo, '--max-backlog', '1']);
  expect(status).toBe(3);
  expect(stdout + stderr).toContain('2 segments wait to be archived');
  expect(stdout).toContain(taken);
});
