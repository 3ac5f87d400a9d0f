import * as v from 'valibot';
import type { WalSummary as Summary } from '../postgres/wal-scan.js';
import { Count, Lsn } from '../repository/fields.js';

const TimeUs = v.pipe(v.number(), v.safeInteger());
const RecordPart = { nextSegmentLsn: Lsn, bytes: Count, missingBytes: Count, prefix: v.string() };

export type WalSummary = Summary;

export const WalSummary: v.GenericSchema<unknown, Summary> = v.object({
  lastRecordLsn: v.nullable(Lsn),
  lastCommitUs: v.nullable(TimeUs),
  firstCommitUs: v.optional(TimeUs),
  lastActivityUs: v.nullable(TimeUs),
  xids: v.nullable(v.object({ min: Count, max: Count })),
  restorePoints: v.array(v.object({ name: v.string(), lsn: Lsn, timeUs: TimeUs })),
  newTablespaces: v.array(v.object({ oid: Count, location: v.string(), lsn: Lsn })),
  isTruncated: v.boolean(),
  minimalLsn: v.nullable(Lsn),
  limits: v.optional(v.record(v.string(), Count)),
  seam: v.optional(
    v.object({
      end: v.picklist(['whole', 'unfinished', 'torn']),
      continuesBytes: Count,
      abandons: v.boolean(),
      previousLsn: v.nullable(Lsn),
      previousMark: v.nullable(v.string()),
      lastBeginLsn: v.nullable(Lsn),
      missingBytes: Count,
      mark: v.nullable(v.string()),
    }),
  ),
  head: v.optional(v.object({ ...RecordPart, segmentLsn: Lsn })),
  tail: v.optional(v.object({ ...RecordPart, lsn: Lsn, version: Count, laterBytes: v.array(v.tuple([Count, Count])) })),
});
