import { join } from 'node:path';
import { BackupError, fileError, hasCode } from '../../common/errors.js';
import { ALIGNMENT_BYTES, allocateAligned } from '../../io/aligned-buffer.js';
import { openDirect } from '../../io/direct-file.js';
import type { DataDirectory } from '../data-directory.js';
import { factsOf } from '../versions.js';
import { formatLsn } from './lsn.js';
import { LONG_HEADER, LONG_HEADER_FLAG, PAGE_HEADER } from './page-header.js';

/** That one backup can need: 16 TiB of the usual size. */
export const SEGMENTS_MAX = 2 ** 20;
const SEGMENT_NAME = /^[0-9A-F]{24}$/;
const HISTORY_NAME = /^[0-9A-F]{8}\.history$/;

export interface WalSegment {
  readonly timeline: number;
  /** The position of its first byte. */
  readonly startLsn: bigint;
}

/** The segments that hold the WAL from `startLsn` up to, but not including, `stopLsn`. */
export function segmentsBetween(
  timeline: number,
  startLsn: bigint,
  stopLsn: bigint,
  segmentBytes: number,
): WalSegment[] {
  const size = BigInt(segmentBytes);
  if ((stopLsn - startLsn) / size > SEGMENTS_MAX) {
    const range = `the WAL from ${formatLsn(startLsn)} to ${formatLsn(stopLsn)}`;
    throw new BackupError('LIMIT_EXCEEDED', `${range} takes more than ${SEGMENTS_MAX} segments`, {
      hint: 'use a backup that needs less WAL',
    });
  }
  const segments: WalSegment[] = [];
  for (let at = startLsn - (startLsn % size); at < stopLsn; at += size) segments.push({ timeline, startLsn: at });
  return segments;
}

export function segmentName({ timeline, startLsn }: WalSegment, segmentBytes: number): string {
  const fields = [timeline, startLsn >> 32n, (startLsn & 0xffffffffn) / BigInt(segmentBytes)];
  return fields.map((field) => field.toString(16).toUpperCase().padStart(8, '0')).join('');
}

/** Null for any other file of pg_wal. */
export function parseSegmentName(name: string, segmentBytes: number): WalSegment | null {
  if (!SEGMENT_NAME.test(name)) return null;
  const field = (index: number): bigint => BigInt(`0x${name.slice(index * 8, index * 8 + 8)}`);
  const offset = field(2) * BigInt(segmentBytes);
  return offset >> 32n ? null : { timeline: Number(field(0)), startLsn: (field(1) << 32n) + offset };
}

export function isSegmentName(name: string): boolean {
  return SEGMENT_NAME.test(name);
}

/** Of any WAL file, since each kind of name begins with it. */
export function timelineOf(walName: string): number {
  return Number.parseInt(walName.slice(0, 8), 16);
}

export function isHistoryName(name: string): boolean {
  return HISTORY_NAME.test(name);
}

/** Whether pg_wal holds this segment. A recycled file has the name of a future segment and the WAL of a past one. */
export async function segmentState(
  cluster: DataDirectory,
  segment: WalSegment,
): Promise<'valid' | 'missing' | 'invalid'> {
  const { walSegmentSize } = cluster.control;
  const path = join(cluster.dir, 'pg_wal', segmentName(segment, walSegmentSize));
  try {
    const file = await openDirect(path, { io: cluster.io });
    try {
      const page = allocateAligned(ALIGNMENT_BYTES);
      const header = page.subarray(0, await file.read(page, 0));
      return file.size === walSegmentSize && !headerFault(header, cluster, segment) ? 'valid' : 'invalid';
    } finally {
      await file.close();
    }
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return 'missing';
    throw fileError(error, `read ${path}`);
  }
}

/**
 * Why `header` does not begin this segment of this cluster, or null if it does. Its timeline is not compared: the first
 * segment of a timeline begins as a copy from its parent.
 */
export function headerFault(header: Buffer, { version, control }: DataDirectory, segment: WalSegment): string | null {
  const isLongHeader =
    header.length >= LONG_HEADER.bytes &&
    header.readUInt16LE(0) === factsOf(version).walMagic &&
    (header.readUInt16LE(PAGE_HEADER.flagsAt) & LONG_HEADER_FLAG) !== 0;
  if (!isLongHeader) {
    const [found, known] = [header.length < 2 ? 0 : header.readUInt16LE(0), factsOf(version).walMagic];
    const magic = found === known ? '' : `: its page magic is 0x${found.toString(16)}, not 0x${known.toString(16)}`;
    return `it does not begin like a WAL segment of PostgreSQL ${version}${magic}`;
  }
  const systemId = header.readBigUInt64LE(LONG_HEADER.systemIdAt).toString();
  if (systemId !== control.systemId) return `it is from the system ${systemId}, and this is ${control.systemId}`;
  if (header.readUInt32LE(LONG_HEADER.segmentBytesAt) !== control.walSegmentSize)
    return 'its header gives another segment size';
  const startLsn = header.readBigUInt64LE(PAGE_HEADER.addressAt);
  if (startLsn === segment.startLsn) return null;
  return `it holds the WAL from ${formatLsn(startLsn)}, and its name says ${formatLsn(segment.startLsn)}`;
}
