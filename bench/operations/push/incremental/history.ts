import { type PushResult, prune } from 'direct-backup';
import { checkoutPath } from '../../../../scripts/checkout.js';
import { type Bucket, connectToMinio } from '../../../../test/support/servers/minio-server.js';
import { PostgresServer } from '../../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, removeScratch } from '../../../../test/support/servers/scratch.js';
import { MIB } from '../../../report/units.js';
import { evict } from '../../../support/page-cache.js';
import { measureCommand } from '../../../support/process-tree.js';
import { STORES } from '../../../support/stores.js';
import { inTurn } from '../../../support/turns.js';
import { type Arena, directBackupCommand } from '../contenders.js';
import { type History, ORIGINS, type PushFigures, type RestoreRun } from './report.js';
import { measurePush, repositoryUrl, runPush, scatteredUpdate } from './sizes.js';

const PUSHES = 100;
const KEEP_LAST = 7;
const SMALL_CHANGE = 'UPDATE orders SET items = items + 1 WHERE id <= (SELECT max(id) / 2000 FROM orders)';
export const FINGERPRINT = `SELECT (SELECT sum(id * items) FROM orders) AS orders, (SELECT sum(id * user_id) FROM events) AS events`;

/** A full backup, and then an incremental after a change to some neighbouring rows of a large table. */
export async function measureSmallChange(arena: Arena): Promise<PushFigures> {
  await runPush(arena, { full: true });
  await arena.server.sql(SMALL_CHANGE);
  return measurePush(arena);
}

/** Changes, pushes and prunes again and again. Then restores the last backup, and a fresh full, in turn. */
export async function measureHistory(arena: Arena, rounds: number): Promise<History> {
  const { server, workDir } = arena;
  const fresh = { ...arena, store: await STORES.s3(workDir) };
  try {
    const firstFullMiB = await packsMiB(fresh, await runPush(fresh, { full: true }));
    const pushes: History['pushes'] = [];
    for (let round = 1; round <= PUSHES; round++) {
      if (round % 10 === 1) console.error(`Change, push and prune: round ${round} of ${PUSHES}`);
      await server.sql(scatteredUpdate(round));
      const result = await runPush(arena);
      await prune({ repo: repositoryUrl(arena.store), keepLast: KEEP_LAST });
      pushes.push({
        changeMiB: (result.bytesStored - result.compaction.bytesStored) / MIB,
        compactionMiB: result.compaction.bytesStored / MIB,
        packsMiB: await packsMiB(arena, result),
      });
    }
    const lastFullMiB = await packsMiB(fresh, await runPush(fresh, { full: true }));
    const expected = JSON.stringify(await server.sql(FINGERPRINT));
    await server.stop();

    const restores: History['restores'] = { incremental: [], full: [] };
    for (let round = 1; round <= rounds; round++) {
      for (const origin of inTurn(round, ORIGINS)) {
        console.error(`Round ${round} of ${rounds}: restore, ${origin}`);
        restores[origin].push(await measureRestore(origin === 'full' ? fresh : arena, expected));
      }
    }
    const repositoryMiB = (await arena.store.storedBytes()) / MIB;
    return { keepLast: KEEP_LAST, pushes, firstFullMiB, lastFullMiB, repositoryMiB, restores };
  } finally {
    await fresh.store.close();
  }
}

/** It starts the copy, and fails unless `FINGERPRINT` gives what is expected. */
export async function measureRestore(arena: Arena, expected: string): Promise<RestoreRun> {
  const dir = await makeOwnedScratch('restored', arena.workDir);
  await evict([arena.workDir]);
  const { wallSeconds, cpuSeconds, peakMemoryBytes } = await measureCommand(
    directBackupCommand(arena, ['restore', dir, '--no-recover']),
  );
  const restored = await PostgresServer.start(dir, { scratch: arena.workDir, settings: { fsync: 'off' } });
  const actual = JSON.stringify(await restored.sql(FINGERPRINT).finally(() => restored.remove()));
  if (actual !== expected) throw new Error(`The restore holds ${actual} instead of ${expected}`);
  await removeScratch(dir);
  return { wallSeconds, cpuSeconds, peakMemoryMiB: peakMemoryBytes / MIB };
}

/** The whole size of every pack that a backup names. No public call gives it, so this reads the manifest. */
async function packsMiB({ store }: Arena, { source, id }: PushResult): Promise<number> {
  const { decodeManifest } = await import(checkoutPath('dist/repository/format/manifest.js'));
  const bucket = store.bucket as Bucket;
  const name = `backups/${source}/${id}`;
  const client = await connectToMinio(bucket);
  try {
    const { Body } = await client.getObject({ Bucket: bucket.bucket, Key: `${bucket.prefix}/${name}` });
    const { data, meta } = decodeManifest(name, null, Buffer.from((await Body?.transformToByteArray()) ?? [])).contents
      .packs;
    return Object.values<number>({ ...data, ...meta }).reduce((sum, bytes) => sum + bytes, 0) / MIB;
  } finally {
    client.destroy();
  }
}
