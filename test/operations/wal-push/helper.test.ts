import { readdirSync, readFileSync, readlinkSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { s3Bucket } from '../../support/s3.js';
import { archivingCluster, PATIENTLY, type Scenario } from './scenario.js';

const spoolsOf = ({ cluster }: Scenario) =>
  readdirSync(join(cluster.dir, 'pg_stat_tmp'), { recursive: true }).filter((path) => /helper\..*owner$/.test(path));

const helpersOf = ({ cluster }: Scenario) =>
  readdirSync('/proc').filter((pid) => {
    try {
      const [program, script] = readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0');
      return (
        program === process.execPath &&
        script.endsWith('wal-helper.js') &&
        readlinkSync(`/proc/${pid}/cwd`) === cluster.dir
      );
    } catch {
      return false;
    }
  });

/** Archives one new segment, as the archiver would. */
async function archiveNext(s: Scenario, before = (_name: string) => {}, ...flags: string[]) {
  const [name] = await s.finishSegments(1);
  before(name);
  const outcome = await s.push(name, ...flags);
  if (outcome.status === 0)
    renameSync(s.walPath(`archive_status/${name}.ready`), s.walPath(`archive_status/${name}.done`));
  return { name, ...outcome };
}

async function busyCluster(repo?: string) {
  const s = await archivingCluster({ repo });
  await s.finishSegments(1);
  for (const name of await s.waiting())
    renameSync(s.walPath(`archive_status/${name}.ready`), s.walPath(`archive_status/${name}.done`));
  for (let i = 0; i < 3; i++) {
    expect(helpersOf(s)).toEqual([]);
    expect(await archiveNext(s)).toMatchObject({ status: 0 });
  }
  await expect.poll(() => spoolsOf(s), PATIENTLY).toHaveLength(1);
  return s;
}

test('while WAL is busy one process archives it, passes on its warnings, and ends with the server', async () => {
  const s = await busyCluster((await s3Bucket()).url);
  for (let i = 0; i < 3; i++) {
    const { name, ...outcome } = await archiveNext(s);
    expect(outcome).toMatchObject({ status: 0, stdout: '', stderr: '' });
    expect((await s.archive.read(name)).equals(readFileSync(s.walPath(name)))).toBe(true);
  }
  const last = s.archive.objectOf((await s.archived()).at(-1));
  await s.repository.storage.delete([last]);
  await s.repository.storage.put(last, Buffer.alloc(4096, 'x'));
  expect(await archiveNext(s)).toMatchObject({ status: 0, stderr: expect.stringMatching(/^warning: .*damaged.*\n$/) });
  expect(s.nodeStarts()).toBe(3);

  await s.cluster.stop();
  await expect.poll(() => helpersOf(s), PATIENTLY).toEqual([]);
  expect(spoolsOf(s)).toEqual([]);
});

test('it serves no other command line, and once it is killed the command does the work', async () => {
  const s = await busyCluster();
  expect(await archiveNext(s, undefined, '--compress-level', '3')).toMatchObject({ status: 0 });
  expect(s.nodeStarts()).toBe(4);
  process.kill(Number(helpersOf(s)[0]), 'SIGKILL');
  const { name, status } = await archiveNext(s);
  expect([status, s.nodeStarts(), (await s.archived()).at(-1)]).toEqual([0, 5, name]);
});

test('one that is stopped is given up, so that archiving goes on', async () => {
  const s = await busyCluster();
  const [pid] = helpersOf(s);
  // The real wait is 25 s.
  const bin = await s.cluster.ownedDir();
  writeFileSync(join(bin, 'timeout'), '#!/bin/sh\nshift 2\nexec /usr/bin/timeout --foreground 0.3 "$@"\n', {
    mode: 0o755,
  });
  process.kill(Number(pid), 'SIGSTOP');
  const [name] = await s.finishSegments(1);
  const outcome = await s.launch(['wal-push', '--repo', s.repo, `pg_wal/${name}`], {
    PATH: `${bin}:${process.env.PATH}`,
  });
  process.kill(Number(pid), 'SIGCONT');
  expect([outcome.status, s.nodeStarts(), (await s.archived()).at(-1)]).toEqual([0, 4, name]);
  await expect.poll(() => helpersOf(s), PATIENTLY).toEqual([]);
});

test.each([
  ['the volume is unmounted', /no repository|does not exist/, (s) => renameSync(s.repo, `${s.repo}.away`)],
  ['the segment is not whole', /should have/, (s, name) => writeFileSync(s.walPath(name), 'short')],
])('it acknowledges nothing when %s, and the command says why', async (_, why, harm) => {
  const s = await busyCluster();
  const { status, stderr } = await archiveNext(s, (name) => harm(s, name));
  expect([status > 0, stderr]).toEqual([true, expect.stringMatching(why)]);
  expect(spoolsOf(s)).toEqual([]);
});
