import { constants } from 'node:fs';
import { rm } from 'node:fs/promises';
import { constants as osConstants } from 'node:os';
import { BackupError, usageError } from '../common/errors.js';
import { encodePath } from '../common/paths.js';
import { ALIGNMENT_BYTES } from './aligned-buffer.js';
import { checked, NATIVE_MODES, type NativeFile, nativeIo, openNative, systemError } from './native-io.js';
import { writeBytesMax } from './short-writes.js';

/** `auto` takes the first `IoMode` that works; `direct` fails rather than falls back. */
export type IoChoice = 'auto' | 'direct' | 'buffered';
/** O_DIRECT; RWF_DONTCACHE, which drops the pages that it loaded; or the page cache as usual. */
export type IoMode = 'direct' | 'uncached' | 'buffered';

/** How `openDirect` opens a file. */
export interface OpenDirectOptions {
  readonly io?: IoChoice | undefined;
  /**
   * `read` is the default. `create` fails if the file exists, `write` creates it if need be and never truncates,
   * `update` reads and writes an existing file. Only `read` follows a symbolic link.
   */
  readonly access?: 'read' | 'create' | 'write' | 'update' | undefined;
  /** Permissions of a new file, before the umask. The default is 0o600. */
  readonly mode?: number | undefined;
  /**
   * Someone may be writing the file. A direct read otherwise makes their writes wait until the disk has answered it.
   * It adds some tens of milliseconds to the exit of the process.
   */
  readonly live?: boolean | undefined;
}

/** An open regular file. Calls start at once on the addon's threads, and several may be in flight. */
export interface DirectFile {
  /** Can fall back after the first read or write. */
  readonly mode: IoMode;
  readonly fd: number;
  /** The size when the file was opened. */
  readonly size: number;
  /** Fills `buffer` unless the file ends. Its address, its length and `position` must be aligned. */
  read(buffer: Uint8Array, position: number): Promise<number>;
  /** `position` must be aligned. `data` may have any length; at an unaligned address it costs a copy. */
  write(data: Uint8Array, position: number): Promise<void>;
  truncate(bytes: number): Promise<void>;
  /** Reserves space, extending the file if need be. Does nothing where the file system cannot. */
  allocate(position: number, bytes: number): Promise<void>;
  /** Makes the writes started so far durable. */
  sync(): Promise<void>;
  /** Waits for the calls in flight. Harmless when repeated. */
  close(): Promise<void>;
}

const { O_CREAT, O_DIRECT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR, O_WRONLY } = constants;
const { EINVAL, ENOSYS, EOPNOTSUPP } = osConstants.errno;
const OPEN_FLAGS = {
  read: O_RDONLY,
  create: O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW,
  write: O_WRONLY | O_CREAT | O_NOFOLLOW,
  update: O_RDWR | O_NOFOLLOW,
};

export async function openDirect(path: string, options: OpenDirectOptions = {}): Promise<DirectFile> {
  const { io = 'auto', access = 'read', mode = 0o600, live = false } = options;
  requireOneOf('io', io, ['auto', 'direct', 'buffered']);
  requireOneOf('access', access, Object.keys(OPEN_FLAGS));
  const native = await openNative(path, OPEN_FLAGS[access] | (io === 'buffered' ? 0 : O_DIRECT), mode);
  const file = new OpenFile(path, native, io, live);
  if (io === 'direct' && file.mode !== 'direct') {
    await file.close();
    if (access === 'create') await rm(encodePath(path), { force: true });
    throw directUnsupported(path);
  }
  return file;
}

class OpenFile implements DirectFile {
  mode: IoMode;
  readonly fd: number;
  readonly size: number;
  readonly #path: string;
  readonly #handle: number;
  readonly #io: IoChoice;
  readonly #isLive: boolean;
  readonly #inFlight = new Set<Promise<unknown>>();
  #mayHaveCachedWrites = false;
  #closed: Promise<void> | undefined;

  constructor(path: string, native: NativeFile, io: IoChoice, isLive: boolean) {
    this.fd = native.fd;
    this.size = native.size;
    this.#path = path;
    this.#handle = native.handle;
    this.#io = io;
    this.#isLive = isLive;
    // Recent tmpfs accepts O_DIRECT, but its files are the page cache.
    if (io === 'buffered' || native.isInMemory) this.mode = 'buffered';
    else this.mode = native.directAlignment > 0 && native.directAlignment <= ALIGNMENT_BYTES ? 'direct' : 'uncached';
  }

  read(buffer: Uint8Array, position: number): Promise<number> {
    return this.#run('read', () => {
      // Checked in every mode: the kernel's EINVAL would pass for a file system without direct I/O.
      this.#requireAligned('position', position);
      this.#requireAligned('length', buffer.length);
      if (buffer.length > 0 && nativeIo().bytesToBoundary(buffer, ALIGNMENT_BYTES) !== 0) {
        throw usageError(
          `cannot read ${this.#path} into a buffer whose address is not aligned`,
          'get the buffer from allocateAligned',
        );
      }
      return this.#transfer('readFile', buffer, position);
    });
  }

  async write(data: Uint8Array, position: number): Promise<void> {
    await this.#run('write', async () => {
      this.#requireAligned('position', position);
      const sliceBytes = writeBytesMax(this.fd);
      let result = await this.#transfer('writeFile', data.subarray(0, sliceBytes), position);
      for (let at = sliceBytes; at < data.length && result >= 0; at += sliceBytes) {
        // The drive's own cache is a queue too, which the last sync would make every query wait for.
        result = await nativeIo().syncFile(this.#handle);
        if (result < 0) break;
        result = await this.#transfer('writeFile', data.subarray(at, at + sliceBytes), position + at);
      }
      this.#mayHaveCachedWrites ||= this.mode !== 'direct' || data.length % ALIGNMENT_BYTES !== 0;
      return result;
    });
  }

  async truncate(bytes: number): Promise<void> {
    await this.#run('ftruncate', async () => {
      if (!isByteCount(bytes)) return -EINVAL;
      // The kernel zeroes the rest of a partial last block in the cache.
      this.#mayHaveCachedWrites ||= bytes % ALIGNMENT_BYTES !== 0;
      return nativeIo().truncateFile(this.#handle, bytes);
    });
  }

  async allocate(position: number, bytes: number): Promise<void> {
    await this.#run('fallocate', async () => {
      if (!isByteCount(position) || !isByteCount(bytes)) return -EINVAL;
      const result = bytes === 0 ? 0 : await nativeIo().allocateFile(this.#handle, position, bytes);
      return result === -EOPNOTSUPP || result === -ENOSYS ? 0 : result;
    });
  }

  async sync(): Promise<void> {
    const earlier = [...this.#inFlight];
    await this.#run('fsync', async () => {
      await Promise.allSettled(earlier);
      const result = await nativeIo().syncFile(this.#handle);
      // Only clean pages can be dropped, so this is the first moment when it is sure to work.
      if (this.#mayHaveCachedWrites && this.#io !== 'buffered') await nativeIo().evictFile(this.#handle);
      return result;
    });
  }

  close(): Promise<void> {
    this.#closed ??= Promise.allSettled(this.#inFlight).then(async () => {
      checked(await nativeIo().closeFile(this.#handle), 'close', this.#path);
    });
    return this.#closed;
  }

  async #run(syscall: string, start: () => Promise<number>): Promise<number> {
    if (this.#closed) throw systemError('EBADF', syscall, this.#path, 'the file is closed');
    const call = start();
    this.#inFlight.add(call);
    try {
      return checked(await call, syscall, this.#path);
    } finally {
      this.#inFlight.delete(call);
    }
  }

  // Some file systems accept O_DIRECT at open and refuse it only here.
  async #transfer(call: 'readFile' | 'writeFile', data: Uint8Array, position: number): Promise<number> {
    for (;;) {
      const tried = this.mode;
      const how = tried === 'direct' && call === 'readFile' && this.#isLive ? 'directUnlocked' : tried;
      const result = await nativeIo()[call](this.#handle, data, position, NATIVE_MODES[how], ALIGNMENT_BYTES);
      if (tried === 'buffered' || (result !== -EINVAL && result !== -EOPNOTSUPP)) return result;
      if (this.#io === 'direct') throw directUnsupported(this.#path);
      if (this.mode === tried) this.mode = tried === 'direct' ? 'uncached' : 'buffered';
    }
  }

  #requireAligned(what: string, bytes: number): void {
    if (isByteCount(bytes) && bytes % ALIGNMENT_BYTES === 0) return;
    throw usageError(
      `the ${what} ${bytes} is not aligned for direct I/O on ${this.#path}`,
      `use a multiple of ${ALIGNMENT_BYTES}`,
    );
  }
}

function isByteCount(value: number): boolean {
  return Number.isSafeInteger(value) && value >= 0;
}

function requireOneOf(option: string, value: string, allowed: readonly string[]): void {
  if (allowed.includes(value)) return;
  throw usageError(`unknown ${option} "${value}"`, `use one of ${allowed.join(', ')}`);
}

function directUnsupported(path: string): BackupError {
  return new BackupError('DIRECT_IO_UNSUPPORTED', `the file system that holds ${path} does not do direct I/O`, {
    hint: 'use `--io auto` to fall back to the page cache, or keep the files on ext4 or XFS',
  });
}
