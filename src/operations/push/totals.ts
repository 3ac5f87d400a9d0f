import type { IoMode } from '../../io/direct-file.js';
import { worseMode } from '../../io/io-modes.js';
import { SPAN_BYTES } from '../../repository/format/layout.js';
import type { EntryLine, Span } from '../../repository/spans/file-list.js';
import type { SpanOrigin } from './incremental/span-origin.js';
import type { Source, SourceEntry } from './source/source.js';
import type { PushedSpan } from './worker/task.js';

const BLOCKS_LISTED_MAX = 100;
const CHANGED_FILES_NAMED = 10;

/** The pages of one file that failed PostgreSQL's checksum. They are in the backup as they were found. */
export interface DamagedPages {
  readonly path: string;
  readonly count: number;
  /** The first of them, numbered as PostgreSQL does: across all the segment files of the relation. */
  readonly blocks: readonly number[];
}

/** A span that is done. */
export interface SpanResult extends PushedSpan {
  /** For each repository; null for one that has failed. */
  readonly origins: readonly (SpanOrigin | null)[];
}

/** An entry as every repository lists it, with what each holds of its spans. */
export interface ListedEntry {
  readonly line: EntryLine;
  readonly spans: readonly (Pick<SpanResult, 'copies'> & Pick<Span, 'damaged'>)[];
}

/** Describes what the workers read, and keeps count of it. */
export class Totals {
  files = 0;
  bytesTotal = 0;
  bytesRead = 0;
  mode: IoMode;
  readonly damagedPages: DamagedPages[] = [];
  readonly changed = { count: 0, paths: [] as string[] };
  readonly #source: Source;

  constructor(source: Source, mode: IoMode) {
    this.#source = source;
    this.mode = mode;
  }

  /** Null for a file that has vanished. */
  async describe(entry: SourceEntry, spans: readonly SpanResult[]): Promise<ListedEntry | null> {
    for (const { bytesRead, mode } of spans) {
      this.bytesRead += bytesRead;
      this.mode = worseMode(this.mode, mode ?? this.mode);
    }
    if (spans.some(({ state }) => state === 'vanished')) return null;
    const { path, mode, uid, gid, acl } = entry;
    const common = { path, mode, uid, gid, mtimeNs: String(entry.mtimeNs), acl };
    if (entry.type === 'directory') return { line: { type: 'directory', ...common }, spans: [] };
    if (entry.type === 'symlink') return { line: { type: 'symlink', ...common, target: entry.target }, spans: [] };

    // The file ends at its first short span. Whatever was read beyond that, it grew again after being truncated.
    const firstShort = spans.findIndex(({ bytes }) => bytes < SPAN_BYTES);
    const kept = (firstShort < 0 ? spans : spans.slice(0, firstShort + 1)).filter(({ bytes }) => bytes > 0);
    const size = kept.reduce((sum, { bytes }) => sum + bytes, 0);
    this.files++;
    this.bytesTotal += size;
    if (spans.some(({ state }) => state === 'changed') && ++this.changed.count <= CHANGED_FILES_NAMED) {
      this.changed.paths.push(path);
    }
    const ctimeNs = entry.type === 'file' && this.#doTimesVouchFor(spans) ? String(entry.ctimeNs) : undefined;
    const inode = entry.type === 'file' ? String(entry.inode) : undefined;
    // Without a spread, which would take longer than all the rest for an empty file.
    const line = { type: 'file', path, mode, uid, gid, mtimeNs: common.mtimeNs, acl, ctimeNs, inode, size } as const;
    return { line, spans: kept.length > 0 ? await this.#describeSpans(path, kept) : [] };
  }

  /** Whether a file that has its listed times later on must still hold what was read. If not, it is read again. */
  #doTimesVouchFor(spans: readonly SpanResult[]): boolean {
    // A rollback can bring back the times of a file that was written after it was listed. And a write through mmap is
    // stamped only if its page was clean, which a direct read sees to. PostgreSQL makes no such writes.
    const mayBeMapped = this.#source.systemId === null;
    return spans.every(({ state, mode }) => state === 'unchanged' && !(mayBeMapped && mode && mode !== 'direct'));
  }

  async #describeSpans(path: string, pushed: readonly SpanResult[]): Promise<ListedEntry['spans']> {
    const spans: ListedEntry['spans'][number][] = [];
    for (const { copies, suspects } of pushed) {
      const excused = suspects.length > 0 ? await this.#source.areBeingWritten(suspects.map(({ lsn }) => lsn)) : [];
      const blocks = suspects.filter((_, i) => !excused[i]).map(({ block }) => block);
      const damaged = { count: blocks.length, blocks: blocks.slice(0, BLOCKS_LISTED_MAX) };
      spans.push({ copies, damaged: damaged.count > 0 ? damaged : undefined });
    }
    const findings = spans.flatMap(({ damaged }) => damaged ?? []);
    if (findings.length > 0) {
      const count = findings.reduce((sum, finding) => sum + finding.count, 0);
      const blocks = findings.flatMap((finding) => finding.blocks).slice(0, BLOCKS_LISTED_MAX);
      this.damagedPages.push({ path, count, blocks });
    }
    return spans;
  }
}
