import { rmSync } from 'node:fs';
import { appendFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { init, pin, prune, push, restore } from '../../src/index.js';
import { newPath, restoreAndStart, valueIn, waitUntil } from '../operations/push/scenario.js';
import {
  archivedFiles,
  newRepository,
  setArchiveCommand,
  startArchiving,
  walPush,
} from '../operations/push/source/wal/archive-push-scenario.js';
import { flipBit } from '../operations/wal-push/scenario.js';
import { archived, note, notesIn } from '../recovery/story.js';
import { LAUNCHER_PATH } from '../support/cli.js';
import { type Cluster, startClusterAt } from '../support/cluster.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { s3Bucket } from '../support/s3.js';

async function archivingTo(first: string, second?: string) {
  const cluster = await startArchiving(walPush(first, second && `--repo '${second}'`));
  await cluster.sql('CREATE TABLE notes (id serial, note text)');
  return { cluster, backUp: (...repos: string[]) => push({ dir: cluster.dir, repos, readers: 1 }) };
}

async function archiveNotes(cluster: Cluster, ...texts: string[]) {
  const names = [];
  for (const text of texts) {
    await note(cluster, text);
    names.push(await archived(cluster));
  }
  return names;
}

async function whileUnmounted<T>(repo: string, work: () => Promise<T>) {
  await rename(repo, `${repo}-away`);
  return work().finally(() => rename(`${repo}-away`, repo));
}

test('the next push fills in what an optional repository missed, which then recovers alone', async () => {
  const [main, spare] = [await newRepository(), await newRepository()];
  const { cluster, backUp } = await archivingTo(main, `file://${spare}?optional=true`);
  const [early] = await whileUnmounted(spare, () => archiveNotes(cluster, 'early'));
  const first = await backUp(main, spare);
  expect(first).toMatchObject({ wal: 'archive', warnings: [] });
  const missed = await whileUnmounted(spare, () => archiveNotes(cluster, 'a', 'b', 'c'));
  await cluster.sql('CHECKPOINT');
  await cluster.sql('CHECKPOINT');

  const second = await backUp(main, spare);
  expect(second).toMatchObject({ wal: 'archive', warnings: [], repos: [{ walFilesFilled: 0 }, { ok: true }] });
  expect(second.walFilesFilled).toBeGreaterThanOrEqual(missed.length);
  expect(archivedFiles(spare).has(early)).toBe(false);
  await archiveNotes(cluster, 'd');
  const restored = await restoreAndStart(cluster, spare, { backup: first.id });
  expect(await notesIn(restored)).toEqual(['early', 'a', 'b', 'c', 'd']);
});

test("an optional repository that the archiver never reached gets the backup's WAL and what follows", async () => {
  const [main, proxy] = [await newRepository(), await startFaultProxy(await s3Bucket())];
  await init({ repo: proxy.url });
  const { cluster, backUp } = await archivingTo(main, `${proxy.url}&optional=true`);
  await setArchiveCommand(
    cluster,
    `AWS_SECRET_ACCESS_KEY=stale ${await valueIn(cluster, "current_setting('archive_command')")}`,
  );

  const first = await backUp(main, proxy.url);
  expect(first).toMatchObject({ wal: 'carried', warnings: [expect.stringMatching(/TO s3:.* IS NOT CONFIRMED/)] });
  await archiveNotes(cluster, 'a', 'b');
  await backUp(main, proxy.url);
  expect(await notesIn(await restoreAndStart(cluster, proxy.url, { backup: first.id }))).toEqual(['a', 'b']);
});

test('an archive that fails during a backup is completed, or else fails only its own repository', async () => {
  const [main, bucket] = [await newRepository(), await s3Bucket()];
  const [forServer, forPush] = [await startFaultProxy(bucket), await startFaultProxy(bucket)];
  await init({ repo: bucket.url });
  const { cluster } = await archivingTo(main, `${forServer.url}&optional=true`);
  const refuseWal = ({ method, url }) =>
    method === 'PUT' && url.includes('/wal/') ? { status: 403, code: 'AccessDenied' } : undefined;
  const backUpWhileRefusing = async (...proxies) => {
    const onProgress = ({ phase }) => {
      if (phase === 'copying') for (const proxy of proxies) proxy.rule = refuseWal;
    };
    const result = await push({ dir: cluster.dir, repos: [main, forPush.url], readers: 1, onProgress });
    for (const proxy of proxies) proxy.rule = () => undefined;
    return result;
  };

  await archiveNotes(cluster, 'a');
  expect(await backUpWhileRefusing(forServer)).toMatchObject({ wal: 'archive', repos: [{ ok: true }, { ok: true }] });
  expect(await notesIn(await restoreAndStart(cluster, bucket.url))).toEqual(['a']);

  await archiveNotes(cluster, 'b');
  expect(await backUpWhileRefusing(forServer, forPush)).toMatchObject({
    wal: 'archive',
    repos: [{ ok: true }, { ok: false, error: { code: 'STORAGE_DENIED' } }],
  });
  expect(await notesIn(await restoreAndStart(cluster, main))).toEqual(['a', 'b']);
});

test('a repository that is only for backups gets no warning and no archive, and its backup carries the WAL', async () => {
  const [main, vault] = [await newRepository(), await newRepository()];
  const { cluster, backUp } = await archivingTo(main);
  await archiveNotes(cluster, 'a');
  for (const _ of [1, 2]) expect(await backUp(vault, main)).toMatchObject({ wal: 'carried', warnings: [] });
  expect(archivedFiles(vault).size).toBe(0);
  expect(await notesIn(await restoreAndStart(cluster, vault))).toEqual(['a']);
});

test('history files are filled in, and what prune removed is not', async () => {
  const [main, spare] = [await newRepository(), await newRepository()];
  const { cluster, backUp } = await archivingTo(main, `file://${spare}?optional=true`);
  await pin({ repo: spare, backup: (await backUp(main, spare)).id });
  const [pruned] = await archiveNotes(cluster, 'a', 'b');
  const kept = await backUp(main, spare);
  await prune({ repo: spare, keepLast: 1 });
  await whileUnmounted(spare, async () => {
    await cluster.stop();
    await writeFile(join(cluster.dir, 'standby.signal'), '');
    await cluster.start();
    await cluster.sql('SELECT pg_promote()');
    await archiveNotes(cluster, 'c');
  });
  await cluster.stop();

  expect(await backUp(main, spare)).toMatchObject({ warnings: [] });
  expect([pruned, '00000002.history'].map((name) => archivedFiles(spare).has(name))).toEqual([false, true]);
  expect(await notesIn(await restoreAndStart(cluster, spare, { backup: kept.id }))).toEqual(['a', 'b', 'c']);
});

test('recovery goes on past a stopped first repository and a damaged segment', async () => {
  const [proxy, second, third] = [
    await startFaultProxy(await s3Bucket()),
    await newRepository(),
    await newRepository(),
  ];
  const { cluster, backUp } = await archivingTo(second, third);
  await backUp(second, third);
  const [damaged, lost] = await archiveNotes(cluster, 'a', 'b', 'c');
  const { lsn } = await note(cluster, 'd');
  await archiveNotes(cluster, 'after the target');
  const recoverFrom = async (repos: string[], options = {}, more = '') => {
    const { dir } = await restore({ dir: await newPath(), repo: third, noRecover: true, ...options });
    const command = `${LAUNCHER_PATH} wal-fetch ${repos.map((repo) => `--repo "${repo}"`).join(' ')} %f %p`;
    await appendFile(join(dir, 'postgresql.auto.conf'), `restore_command = '${command}'\n${more}`);
    return startClusterAt(dir);
  };
  await flipBit(archivedFiles(second).get(damaged));
  rmSync(archivedFiles(second).get(lost));
  await proxy.stop();

  const whole = await recoverFrom([second, third]);
  await waitUntil(whole, 'NOT pg_is_in_recovery()');
  expect(await notesIn(whole)).toEqual(['a', 'b', 'c', 'd', 'after the target']);

  // Promotion, and the server's own reading ahead, ask for files that only the stopped one could have.
  const settings = "recovery_target_action = 'pause'\nrecovery_prefetch = off\n";
  const paused = await recoverFrom([proxy.url, second, third], { toLsn: lsn }, settings);
  await waitUntil(paused, 'pg_is_wal_replay_paused()');
  expect(await notesIn(paused)).toEqual(['a', 'b', 'c', 'd']);
});

test("a restored copy's push does not put its timeline into production's archive", async () => {
  const [production, staging] = [await newRepository(), await newRepository()];
  const { cluster, backUp } = await archivingTo(production);
  await backUp(production);
  const { dir } = await restore({ dir: await newPath(), repo: production });
  const copy = await startClusterAt(dir, { settings: { archive_mode: 'on', archive_command: walPush(staging) } });
  await waitUntil(copy, 'NOT pg_is_in_recovery()');
  await archiveNotes(copy, 'staging');
  await cluster.stop('immediate');

  await push({ dir, repos: [staging, production], readers: 1 });
  expect([...archivedFiles(staging).keys()]).toContain('00000002.history');
  expect([...archivedFiles(production).keys()].filter((name) => name.startsWith('00000002'))).toEqual([]);
});
