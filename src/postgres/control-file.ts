import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, fileError } from '../errors.js';
import { crc32c } from '../io/crc32c.js';
import type { IoChoice } from '../io/direct-file.js';
import { readWholeFile } from '../io/whole-file.js';
import { type Limits, readLimits } from './limits.js';
import { isSegmentSize } from './segment-size.js';

export const CONTROL_FILE_PATH = 'global/pg_control';

export const CONTROL_FILE_MAX_BYTES = 64 * 1024;
export const CONTROL_TIME_RESOLUTION_MS = 1000;
const PAGE_SIZES = [1024, 2048, 4096, 8192, 16384, 32768];
const READ_ATTEMPTS_MAX = 20;
const REREAD_DELAY_MS = 50;

/** Where the CRC lies, by layout version. The fields read here have the same place in all of them. */
const CRC_OFFSETS = new Map([
  [1300, 288],
  [1700, 288],
  [1800, 292],
]);

/** In the order of PostgreSQL's DBState, in the words of pg_controldata. */
const STATES = [
  'starting up',
  'shut down',
  'shut down in recovery',
  'shutting down',
  'in crash recovery',
  'in archive recovery',
  'in production',
] as const;

const WAL_LEVELS = ['minimal', 'replica', 'logical'] as const;

export interface ControlFile {
  /** The very bytes that passed the CRC. */
  readonly bytes: Buffer;
  readonly systemId: string;
  readonly catalogVersion: number;
  readonly state: (typeof STATES)[number] | 'in an unknown state';
  /** Rounded down to the second. */
  readonly modifiedAt: Date;
  readonly checkpointLsn: bigint;
  /** When that checkpoint began, by the clock of the primary that made it. Rounded down to the second. */
  readonly checkpointAt: Date;
  readonly redoLsn: bigint;
  readonly checkpointTimeline: number;
  /** At that checkpoint, with its epoch. */
  readonly nextXid: bigint;
  /** How far a standby must replay to be consistent; 0 on a primary. */
  readonly minRecoveryLsn: bigint;
  /** Ahead of `checkpointTimeline` on a standby that has followed a promotion and met no checkpoint since. */
  readonly timeline: number;
  /** Set while a restored backup has yet to be replayed to its end. */
  readonly isRestoring: boolean;
  readonly pageSize: number;
  readonly blocksPerSegment: number;
  readonly walSegmentSize: number;
  readonly checksums: boolean;
  readonly walLevel: (typeof WAL_LEVELS)[number];
  readonly logsHints: boolean;
  readonly tracksCommitTimes: boolean;
  /** Those that the WAL was written with. */
  readonly limits: Limits;
}

/** Reads a cluster's pg_control. The server rewrites it in place, so a read can be torn and is then repeated. */
export async function readControlFile(dir: string, io: IoChoice = 'auto'): Promise<ControlFile> {
  const path = join(dir, CONTROL_FILE_PATH);
  let previous: Buffer | undefined;
  for (let attempt = 0; attempt < READ_ATTEMPTS_MAX; attempt++) {
    const bytes = await readWholeFile(path, { maxBytes: CONTROL_FILE_MAX_BYTES, io }).catch((error: unknown) => {
      throw fileError(error, `read ${path}`);
    });
    const control = parseControlFile(bytes);
    if (control) return control;
    if (previous?.equals(bytes)) break;
    previous = bytes;
    await sleep(REREAD_DELAY_MS);
  }
  throw new BackupError('CONTROL_FILE_DAMAGED', `${path} is damaged, or is not from PostgreSQL 13 to 18`, {
    hint: 'look at it with pg_controldata, and check the disk; PostgreSQL cannot start from a damaged one',
  });
}

/** The bytes of `control` after a further shutdown checkpoint, whose record at `lsn` has `checkpoint` as its data. */
export function withCheckpoint({ bytes }: ControlFile, lsn: bigint, checkpoint: Buffer): Buffer {
  const changed = Buffer.from(bytes);
  changed.writeBigUInt64LE(lsn, 32);
  checkpoint.copy(changed, 40);
  const crcOffset = CRC_OFFSETS.get(bytes.readUInt32LE(8)) as number;
  changed.writeUInt32LE(crc32c(changed.subarray(0, crcOffset)), crcOffset);
  return changed;
}

/** Null unless the bytes have a known layout, pass their CRC and hold sizes that PostgreSQL can have. */
export function parseControlFile(bytes: Buffer): ControlFile | null {
  const crcOffset = bytes.length >= 12 ? CRC_OFFSETS.get(bytes.readUInt32LE(8)) : undefined;
  if (crcOffset === undefined || bytes.length < crcOffset + 4) return null;
  if (crc32c(bytes.subarray(0, crcOffset)) !== bytes.readUInt32LE(crcOffset)) return null;
  const checkpointTimeline = bytes.readUInt32LE(48);
  const control: ControlFile = {
    bytes,
    systemId: bytes.readBigUInt64LE(0).toString(),
    catalogVersion: bytes.readUInt32LE(12),
    state: STATES[bytes.readUInt32LE(16)] ?? 'in an unknown state',
    modifiedAt: new Date(Number(bytes.readBigInt64LE(24)) * 1000),
    checkpointLsn: bytes.readBigUInt64LE(32),
    checkpointAt: new Date(Number(bytes.readBigInt64LE(104)) * 1000),
    redoLsn: bytes.readBigUInt64LE(40),
    checkpointTimeline,
    nextXid: bytes.readBigUInt64LE(64),
    minRecoveryLsn: bytes.readBigUInt64LE(136),
    timeline: Math.max(checkpointTimeline, bytes.readUInt32LE(144)),
    isRestoring: bytes.readBigUInt64LE(152) !== 0n,
    pageSize: bytes.readUInt32LE(216),
    blocksPerSegment: bytes.readUInt32LE(220),
    walSegmentSize: bytes.readUInt32LE(228),
    checksums: bytes.readUInt32LE(252) !== 0,
    walLevel: WAL_LEVELS[bytes.readUInt32LE(172)] ?? 'logical',
    logsHints: bytes[176] !== 0,
    tracksCommitTimes: bytes[200] !== 0,
    limits: readLimits((offset) => bytes.readUInt32LE(180 + offset)),
  };
  const { pageSize, blocksPerSegment, walSegmentSize, modifiedAt, checkpointAt } = control;
  const hasSizes = PAGE_SIZES.includes(pageSize) && blocksPerSegment > 0 && isSegmentSize(walSegmentSize);
  const hasTimes = [modifiedAt, checkpointAt].every((time) => !Number.isNaN(time.getTime()));
  return hasSizes && hasTimes ? control : null;
}
