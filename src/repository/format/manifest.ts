import { randomBytes } from 'node:crypto';
import { resolve } from 'node:path';
import * as v from 'valibot';
import type { MasterKey } from '../../codec/cipher.js';
import { FrameCodec } from '../../codec/frame-codec.js';
import { isSegmentSize, parseLsn } from '../../postgres/wal/lsn.js';
import { SEGMENTS_MAX } from '../../postgres/wal/segment.js';
import { DamageError } from './damage.js';
import { Count, Decimal, Extent, Lsn, PackId, parseStored, Time, Uint32 } from './json.js';
import { manifestName } from './layout.js';
import { SourceIdentity } from './source-identity.js';
import { decodeObject, encodeObject } from './whole-object.js';

/** Enough for about three million packs, or 20 TB after compression. */
export const MANIFEST_BYTES_MAX = 128 * 1024 * 1024;

/** A value can take 3 bytes as text and 60 once it is parsed, so the size alone does not bound memory. */
const CONTENTS_VALUES_MAX = 2 ** 23;

const AbsolutePath = v.pipe(v.string(), v.regex(/^\/[^\0]*$/));
/** With no `..`, which would lead out of a directory that the path seems to lie in. */
const RealPath = v.pipe(
  AbsolutePath,
  v.check((path) => resolve(path) === path),
);
const tablespacesAt = (location: v.GenericSchema<string>) =>
  v.pipe(v.array(v.object({ oid: Uint32, location })), v.readonly());

const WalMark = v.object({ endLsn: Lsn, hash: v.string() });

const Origin = v.object({
  directory: v.string(),
  madeAt: v.nullable(Time),
  startedAt: v.nullable(Time),
  forkedAt: v.nullable(Time),
  checkpointedAt: v.optional(v.nullable(Time), null),
  ancestors: v.pipe(v.array(v.object({ timeline: Uint32, endLsn: Lsn })), v.readonly()),
  nextXid: Decimal,
  isSealed: v.boolean(),
  isAlone: v.optional(v.boolean()),
  sibling: v.optional(
    v.object({ dir: AbsolutePath, timeline: Uint32, nextXid: v.nullable(Decimal), lastCommitAt: v.nullable(Time) }),
  ),
});

const ClusterFields = v.object({
  version: Uint32,
  systemId: Decimal,
  role: v.picklist(['primary', 'standby', 'stopped']),
  timeline: v.pipe(Uint32, v.minValue(1)),
  startLsn: Lsn,
  stopLsn: Lsn,
  stopTime: Time,
  mayLag: v.optional(v.boolean(), false),
  isCutOff: v.optional(v.boolean()),
  archivedUntilLsn: v.optional(v.nullable(Lsn), null),
  walMark: v.optional(v.nullable(WalMark), null),
  timeZones: v.optional(v.pipe(v.array(v.string()), v.readonly())),
  origin: v.optional(Origin),
  pageSize: Count,
  walSegmentSize: v.pipe(Count, v.check(isSegmentSize)),
  checksums: v.boolean(),
  tablespaces: tablespacesAt(RealPath),
  newTablespaces: v.optional(tablespacesAt(AbsolutePath), []),
  config: v.object({
    configFile: v.nullable(AbsolutePath),
    hbaFile: v.nullable(AbsolutePath),
    identFile: v.nullable(AbsolutePath),
    hostsFile: v.optional(v.nullable(AbsolutePath)),
  }),
});

const Cluster = v.pipe(
  ClusterFields,
  v.check(({ tablespaces }) => new Set(tablespaces.map(({ oid }) => oid)).size === tablespaces.length),
  v.check(({ startLsn, archivedUntilLsn, walSegmentSize }) => {
    const neededBytes = parseLsn(archivedUntilLsn ?? startLsn) - parseLsn(startLsn);
    return neededBytes <= SEGMENTS_MAX * walSegmentSize;
  }),
);

export const CHANGE_METHODS = ['content', 'metadata', 'wal'] as const;
export type ChangeMethod = (typeof CHANGE_METHODS)[number];

const Summary = v.object({
  id: v.string(),
  kind: v.picklist(['full', 'incremental']),
  /** How an incremental found what had changed. */
  changes: v.optional(v.nullable(v.picklist(CHANGE_METHODS)), null),
  source: SourceIdentity,
  host: v.string(),
  dir: RealPath,
  /** The names that the directory's owner and group had on `host`. */
  owner: v.object({ user: v.nullable(v.string()), group: v.nullable(v.string()) }),
  startedAt: Time,
  finishedAt: Time,
  files: Count,
  bytesTotal: Count,
  /** The size of the packs that this backup added. */
  bytesStored: Count,
  damagedPages: Count,
  /** It was the one backup of its round of `--if-role prefer-standby`, so other nodes skip theirs. */
  elected: v.optional(v.boolean()),
  postgres: v.nullable(Cluster),
});

/** What a listing needs. It has the manifest's first frame to itself, and so can be read without the rest. */
export type Summary = v.InferOutput<typeof Summary>;

const PackSizes = v.record(PackId, Count);
const Contents = v.object({
  /** Chunks of the sorted list of the directory's tree. */
  tree: v.array(Extent),
  /** Chunks of the list of what was read after the tree: pg_control, the label, WAL, outside configuration. */
  closing: v.array(Extent),
  packs: v.object({ data: PackSizes, meta: PackSizes }),
  /** For the packs that it uses only in part, the bytes that it does not use. */
  unused: v.optional(PackSizes, {}),
  /** For the next push of a running cluster: see postgres/summaries/witness.ts. */
  witness: v.optional(
    v.object({
      path: v.pipe(v.string(), v.regex(/^[\w./]+$/)),
      identity: v.string(),
      run: v.optional(v.string()),
      mark: v.optional(WalMark),
    }),
  ),
  /** Which share of the unchanged data its push read again: see operations/push/incremental/reread.ts. */
  rereadShare: v.optional(Count),
});
export type Contents = v.InferOutput<typeof Contents>;

/** The root of a backup. Storing it is the commit. */
export interface Manifest {
  readonly summary: Summary;
  readonly contents: Contents;
}

/** Sorts by time. The random end keeps apart two backups that start together. */
export function newBackupId(startedAt: Date): string {
  return `${startedAt.toISOString().replace(/[-:]/g, '')}-${randomBytes(2).toString('hex')}`;
}

export function encodeManifest({ summary, contents }: Manifest, key: MasterKey | null): Buffer {
  const parts = [summary, contents].map((part) => Buffer.from(JSON.stringify(part)));
  return encodeObject(manifestName(summary.source.id, summary.id), key, parts, new FrameCodec());
}

export function decodeManifest(name: string, key: MasterKey | null, object: Buffer): Manifest {
  const [first, ...rest] = decodeObject(name, key, object, new FrameCodec(), MANIFEST_BYTES_MAX);
  const summary = parseSummary(name, first);
  const json = Buffer.concat(rest);
  if (hasTooManyValues(json)) throw new DamageError(name, `it holds more than ${CONTENTS_VALUES_MAX} values`);
  return { summary, contents: parseStored(name, Contents, json.toString()) };
}

/** `start` holds at least the manifest's first frame. */
export function decodeSummary(name: string, key: MasterKey | null, start: Buffer): Summary {
  const [first] = decodeObject(name, key, start, new FrameCodec(), MANIFEST_BYTES_MAX);
  return parseSummary(name, first);
}

function parseSummary(name: string, frame: Buffer | undefined): Summary {
  const summary = parseStored(name, Summary, frame?.toString() ?? '');
  if (manifestName(summary.source.id, summary.id) !== name) throw new DamageError(name, 'it describes another backup');
  return summary;
}

// Every value but the outermost follows one of these characters.
function hasTooManyValues(json: Buffer): boolean {
  if (json.length <= CONTENTS_VALUES_MAX) return false;
  let values = 0;
  const [comma, bracket, brace] = Buffer.from(',[{');
  for (let at = 0; at < json.length && values <= CONTENTS_VALUES_MAX; at++) {
    const byte = json[at];
    if (byte === comma || byte === bracket || byte === brace) values++;
  }
  return values > CONTENTS_VALUES_MAX;
}
