import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { copy, keyAdd, restore, walFetch } from '../../../src/index.js';
import { resolveRepository } from '../../../src/repository/input.js';
import { encodeRecord, newJobId, recordName } from '../../../src/repository/leases/records.js';
import { markDamaged, setMark } from '../../../src/repository/records/marks.js';
import { recordDrill } from '../../../src/repository/records/results.js';
import { Repository } from '../../../src/repository/repository.js';
import { waitUntil } from '../../operations/push/scenario.js';
import { archived, archivingCluster, note } from '../../recovery/story.js';
import { keyFileOf } from '../../repository/keys/story.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { tempDir } from '../../support/temp.js';
import { describeTree } from '../../support/trees.js';

/**
 * A plain and an encrypted repository with every kind of object: a full backup and an incremental, a promotion, and an
 * incremental and more WAL on the new timeline.
 */
export async function stockRepositories() {
  const { cluster, repo: original, backUp } = await archivingCluster();
  const goOn = async () => {
    await note(cluster, 'later');
    await archived(cluster);
  };
  const backups = [];
  const backUpAndGoOn = async () => {
    backups.push(await backUp());
    await goOn();
  };
  await backUpAndGoOn();
  await backUpAndGoOn();
  await cluster.stop();
  writeFileSync(join(cluster.dir, 'standby.signal'), '');
  await cluster.start();
  await cluster.sql('SELECT pg_promote(false)');
  await waitUntil(cluster, 'NOT pg_is_in_recovery()');
  await goOn();
  await backUpAndGoOn();
  await goOn();
  await cluster.stop();

  const ids = backups.map(({ id }) => id);
  const stocks = {};
  for (const keyFile of [undefined, await keyFileOf()]) {
    const repo = new MemoryStorage();
    await copy({ repo: original, to: repo, toKeyFile: keyFile, readers: 1 });
    const ownSlots = [...repo.objects.keys()].filter((name) => name.startsWith('keys/'));
    if (keyFile) await keyAdd({ repo, keyFile, newKeyFile: await keyFileOf() });
    await addRecords(repo, keyFile, backups[0]);
    stocks[keyFile ? 'encrypted' : 'plain'] = { repo, keyFile, ownSlot: ownSlots[0] };
  }
  const fetch = async (options, name) => {
    const path = join(await tempDir(), 'fetched');
    const { found } = await walFetch({ ...options, dir: cluster.dir, name, path, prefetch: 0 });
    return found ? readFileSync(path) : null;
  };
  return { ...stocks, ids, clusters: backups.map(({ postgres }) => postgres), fetch };
}

async function addRecords(repo, keyFile, { id, source }) {
  const repository = new Repository(repo, new AbortController().signal, resolveRepository(repo, { keyFile }).secret);
  await repository.mustExist();
  const time = new Date().toISOString();
  const drill = { backup: id, startedAt: time, finishedAt: time, ok: true, host: 'here', problem: null };
  for (const seconds of [1, 2])
    await recordDrill(repository, source, { ...drill, restoreSeconds: seconds, recoverySeconds: 1 });
  const job = newJobId('push');
  for (const record of ['start', 'note-1', 'end']) {
    const name = recordName(source, job, record);
    await repo.put(name, encodeRecord(name, repository.key, Buffer.from(record === 'end' ? '' : '{}')));
  }
  await setMark(repository, 'pinned', source, id);
  // Of things that have gone since, so that they hide no fault.
  await setMark(repository, 'trimmed', source, '20200101T000000.000Z-0000');
  await markDamaged(repository, source, '0'.repeat(32));
}

/** The hash of each restored file, but for those that a restore makes up. */
export async function restoredFiles(options, backup) {
  const dir = await tempDir();
  await restore({ ...options, dir, backup, toBackupEnd: true, noRecover: true, readers: 1, io: 'buffered' });
  const files = Object.entries(describeTree(dir)).map(([path, facts]) => [path, facts.split(' ')[3]]);
  return Object.fromEntries(
    files.filter(([path]) => !/^\/(backup_manifest|postgresql\.auto\.conf|recovery\.signal)$/.test(path)),
  );
}

export async function asDirectory(repo: MemoryStorage) {
  const dir = await tempDir();
  for (const [name, { data }] of repo.objects) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), data);
  }
  return dir;
}
