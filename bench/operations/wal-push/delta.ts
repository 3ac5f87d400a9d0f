import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import type { RestoreResult } from 'direct-backup';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { makeScratch, removeScratch } from '../../../test/support/servers/scratch.js';
import { MIB } from '../../report/units.js';
import { dataFiles, totalBytes } from '../../support/files.js';
import { evict } from '../../support/page-cache.js';
import { kernelIoBytes, measureCommand, type Usage } from '../../support/process-tree.js';
import { STORES } from '../../support/stores.js';
import { directBackupCommand } from '../push/contenders.js';
import type { DeltaRun } from './report.js';

const CHANGED_SHARE = 0.02;
const PAGE_BYTES = 8192;
const COMPARE_BYTES = 4 * MIB;

/** Deletes one row from pages picked by hash: scattered, which is the worst case for a tool that rewrites runs. */
const CHANGE_PAGES = `DO $$ DECLARE t record; BEGIN
  FOR t IN
    SELECT oid::regclass AS name, pg_relation_size(oid) / ${PAGE_BYTES} AS pages,
      ${CHANGED_SHARE} * pg_database_size(current_database()) / sum(pg_relation_size(oid)) OVER () AS share
    FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
  LOOP
    EXECUTE format('DELETE FROM %s WHERE ctid = ANY ($1)', t.name) USING ARRAY(
      SELECT format('(%s,1)', page)::tid FROM generate_series(0, t.pages - 1) page
      WHERE (hashint8(page) & 65535) < t.share * 65536);
  END LOOP;
END $$`;

/** Restores the stopped cluster, lets a server change the copy, and restores over it. */
export async function measureDelta(clusterDir: string, parent: string): Promise<DeltaRun> {
  const workDir = await makeScratch('trial', parent);
  const dir = join(workDir, 'restored');
  const store = await STORES.s3(workDir);
  const run = (args: string[]): Promise<Usage> => measureCommand(directBackupCommand({ store, workDir }, args));
  try {
    await run(['push', clusterDir, '--full']);
    await evict([workDir]);
    const full = await run(['restore', dir]);
    const server = await PostgresServer.start(dir, { scratch: workDir, settings: { autovacuum: 'off', fsync: 'off' } });
    await server.sql(CHANGE_PAGES).finally(() => server.stop());
    const changedBytes = await differingBytes(clusterDir, dir);
    await evict([workDir]);

    const writtenBefore = kernelIoBytes('write_bytes');
    const delta = await run(['restore', dir, '--delta', '--discard-wal', '--json']);
    const kernelBytes = kernelIoBytes('write_bytes') - writtenBefore;
    const result: RestoreResult = JSON.parse(delta.stdout);
    const wrongBytes = await differingBytes(clusterDir, dir);
    if (wrongBytes > 0) throw new Error(`The delta restore left ${wrongBytes / PAGE_BYTES} pages unlike the backup's`);
    return {
      dataMiB: totalBytes(await dataFiles(clusterDir)) / MIB,
      changedMiB: changedBytes / MIB,
      writtenMiB: result.bytesWritten / MIB,
      kernelWrittenMiB: kernelBytes / MIB,
      deltaSeconds: delta.wallSeconds,
      fullSeconds: full.wallSeconds,
    };
  } finally {
    await store.close();
    await evict([clusterDir]);
    await removeScratch(workDir);
  }
}

/** The size of the pages of tables and indexes in `originalDir` that are not the same in `copyDir`. */
async function differingBytes(originalDir: string, copyDir: string): Promise<number> {
  const [first, second] = [Buffer.alloc(COMPARE_BYTES), Buffer.alloc(COMPARE_BYTES)];
  const read = async (file: FileHandle, buffer: Buffer): Promise<Buffer> =>
    buffer.subarray(0, (await file.read(buffer)).bytesRead);
  let pages = 0;
  for (const { path, bytes } of (await dataFiles(originalDir)).filter(({ path }) => /^base\/\d+\/\d/.test(path))) {
    const [original, copy] = await Promise.all([open(join(originalDir, path)), open(join(copyDir, path))]);
    for (let done = 0; done < bytes; done += COMPARE_BYTES) {
      const [expected, actual] = await Promise.all([read(original, first), read(copy, second)]);
      for (let at = 0; at < expected.length; at += PAGE_BYTES) {
        if (!expected.subarray(at, at + PAGE_BYTES).equals(actual.subarray(at, at + PAGE_BYTES))) pages++;
      }
    }
    await Promise.all([original.close(), copy.close()]);
  }
  return pages * PAGE_BYTES;
}
