// The sizes and object names that format 1 fixes. docs/internals/format.md is the specification.
export const FORMAT_VERSION = 1;

/** The unit that is hashed and compared, whatever page size the cluster has. */
export const PAGE_BYTES = 8192;

/** A file is stored as spans of this size, each by itself. */
export const SPAN_BYTES = 128 * 1024 * 1024;

export const MARKER_NAME = 'direct-backup.json';
export const BACKUPS_PREFIX = 'backups/';
export const DRILLS_PREFIX = 'drills/';
export const JOBS_PREFIX = 'jobs/';
export const KEYS_PREFIX = 'keys/';
export const STREAM_PREFIX = 'stream/';
export const UNUSED_PREFIX = 'unused/';
export const VERIFICATIONS_PREFIX = 'verifications/';
export const WAL_PREFIX = 'wal/';

/** File contents go in `data` packs; layer indexes and file lists in `meta` packs. */
export type PackKind = 'data' | 'meta';
export const PACK_KINDS: readonly PackKind[] = ['data', 'meta'];

export function manifestName(source: string, backupId: string): string {
  return `${BACKUPS_PREFIX}${source}/${backupId}`;
}

export function packPrefix(kind: PackKind, source: string): string {
  return `${kind}/${source}/`;
}

// The extra level keeps the directories of a directory repository small.
export function packName(kind: PackKind, source: string, packId: string): string {
  return `${packPrefix(kind, source)}${packId.slice(0, 2)}/${packId}`;
}

/** The id in the name of one of a source's packs; null for any other object. */
export function packIdOf(name: string, source: string): string | null {
  return PACK_KINDS.some((kind) => name.startsWith(packPrefix(kind, source)))
    ? name.slice(name.lastIndexOf('/') + 1)
    : null;
}

/**
 * A pack is marked `damaged`. A backup is marked `committed` so that the loss of its manifest shows, `pinned`, or
 * `trimmed` once prune has deleted WAL that follows it.
 */
export const MARK_KINDS = ['committed', 'damaged', 'pinned', 'trimmed'] as const;
export type MarkKind = (typeof MARK_KINDS)[number];

export function markPrefix(kind: MarkKind, source: string): string {
  return `${kind}/${source}/`;
}

/** Whether a `trimmed` mark is on a timeline's history file, or on its number as that file's name has it. */
export function isTimelineMark(subject: string): boolean {
  return /^[0-9A-F]{8}(\.history)?$/.test(subject);
}

export function keysPrefix(repositoryId: string): string {
  return `${KEYS_PREFIX}${repositoryId}/`;
}

export function jobsPrefix(source: string): string {
  return `${JOBS_PREFIX}${source}/`;
}

export function walPrefix(source: string, version: number): string {
  return `${WAL_PREFIX}${source}/${version}/`;
}

/** A file that is named after a segment goes with the others of its timeline and its 4 GiB of WAL. */
export function walObjectName(source: string, version: number, name: string): string {
  return `${walPrefix(source, version)}${walGroupOf(name)}/${name}`;
}

/** Below this, each segment that `wal-stream` has begun has a folder of pieces. */
export function streamPrefix(source: string, version: number): string {
  return `${STREAM_PREFIX}${source}/${version}/`;
}

export function walGroupOf(name: string): string {
  return /^[0-9A-F]{24}(\.|$)/.test(name) ? name.slice(0, 16) : 'history';
}

export function pagesIn(bytes: number): number {
  return Math.ceil(bytes / PAGE_BYTES);
}

export function spansIn(fileBytes: number): number {
  return Math.ceil(fileBytes / SPAN_BYTES);
}

/** The length of span number `span` of a file. */
export function spanBytes(fileBytes: number, span: number): number {
  return Math.min(SPAN_BYTES, fileBytes - span * SPAN_BYTES);
}
