// Replay of CREATE TABLESPACE links the tablespace to the path in its record, which may be the original's live one.
// Given an empty path, it takes whatever pg_tblspc has under that OID. So the server reads the record with its path
// emptied, and finds a link of ours. The record is put back afterwards, since its segment may yet be archived.
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { listNames } from '../common/live-files.js';
import { encodePath } from '../common/paths.js';
import { PAGE_HEADER } from '../postgres/wal/page-header.js';
import { mainDataAt, RECORD_HEADER, recordCrc } from '../postgres/wal/record.js';
import { parseSegmentName } from '../postgres/wal/segment.js';
import type { CreatedTablespace } from '../recovery/replayed.js';
import type { PathRecord, WalPath } from '../recovery/wal-path.js';

const OID_BYTES = 4;

/** One byte of the WAL. */
export interface WalEdit {
  readonly lsn: bigint;
  readonly from: number;
  readonly to: number;
}

export async function editsToRedirect(walPath: WalPath, tablespaces: readonly CreatedTablespace[]): Promise<WalEdit[]> {
  const edits: WalEdit[] = [];
  for (const { lsn } of tablespaces) {
    const { record } = (await walPath.recordFrom(lsn)) as PathRecord;
    const [before, after] = [record.bytes(), record.bytes()];
    after[mainDataAt(record.read) + OID_BYTES] = 0;
    after.writeUInt32LE(recordCrc(after), RECORD_HEADER.crcAt);
    for (const [offset, to] of after.entries())
      if (to !== before[offset]) edits.push({ lsn: record.lsnOf(offset), from: before[offset] as number, to });
  }
  return edits;
}

/** Changes a segment in place, and returns it. */
export function redirect(content: Buffer, startLsn: bigint, edits: readonly WalEdit[]): Buffer {
  for (const { lsn, to } of editsWithin(edits, startLsn, content.length)) content[Number(lsn - startLsn)] = to;
  return content;
}

/** Undoes that in the pg_wal of a server that has stopped. */
export async function undoRedirect(dataDir: string, segmentBytes: number, edits: readonly WalEdit[]): Promise<void> {
  for (const name of listNames(join(dataDir, 'pg_wal')) ?? []) {
    const startLsn = parseSegmentName(name.replace(/\.partial$/, ''), segmentBytes)?.startLsn;
    if (startLsn === undefined || editsWithin(edits, startLsn, segmentBytes).length === 0) continue;
    const file = await open(encodePath(join(dataDir, 'pg_wal', name)), 'r+');
    try {
      const { buffer } = await file.read(Buffer.alloc(PAGE_HEADER.bytes), 0, PAGE_HEADER.bytes, 0);
      if (buffer.readBigUInt64LE(PAGE_HEADER.addressAt) !== startLsn) continue;
      for (const { lsn, from } of editsWithin(edits, startLsn, segmentBytes))
        await file.write(Buffer.of(from), 0, 1, Number(lsn - startLsn));
      await file.sync();
    } finally {
      await file.close();
    }
  }
}

export function editsWithin(edits: readonly WalEdit[], startLsn: bigint, segmentBytes: number): WalEdit[] {
  return edits.filter(({ lsn }) => lsn >= startLsn && lsn < startLsn + BigInt(segmentBytes));
}
