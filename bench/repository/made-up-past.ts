// Gives a repository with one real backup a long past, with the product's own encoders, which no public call offers.
import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { checkoutPath } from '../../scripts/checkout.js';
import { filesUnder } from '../support/files.js';
import { MadeUpBucket } from './made-up-bucket.js';

const SEGMENT_BYTES = 2 ** 24;
const STORED_SEGMENT_BYTES = 3_000_000;
const SEGMENT_INTERVAL_MS = 3600;

export interface Past {
  readonly backups: number;
  /** They lead up to the real backup's first. Only the digest at the start of each is there. */
  readonly segments: number;
}

/** The real cluster's WAL must begin at `firstSegmentAfter(past)`. */
export async function bucketWithPast(repositoryDir: string, past: Past): Promise<MadeUpBucket> {
  const load = (path: string): ReturnType<JSON['parse']> => import(checkoutPath(`dist/${path}.js`));
  const { decodeManifest, encodeManifest } = await load('repository/format/manifest');
  const { encodeObject } = await load('repository/format/whole-object');
  const codec = new (await load('codec/frame-codec')).FrameCodec();

  const bucket = new MadeUpBucket();
  const names = (await filesUnder(repositoryDir)).map(({ path }) => path);
  for (const name of names) bucket.addData(name, await readFile(join(repositoryDir, name)));
  const realName = names.find((name) => name.startsWith('backups/')) as string;
  const { summary, contents } = decodeManifest(realName, null, await readFile(join(repositoryDir, realName)));
  const timeMsOf = (segment: number): number =>
    Date.parse(summary.startedAt) - 600_000 - (past.segments - segment) * SEGMENT_INTERVAL_MS;

  const filler = randomBytes(64);
  for (let segment = 1; segment <= past.segments; segment++) {
    const file = segmentName(segment);
    const name = `wal/${summary.source.id}/${summary.postgres.version}/${file.slice(0, 16)}/${file}`;
    const read = (): Buffer =>
      encodeObject(name, null, [Buffer.from(JSON.stringify(infoOf(segment, timeMsOf(segment)))), filler], codec);
    bucket.add(name, { bytes: STORED_SEGMENT_BYTES, modifiedAtMs: timeMsOf(segment), read });
  }
  for (let number = 0; number < past.backups - 1; number++) {
    const segment = 1 + Math.floor((number * past.segments) / (past.backups - 1));
    const time = new Date(timeMsOf(segment)).toISOString();
    const id = `${time.replace(/[-:]/g, '')}-0000`;
    const lsns = {
      startLsn: lsnOf(segment, 40),
      stopLsn: lsnOf(segment, 400),
      archivedUntilLsn: lsnOf(segment + 1, 0),
    };
    const postgres = { ...summary.postgres, ...lsns, stopTime: time, walMark: null };
    const manifest = { summary: { ...summary, id, startedAt: time, finishedAt: time, postgres }, contents };
    bucket.addData(`backups/${summary.source.id}/${id}`, encodeManifest(manifest, null), timeMsOf(segment));
    bucket.addData(`committed/${summary.source.id}/${id}`, Buffer.alloc(0), timeMsOf(segment));
  }
  return bucket;
}

export function firstSegmentAfter({ segments }: Past): string {
  return segmentName(segments + 1);
}

function infoOf(segment: number, timeMs: number): unknown {
  const summary = {
    lastRecordLsn: lsnOf(segment, SEGMENT_BYTES - 256),
    lastCommitUs: timeMs * 1000,
    lastActivityUs: timeMs * 1000,
    xids: { min: 1000 + 10 * segment, max: 1009 + 10 * segment },
    restorePoints: [],
    newTablespaces: [],
    isTruncated: false,
    minimalLsn: null,
  };
  return { bytes: SEGMENT_BYTES, hash: '0'.repeat(32), archivedAt: new Date(timeMs).toISOString(), summary };
}

export function segmentName(segment: number): string {
  return [1, segment >> 8, segment & 255].map((part) => hex(part).padStart(8, '0')).join('');
}

function lsnOf(segment: number, offset: number): string {
  return `${hex(segment >> 8)}/${hex((segment & 255) * SEGMENT_BYTES + offset)}`;
}

function hex(value: number): string {
  return value.toString(16).toUpperCase();
}
