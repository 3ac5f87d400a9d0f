// Changes to WAL that PostgreSQL and today's `wal-push` would not make.
import { readFile, writeFile } from 'node:fs/promises';
import { basename, join, relative } from 'node:path';
import { decodeWalObject, encodeWalObject } from '../../src/archive/object.js';
import { FrameCodec } from '../../src/codec/frame-codec.js';
import { mainDataAt, RECORD_HEADER, recordCrc } from '../../src/postgres/wal/record.js';
import { type WalRecord, WalRecordList, walkSegment } from '../../src/postgres/wal/record-list.js';
import { parseSegmentName } from '../../src/postgres/wal/segment.js';
import type { Cluster } from '../support/cluster.js';

/** Changes a closed segment in pg_wal. */
export async function editSegment(cluster: Cluster, name: string, edit: (content: Buffer) => unknown): Promise<void> {
  const path = join(cluster.dir, 'pg_wal', name);
  const content = await readFile(path);
  await edit(content);
  await writeFile(path, content);
}

/** Changes the bytes of a transaction's commit record, which lies in that segment. */
export function editCommit(
  cluster: Cluster,
  name: string,
  xid: string,
  edit: (bytes: Buffer, record: WalRecord) => void,
): Promise<void> {
  return editSegment(cluster, name, async (content) => {
    const { startLsn } = parseSegmentName(name, content.length);
    const records = await WalRecordList.of(walkSegment(content, startLsn), async () => null);
    const record = [...records.forwards()].find(
      (one) => one.xid === Number(xid) && one.event(cluster.version)?.kind === 'transaction-end',
    );
    const bytes = record.bytes();
    edit(bytes, record);
    for (const [offset, byte] of bytes.entries()) content[Number(record.lsnOf(offset) - startLsn)] = byte;
  });
}

/** As if the server's clock had been wrong for that one commit. */
export function misdateCommit(cluster: Cluster, name: string, xid: string, bySeconds: number): Promise<void> {
  return editCommit(cluster, name, xid, (bytes, record) => {
    const at = mainDataAt(record.read);
    bytes.writeBigInt64LE(bytes.readBigInt64LE(at) + BigInt(bySeconds * 1e6), at);
    bytes.writeUInt32LE(recordCrc(bytes), RECORD_HEADER.crcAt);
  });
}

export async function readArchived(repo: string, path: string) {
  return decodeWalObject(relative(repo, path), null, await readFile(path), new FrameCodec());
}

/** Stores an archived segment again with only what the first release noted about it. */
export async function forgetSeam(repo: string, path: string): Promise<void> {
  const { info, content } = await readArchived(repo, path);
  const { seam: _seam, limits: _limits, firstCommitUs: _firstCommitUs, ...summary } = info.summary;
  const file = { name: basename(path), content, summary, modifiedAtMs: 0, mode: 'direct' } as const;
  await writeFile(path, encodeWalObject(relative(repo, path), file, new FrameCodec()).data);
}
