import { closeSync, constants, fchmodSync, fchownSync, fstatSync, futimesSync, openSync } from 'node:fs';
import type { LimitFunction } from 'p-limit';
import { crc32c, crc32cCombine } from '../../../common/crc32c.js';
import { fileError } from '../../../common/errors.js';
import { encodePath } from '../../../common/paths.js';
import { type Acl, removeAcl, writeAcl } from '../../../io/acl.js';
import { type DirectFile, type IoChoice, type IoMode, openDirect } from '../../../io/direct-file.js';
import type { Layer } from '../../../repository/spans/file-list.js';
import type { Piece } from '../../../repository/spans/span-reader.js';
import type { Throttle } from '../../../throttle/throttle.js';

/** What a restored file or directory is given. Only root can give it to another user. */
export interface Attributes {
  readonly mode: number;
  readonly owner: { readonly uid: number; readonly gid: number } | null;
  /** It may give others more than `mode` does. Without it the file has none, whatever it would inherit. */
  readonly acl?: Acl | undefined;
  /** Seconds since 1970, in decimal: Node takes a negative number to mean now. */
  readonly mtime: string;
}

/** One span of a file to restore. An empty file is a span of no bytes and no layers. */
export interface RestoreItem {
  readonly bytes: number;
  /** Its layers in each repository that has it, by the repository's number. */
  readonly copies: readonly (readonly Layer[] | undefined)[];
  readonly location: string;
  readonly offset: number;
  readonly fileBytes: number;
  readonly attributes: Attributes;
}

export interface RestoredSpan {
  readonly crc32c: number;
  readonly bytesWritten: number;
  readonly mode: IoMode;
}

export interface OutputOptions {
  readonly io: IoChoice;
  /** Leave runs of zeros as holes. Otherwise their space is reserved, as PostgreSQL expects of its files. */
  readonly keepHoles: boolean;
  /** The file may exist, and only the pages that differ are written. */
  readonly delta: boolean;
  /** Devices whose file systems the caller syncs afterwards, so that small files there need no sync of their own. */
  readonly syncedLater?: readonly number[];
}

/** A part of a span, with the CRC-32C of its bytes. */
export interface CrcRange {
  readonly offset: number;
  readonly bytes: number;
  readonly crc: number;
}

/** What a delta restore found where a span is to go. */
export interface ExistingSpan {
  /** How much of the span the file reached. */
  readonly bytes: number;
  /** A 1 for each page that is right as it is. */
  readonly present: Uint8Array;
  /** The same pages. */
  readonly ranges: readonly CrcRange[];
}

/** Below this, reserving space costs a system call and saves nothing. */
const SMALL_SPAN_BYTES = 1024 * 1024;
const GROUP_AND_OTHER_BITS = 0o77;
const EMPTY_FILE_FLAGS =
  constants.O_WRONLY | constants.O_CREAT | constants.O_TRUNC | constants.O_NOFOLLOW | constants.O_NONBLOCK;

/** Writes one span into a file, which other workers may be writing other spans of. */
export class SpanOutput {
  readonly #item: RestoreItem;
  readonly #options: OutputOptions;
  readonly #openFiles: LimitFunction;
  readonly #pieces: CrcRange[] = [];
  #opening: Promise<DirectFile> | undefined;
  #finishing: Promise<RestoredSpan> | undefined;
  #endTurn = (): void => {};
  #bytesLeft: number;
  #bytesWritten = 0;
  #existingBytes = 0;
  /** Where this and earlier tries at the span have written. */
  #written: { readonly offset: number; readonly bytes: number }[] = [];
  /** How many of those are from earlier tries. */
  #writtenEarlier = 0;

  /** The file is open only during a turn that `openFiles` gives it. */
  constructor(item: RestoreItem, options: OutputOptions, openFiles: LimitFunction) {
    this.#openFiles = openFiles;
    this.#item = item;
    this.#options = options;
    this.#bytesLeft = item.bytes;
  }

  get bytesDone(): number {
    return this.#item.bytes - this.#bytesLeft;
  }

  get isWhole(): boolean {
    return this.#bytesLeft === 0;
  }

  /** Gives up a span that is not whole, once its writes have settled. What it returns writes the span anew. */
  async startOver(): Promise<SpanOutput> {
    try {
      await (await this.#opening)?.close();
    } finally {
      this.#endTurn();
    }
    const next = new SpanOutput(this.#item, this.#options, this.#openFiles);
    next.#written = this.#written;
    next.#writtenEarlier = this.#written.length;
    return next;
  }

  /** Takes in what need not be written, before any write. Returns how many bytes that is. */
  keep({ bytes, ranges }: ExistingSpan): number {
    this.#existingBytes = bytes;
    for (const range of ranges) {
      this.#pieces.push(range);
      this.#bytesLeft -= range.bytes;
    }
    return this.bytesDone;
  }

  /** Only what really goes to the disk passes `throttle`. */
  async write({ offset, data, isZero }: Piece<unknown>, throttle: Throttle): Promise<void> {
    this.#pieces.push({ offset, bytes: data.length, crc: crc32c(data) });
    try {
      const file = await this.#open();
      const readsAsZeros =
        offset >= this.#existingBytes && (this.#options.keepHoles || this.#item.bytes > SMALL_SPAN_BYTES);
      if (!isZero || !readsAsZeros || this.#wasWrittenEarlier(offset, data.length)) {
        this.#written.push({ offset, bytes: data.length });
        await throttle.write(data.length, () => file.write(data, this.#item.offset + offset));
        this.#bytesWritten += data.length;
      }
    } catch (error) {
      // The failure is reported only when the writes that wait for a turn have settled.
      this.#endTurn();
      throw fileError(error, `write ${this.#item.location}`);
    }
    this.#bytesLeft -= data.length;
    // The sync takes a while, and needs no buffer. Whoever calls `finish` later gets its outcome.
    if (this.#bytesLeft === 0) this.finish().catch(() => {});
  }

  /** Makes the span durable, unless that is left to the caller, once every piece is written. */
  finish(): Promise<RestoredSpan> {
    this.#finishing ??= this.#finish()
      .catch((error: unknown) => Promise.reject(fileError(error, `write ${this.#item.location}`)))
      .finally(() => this.#endTurn());
    return this.#finishing;
  }

  #wasWrittenEarlier(offset: number, bytes: number): boolean {
    const earlier = this.#written.slice(0, this.#writtenEarlier);
    return earlier.some((other) => other.offset < offset + bytes && offset < other.offset + other.bytes);
  }

  #open(): Promise<DirectFile> {
    this.#opening ??= this.#awaitTurn().then(async () => {
      const { location, offset, bytes } = this.#item;
      const file = await openDirect(location, { io: this.#options.io, access: 'write' });
      // Direct writes that extend a file take turns; into reserved space they run side by side.
      if (!this.#options.keepHoles && bytes > SMALL_SPAN_BYTES) await file.allocate(offset, bytes);
      return file;
    });
    return this.#opening;
  }

  #awaitTurn(): Promise<void> {
    const turnEnded = new Promise<void>((resolve) => {
      this.#endTurn = resolve;
    });
    return new Promise((begin) => {
      this.#openFiles(() => {
        begin();
        return turnEnded;
      });
    });
  }

  async #finish(): Promise<RestoredSpan> {
    const { offset, bytes, fileBytes, attributes } = this.#item;
    if (fileBytes === 0 && this.#makeEmpty()) return { crc32c: 0, bytesWritten: 0, mode: 'direct' };
    const file = await this.#open();
    try {
      const mayBeOtherLength = file.size > fileBytes || (file.size < fileBytes && this.#bytesWritten < bytes);
      const setsLength = offset + bytes === fileBytes && mayBeOtherLength;
      if (setsLength) await file.truncate(fileBytes);
      applyAttributes(file.fd, attributes);
      // What went through the page cache can be dropped from it only after a sync.
      const mayBeCached = setsLength || file.mode !== 'direct';
      if (fileBytes > SMALL_SPAN_BYTES || mayBeCached || !this.#isSyncedLater(file.fd)) await file.sync();
    } finally {
      await file.close();
    }
    const inOrder = this.#pieces.sort((a, b) => a.offset - b.offset);
    const crc = inOrder.reduce((sum, piece) => crc32cCombine(sum, piece.crc, piece.bytes), 0);
    const bytesWritten = this.#written.reduce((sum, piece) => sum + piece.bytes, 0);
    return { crc32c: crc, bytesWritten, mode: file.mode };
  }

  /** False if the file still needs its sync. The calls take less time than a trip to the addon's threads would. */
  #makeEmpty(): boolean {
    if (!this.#options.syncedLater?.length) return false;
    const fd = openSync(encodePath(this.#item.location), EMPTY_FILE_FLAGS, 0o600);
    try {
      if (!this.#isSyncedLater(fd)) return false;
      applyAttributes(fd, this.#item.attributes);
      return true;
    } finally {
      closeSync(fd);
    }
  }

  // Another file system may be mounted anywhere below the destination of a delta restore.
  #isSyncedLater(fd: number): boolean {
    const { syncedLater = [] } = this.#options;
    return syncedLater.length > 0 && syncedLater.includes(fstatSync(fd).dev);
  }
}

export function applyAttributes(fd: number, { mode, owner, acl, mtime }: Attributes): void {
  // In this order, because a change of owner clears the set-id bits.
  if (owner) fchownSync(fd, owner.uid, owner.gid);
  removeAcl(fd, 'access');
  fchmodSync(fd, mode);
  if (acl) {
    writeAcl(fd, acl);
    fchmodSync(fd, (mode & ~GROUP_AND_OTHER_BITS) | (fstatSync(fd).mode & GROUP_AND_OTHER_BITS));
  }
  futimesSync(fd, mtime, mtime);
}
