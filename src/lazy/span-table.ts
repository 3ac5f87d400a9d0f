// Where each span of a backup is stored and where it goes. That can be hundreds of MiB, so it is kept in a nameless file.
import { closeSync, openSync, readSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { encodePath } from '../common/paths.js';
import { writeAll } from '../io/write-all.js';
import { copiesOfSpan, type MirroredEntry } from '../mirrors/file-list.js';
import { pagesIn, SPAN_BYTES, spanBytes } from '../repository/format/layout.js';
import type { FileEntry, Layer } from '../repository/spans/file-list.js';
import { type PageRange, SPAN_PAGES, sharedNumbers } from './page-map.js';

const RECORDS_PER_WRITE = 128;

/** A file of the backup that is not empty. */
export interface LazyFile {
  readonly location: string;
  readonly size: number;
  readonly firstPage: number;
}

export interface SpanRecord {
  readonly location: string;
  readonly offset: number;
  readonly bytes: number;
  /** Its layers in each repository that has it, by the repository's number. */
  readonly copies: readonly (readonly Layer[] | null | undefined)[];
}

/** What another thread needs to read the table. */
export interface SharedSpanTable {
  readonly fd: number;
  readonly offsets: Float64Array;
}

export class SpanTable {
  readonly files: LazyFile[] = [];
  readonly #fd: number;
  readonly #offsets = [0];
  readonly #unwritten: string[] = [];

  constructor(directory: string) {
    const path = encodePath(join(directory, 'spans'));
    rmSync(path, { force: true });
    this.#fd = openSync(path, 'wx+', 0o600);
    rmSync(path);
  }

  add(location: string, entry: MirroredEntry & FileEntry): void {
    const { size, spans } = entry;
    if (size > 0) this.files.push({ location, size, firstPage: (this.#offsets.length - 1) * SPAN_PAGES });
    for (const span of spans.keys()) {
      const copies = copiesOfSpan(entry, span);
      const record: SpanRecord = { location, offset: span * SPAN_BYTES, bytes: spanBytes(size, span), copies };
      const text = JSON.stringify(record);
      this.#offsets.push((this.#offsets.at(-1) as number) + Buffer.byteLength(text));
      if (this.#unwritten.push(text) === RECORDS_PER_WRITE) this.#write();
    }
  }

  share(): SharedSpanTable {
    this.#write();
    return { fd: this.#fd, offsets: sharedNumbers(this.#offsets) };
  }

  close(): void {
    closeSync(this.#fd);
  }

  #write(): void {
    const bytes = Buffer.from(this.#unwritten.splice(0).join(''));
    writeAll(this.#fd, bytes, (this.#offsets.at(-1) as number) - bytes.length);
  }
}

export function readSpanRecord({ fd, offsets }: SharedSpanTable, span: number): SpanRecord {
  const [start = 0, end = 0] = offsets.subarray(span);
  const text = Buffer.allocUnsafe(end - start);
  readSync(fd, text, 0, text.length, start);
  return JSON.parse(text.toString());
}

export function pagesOf({ firstPage, size }: LazyFile): PageRange {
  return [firstPage, firstPage + pagesIn(size)];
}
