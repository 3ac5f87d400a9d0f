import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { formatTime, parseTimestamp } from '../../src/common/time.js';
import { list, restore, verify } from '../../src/index.js';
import { newPath, waitUntil } from '../operations/push/scenario.js';
import { startClusterAt } from '../support/cluster.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { s3Bucket } from '../support/s3.js';
import { archived, archivingCluster, note, notesIn } from './story.js';

/** Notes a to c, each in a segment of its own, between two backups. */
async function threeSegments() {
  const story = await archivingCluster();
  const first = await story.backUp();
  const steps = [];
  for (const text of ['a', 'b', 'c'])
    steps.push({ ...(await note(story.cluster, text)), segment: await archived(story.cluster) });
  return { ...story, first, steps, second: await story.backUp() };
}

test('a gap is shown by list, named by verify, and stops a restore unless it is allowed', async () => {
  const { repo, first, second, steps, objectOf, dryRun, recover } = await threeSegments();
  const { segment } = steps[1];
  fs.rmSync(objectOf(first.source, segment));

  const { recoverable, gaps } = await list({ repo });
  expect(gaps).toEqual([
    {
      source: first.source,
      timeline: 1,
      firstMissing: segment,
      lastMissing: segment,
      cause: 'missing',
      from: recoverable[0].to,
      to: recoverable[1].from,
    },
  ]);
  expect(recoverable).toMatchObject([{ from: first.postgres.stopTime }, { from: second.postgres.stopTime }]);
  expect(parseTimestamp(recoverable[0].to)).toBeLessThanOrEqual(parseTimestamp(steps[0].time));
  expect(await verify({ repo, quick: true })).toMatchObject({
    ok: false,
    backups: [{ ok: true }, { ok: true }],
    problems: [
      { object: expect.stringContaining(segment), times: [{ from: recoverable[0].to, to: recoverable[1].from }] },
    ],
  });

  await expect(dryRun({ backup: first.id })).rejects.toMatchObject({
    code: 'WAL_GAP',
    message: expect.stringContaining(segment),
  });
  await expect(dryRun({ toTime: steps[1].time })).rejects.toMatchObject({
    code: 'TARGET_UNREACHABLE',
    hint: expect.stringContaining(
      `${formatTime(recoverable[0].to)}; the nearest after it is ${formatTime(recoverable[1].from)}`,
    ),
  });
  expect((await recover({ backup: first.id, allowGap: true })).notes).toEqual(['a']);
  expect((await recover()).notes).toEqual(['a', 'b', 'c']);
});

test('damage to a segment that a backup needs is pinned on that backup', async () => {
  const { cluster, repo, first, second, objectOf } = await threeSegments();
  const [{ name }] = await cluster.sql('SELECT pg_walfile_name($1) AS name', [second.postgres.startLsn]);
  const object = fs.readFileSync(objectOf(second.source, name));
  object[object.length - 20] ^= 1;
  fs.writeFileSync(objectOf(second.source, name), object);

  expect(await verify({ repo })).toMatchObject({
    backups: [{ ok: true }, { ok: false }],
    problems: [{ object: expect.stringContaining(name), backups: [second.id], times: [{ timeline: 1, to: null }] }],
  });
  expect((await verify({ repo, backup: first.id })).ok).toBe(true);
  const dir = await newPath();
  await expect(restore({ dir, repo })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  expect(fs.existsSync(join(dir, 'global/pg_control'))).toBe(false);
});

test('a tablespace that replay would create where one is in use stops the restore', async () => {
  const { cluster, backUp, dryRun } = await archivingCluster();
  await backUp();
  const before = await note(cluster, 'before');
  await note(cluster, 'after');
  await archived(cluster);
  const location = await cluster.ownedDir();
  await cluster.sql(`CREATE TABLESPACE fast LOCATION '${location}'`);
  await archived(cluster);

  await expect(dryRun()).rejects.toMatchObject({
    code: 'TARGET_NOT_EMPTY',
    message: expect.stringContaining(location),
  });
  expect((await dryRun({ toTime: before.time })).tablespaces).toEqual([]);
});

test('with the store down part-way through recovery the server stops, and finishes when the store is back', async () => {
  const bucket = await s3Bucket();
  const { cluster, backUp } = await archivingCluster({ repo: bucket.url });
  await backUp();
  const segments = [];
  for (const text of ['a', 'b', 'c']) {
    await note(cluster, text);
    segments.push(await archived(cluster));
  }
  await cluster.stop('immediate');

  // Through the proxy, on a host that has never seen this repository and may only read it.
  const proxy = await startFaultProxy(bucket);
  const outage = { from: null };
  const writes = () => proxy.requests.filter(({ method }) => method !== 'GET' && method !== 'HEAD');
  proxy.rule = ({ method, url }) => {
    if (method !== 'GET' && method !== 'HEAD') return { status: 403, code: 'AccessDenied' };
    return outage.from && /[0-9A-F]{24}/.exec(url)?.[0] >= outage.from ? 'reset' : undefined;
  };
  const { dir, recovery, warnings } = await restore({ dir: await newPath(), repo: proxy.url, noRecover: true });
  expect(warnings).toEqual([expect.stringContaining('ARCHIVING IS OFF')]);
  expect(recovery.serverNeeds).toEqual([expect.stringMatching(/AWS_ACCESS_KEY_ID.*AWS_SECRET_ACCESS_KEY/)]);
  expect(fs.readFileSync(join(dir, 'postgresql.auto.conf'), 'utf8')).not.toContain(bucket.secretAccessKey);

  outage.from = segments[1];
  // It may stop before or after it has opened for reading.
  const log = await startClusterAt(dir).then(
    async (started) => {
      await vi.waitFor(() => expect(started.log()).toContain('database system is shut down'), 120_000);
      return started.log();
    },
    (error) => error.message,
  );
  expect(log).toContain(`could not restore file "${segments[1]}"`);
  expect(log).not.toContain('selected new timeline');

  outage.from = null;
  const server = await startClusterAt(dir);
  await waitUntil(server, 'NOT pg_is_in_recovery()');
  expect(await notesIn(server)).toEqual(['a', 'b', 'c']);
  // With read-only credentials, only the restore's one attempt to announce itself.
  expect(writes()).toMatchObject([{ url: expect.stringMatching(/\/jobs\/.*\/restore-.*\/start/) }]);
});

test('a restore_command that does not work is reported by the restore that wrote it', async () => {
  const bucket = await s3Bucket();
  const { cluster, backUp } = await archivingCluster({ repo: bucket.url });
  await backUp();
  await note(cluster, 'a');
  await archived(cluster);
  // Our own client has its keys by then; only the command gets the wrong one.
  const onProgress = ({ phase }) => phase === 'finishing' && vi.stubEnv('AWS_SECRET_ACCESS_KEY', 'wrong');
  const { warnings } = await restore({ dir: await newPath(), repo: bucket.url, noRecover: true, onProgress }).finally(
    vi.unstubAllEnvs,
  );
  expect(warnings).toContainEqual(expect.stringMatching(/restore_command FAILED.*(denied|credential|key)/i));
});

test('a quiet moment between two backups can be recovered, and damage after a target does not hide it', async () => {
  const { cluster, backUp, recover, dryRun, objectOf } = await archivingCluster();
  const first = await backUp();
  const { time, xid } = await note(cluster, 'a');
  await archived(cluster);
  const second = await backUp();
  expect(await recover({ toTime: time })).toMatchObject({ id: first.id, notes: ['a'] });

  await note(cluster, 'b');
  fs.truncateSync(objectOf(second.source, await archived(cluster)), 40);
  expect((await dryRun({ toXid: xid })).id).toBe(first.id);
  await expect(dryRun()).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
});
