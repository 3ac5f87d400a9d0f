import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { crc32c } from '../common/crc32c.js';
import { BackupError, fileError } from '../common/errors.js';
import type { IoChoice } from '../io/direct-file.js';
import { readWholeFile } from '../io/whole-file.js';
import { type Limits, readLimits } from './config/limits.js';
import { type ControlLayout, unsupported, VERSIONS } from './versions.js';
import { isSegmentSize } from './wal/lsn.js';
import { CHECKPOINT } from './wal/record.js';

export const CONTROL_FILE_PATH = 'global/pg_control';

export const CONTROL_FILE_MAX_BYTES = 64 * 1024;
export const CONTROL_TIME_RESOLUTION_MS = 1000;
const PAGE_SIZES = [1024, 2048, 4096, 8192, 16384, 32768];
const READ_ATTEMPTS_MAX = 20;
const REREAD_DELAY_MS = 50;

/** What has the same place in every layout. */
const HEAD = { versionAt: 8, catalogVersionAt: 12, stateAt: 16, timeAt: 24, checkpointLsnAt: 32, checkpointAt: 40 };
/** PG_CONTROL_MAX_SAFE_SIZE: every layout ends within one sector. */
const LAYOUT_BYTES_MAX = 512;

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
  readonly layout: ControlLayout;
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
    const control = parseControlFile(bytes, path);
    if (control) return control;
    if (previous?.equals(bytes)) break;
    previous = bytes;
    await sleep(REREAD_DELAY_MS);
  }
  throw new BackupError('CONTROL_FILE_DAMAGED', `${path} is damaged`, {
    hint: 'look at it with pg_controldata, and check the disk; PostgreSQL cannot start from a damaged one',
  });
}

/** The bytes of `control` after a further shutdown checkpoint, whose record at `lsn` has `checkpoint` as its data. */
export function withCheckpoint({ bytes, layout }: ControlFile, lsn: bigint, checkpoint: Buffer): Buffer {
  const changed = Buffer.from(bytes);
  changed.writeBigUInt64LE(lsn, HEAD.checkpointLsnAt);
  checkpoint.copy(changed, HEAD.checkpointAt);
  return withCrc(changed, layout);
}

/** The bytes of `control` in the state that a server gives it on beginning to replay a backup that starts there. */
export function inArchiveRecovery({ bytes, layout }: ControlFile, startLsn: bigint, timeline: number): Buffer {
  const changed = Buffer.from(bytes);
  changed.writeUInt32LE(STATES.indexOf('in archive recovery'), HEAD.stateAt);
  changed.writeBigUInt64LE(startLsn, layout.minRecoveryLsnAt);
  changed.writeUInt32LE(timeline, layout.minRecoveryTimelineAt);
  return withCrc(changed, layout);
}

function withCrc(bytes: Buffer, { crcAt }: ControlLayout): Buffer {
  bytes.writeUInt32LE(crc32c(bytes.subarray(0, crcAt)), crcAt);
  return bytes;
}

/**
 * Null unless the bytes pass their CRC and hold sizes that PostgreSQL can have. Throws for a sound file of a layout that
 * no supported version has, calling it `name`.
 */
export function parseControlFile(bytes: Buffer, name = CONTROL_FILE_PATH): ControlFile | null {
  if (bytes.length < HEAD.checkpointAt) return null;
  const word = (at: number): number => bytes.readUInt32LE(at);
  const time = (at: number): Date => new Date(Number(bytes.readBigInt64LE(at)) * 1000);
  const hasCrcAt = (at: number): boolean => at + 4 <= bytes.length && crc32c(bytes.subarray(0, at)) === word(at);
  const version = word(HEAD.versionAt);
  const layout = [...VERSIONS.values()].find(({ control }) => control.version === version)?.control;
  if (!layout) {
    for (let at = HEAD.checkpointAt; at < LAYOUT_BYTES_MAX; at += 4)
      if (hasCrcAt(at)) throw unsupported(`${name} has layout version ${version}, which is not supported`);
    return null;
  }
  if (!hasCrcAt(layout.crcAt)) return null;
  const checkpointTimeline = word(HEAD.checkpointAt + CHECKPOINT.timelineAt);
  const control: ControlFile = {
    bytes,
    layout,
    systemId: bytes.readBigUInt64LE(0).toString(),
    catalogVersion: word(HEAD.catalogVersionAt),
    state: STATES[word(HEAD.stateAt)] ?? 'in an unknown state',
    modifiedAt: time(HEAD.timeAt),
    checkpointLsn: bytes.readBigUInt64LE(HEAD.checkpointLsnAt),
    checkpointAt: time(HEAD.checkpointAt + layout.checkpoint.timeAt),
    redoLsn: bytes.readBigUInt64LE(HEAD.checkpointAt + CHECKPOINT.redoAt),
    checkpointTimeline,
    nextXid: bytes.readBigUInt64LE(HEAD.checkpointAt + layout.checkpoint.nextXidAt),
    minRecoveryLsn: bytes.readBigUInt64LE(layout.minRecoveryLsnAt),
    timeline: Math.max(checkpointTimeline, word(layout.minRecoveryTimelineAt)),
    isRestoring: bytes.readBigUInt64LE(layout.backupStartLsnAt) !== 0n,
    pageSize: word(layout.pageSizeAt),
    blocksPerSegment: word(layout.blocksPerSegmentAt),
    walSegmentSize: word(layout.walSegmentSizeAt),
    checksums: word(layout.checksumsAt) !== 0,
    walLevel: WAL_LEVELS[word(layout.walLevelAt)] ?? 'logical',
    logsHints: bytes[layout.logsHintsAt] !== 0,
    tracksCommitTimes: bytes[layout.tracksCommitTimesAt] !== 0,
    limits: readLimits((offset) => word(layout.limitsAt + offset)),
  };
  const { pageSize, blocksPerSegment, walSegmentSize, modifiedAt, checkpointAt } = control;
  const hasSizes = PAGE_SIZES.includes(pageSize) && blocksPerSegment > 0 && isSegmentSize(walSegmentSize);
  const hasTimes = [modifiedAt, checkpointAt].every((time) => !Number.isNaN(time.getTime()));
  return hasSizes && hasTimes ? control : null;
}
