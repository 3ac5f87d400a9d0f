import { randomUUID } from 'node:crypto';
import { fchown, fstat } from 'node:fs';
import { link, rename, rmdir, unlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import pLimit from 'p-limit';
import { type BackupError, fileError, hasCode, toBackupError } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import { ALIGNMENT_BYTES, alignUp, allocateAligned } from '../../io/aligned-buffer.js';
import { type DirectFile, type IoChoice, openDirect } from '../../io/direct-file.js';
import { copyBytes } from '../../io/raw-bytes.js';
import { syncDirectory } from '../../io/whole-file.js';
import { noteArrival } from '../activity.js';
import { isStored, type Put, type PutClaims, putUnderClaim } from '../exclusive-put.js';
import {
  checkName,
  checkPrefix,
  INTERNAL_PREFIX,
  isInternal,
  objectExists,
  objectNotFound,
  objectTooLarge,
  objectTooShort,
} from '../objects.js';
import type { ObjectStart, PacedPutOptions, ReadsInParts, UploadPace } from '../rate-limit.js';
import type {
  CallOptions,
  ClearOptions,
  DeleteOptions,
  GetOptions,
  ListOptions,
  Storage,
  StoredObject,
} from '../storage.js';
import { DirectoryRoot, type FileOwner, namesBelow, nullIfAbsent, syncIfUnsettled, walkFiles } from './tree.js';

const BUFFER_BYTES = 4 * 1024 * 1024;
const BUFFERS_MAX = 4;
/** A range up to this long takes one read, wherever it starts. */
const ONE_READ_BYTES = BUFFER_BYTES - ALIGNMENT_BYTES;
const FILE_MODE = 0o600;
/** How exFAT, many SMB shares and FUSE mounts refuse link(2). */
const NO_HARD_LINKS = ['EPERM', 'ENOTSUP', 'EOPNOTSUPP', 'ENOSYS', 'EMLINK'];

/** Objects as files below one directory, written and read past the page cache. */
export class DirectoryStorage implements Storage, ReadsInParts {
  readonly url: string;
  readonly readBytesMax = ONE_READ_BYTES;
  readonly #root: DirectoryRoot;
  readonly #limitReads = pLimit(BUFFERS_MAX);
  readonly #idleBuffers: Buffer[] = [];
  readonly #io: IoChoice;
  readonly #warn: (warning: string) => void;
  #hasWarned = false;

  constructor(path: string, io: IoChoice, warn: (warning: string) => void) {
    this.url = path;
    this.#root = new DirectoryRoot(path);
    this.#io = io;
    this.#warn = warn;
  }

  prepare(options?: CallOptions): Promise<void> {
    return this.#explained(`create ${this.url}`, options, () => this.#root.create());
  }

  async put(name: string, data: Uint8Array, options?: PacedPutOptions): Promise<void> {
    const path = this.#pathOf(name);
    await this.#explained(`write ${path}`, options, async () => {
      const owner = await this.#root.makeParents(name, await this.#root.check());
      const temporary = join(dirname(path), `${INTERNAL_PREFIX}${randomUUID()}.tmp`);
      try {
        await this.#write(temporary, data, owner, options?.pace);
        options?.signal?.throwIfAborted();
        await this.#publish(temporary, { storage: this, name, data, signal: options?.signal }, options?.exclusive);
        // While the temporary name is there, readers know that this one may not be durable.
        await syncDirectory(dirname(path));
      } catch (error) {
        // The caller may settle for what is there, and whoever linked it may have died before the sync.
        if (hasCode(error, 'OBJECT_EXISTS')) await syncDirectory(dirname(path));
        throw error;
      } finally {
        await unlink(encodePath(temporary)).catch(() => {});
      }
    });
  }

  get(name: string, options: GetOptions): Promise<Buffer> {
    return this.#read(name, 0, options, (sizeBytes) => {
      if (sizeBytes > options.maxBytes) throw objectTooLarge(this.url, name, options.maxBytes);
      return Buffer.allocUnsafeSlow(sizeBytes);
    });
  }

  async getStart(name: string, bytes: number, options?: CallOptions): Promise<ObjectStart> {
    let sizeBytes = 0;
    const data = await this.#read(name, 0, options, (found) => {
      sizeBytes = found;
      return Buffer.allocUnsafeSlow(Math.min(bytes, found));
    });
    return { data, sizeBytes };
  }

  async readInto(name: string, offset: number, target: Uint8Array, options?: CallOptions): Promise<void> {
    if (target.length > 0) await this.#read(name, offset, options, () => target);
  }

  async *list(prefix: string, options?: ListOptions): AsyncIterable<StoredObject> {
    try {
      options?.signal?.throwIfAborted();
      await this.#root.check();
      for (const below of await this.#prefixesOf(checkPrefix(prefix), options?.folders)) {
        for await (const object of walkFiles(this.url, below, (name) => !isInternal(name))) {
          options?.signal?.throwIfAborted();
          yield object;
        }
      }
      // A volume that went away meanwhile must not pass for a short listing.
      await this.#root.check();
    } catch (error) {
      throw await this.#explain(error, `list ${join(this.url, prefix)}`, options);
    }
  }

  folders(prefix: string, options?: CallOptions): Promise<string[]> {
    return this.#explained(`list ${join(this.url, prefix)}`, options, async () => {
      await this.#root.check();
      const names = await namesBelow(this.url, checkPrefix(prefix), (name) => !isInternal(name));
      await this.#root.check();
      return names.map((name) => name.slice(prefix.length));
    });
  }

  async delete(names: readonly string[], options?: DeleteOptions): Promise<void> {
    const paths = names.map((name) => this.#pathOf(name));
    await this.#explained(`delete from ${this.url}`, options, async () => {
      await this.#root.check();
      for (const name of names) {
        options?.signal?.throwIfAborted();
        const isAbsent = (await unlink(encodePath(join(this.url, name))).catch(nullIfAbsent)) === null;
        if (isAbsent) await this.#root.confirmAbsence(name);
      }
      // Callers delete a manifest before its packs, and a crash must not reverse that order.
      for (const directory of new Set(paths.map(dirname))) {
        await syncDirectory(directory).catch(nullIfAbsent);
        if (options?.removesFolders && directory !== this.url) await rmdir(encodePath(directory)).catch(() => {});
      }
    });
  }

  clearUnfinished(prefix: string, options: ClearOptions): Promise<StoredObject[]> {
    return this.#explained(`delete from ${this.url}`, options, async () => {
      const found: StoredObject[] = [];
      for await (const file of walkFiles(this.url, checkPrefix(prefix), () => true)) {
        options.signal?.throwIfAborted();
        if (!isInternal(file.name) || !file.name.endsWith('.tmp') || file.modifiedAt > options.until) continue;
        if (!options.dryRun) await unlink(encodePath(join(this.url, file.name))).catch(nullIfAbsent);
        found.push(file);
      }
      if (!options.dryRun) await syncDirectory(join(this.url, prefix)).catch(nullIfAbsent);
      return found;
    });
  }

  async close(): Promise<void> {
    this.#idleBuffers.length = 0;
  }

  async #prefixesOf(prefix: string, folders: ListOptions['folders']): Promise<string[]> {
    if (!folders) return [prefix];
    const [first, last] = folders;
    const all = first === last ? [first] : await this.folders(prefix);
    return all.flatMap((folder) => (folder >= first && folder <= last ? `${prefix}${folder}/` : [])).sort();
  }

  #pathOf(name: string): string {
    return join(this.url, checkName(name));
  }

  async #write(path: string, data: Uint8Array, owner: FileOwner | null, pace: UploadPace | undefined): Promise<void> {
    const file = await openDirect(path, { io: this.#io, access: 'create', mode: FILE_MODE });
    try {
      if (owner) await promisify(fchown)(file.fd, owner.uid, owner.gid);
      const sliceBytes = pace ? alignUp(pace.sliceBytes) : data.length;
      for (let at = 0; at < data.length; at += sliceBytes) {
        const slice = data.subarray(at, at + sliceBytes);
        await pace?.admit(slice.length);
        await file.write(slice, at);
      }
      await file.sync();
      this.#noteFallback(file);
    } finally {
      await file.close();
    }
  }

  /** Gives a finished file its name with link(2), which unlike rename(2) never replaces another. */
  async #publish(temporary: string, put: Put, exclusive = false): Promise<void> {
    const [from, to] = [encodePath(temporary), encodePath(this.#pathOf(put.name))];
    try {
      await link(from, to);
    } catch (error) {
      if (hasCode(error, 'EEXIST')) {
        if (!(await isStored(put))) throw objectExists(this.url, put.name);
      } else if (!hasCode(error, ...NO_HARD_LINKS)) throw error;
      else if (exclusive) await putUnderClaim(put, this.#claims(), () => rename(from, to));
      else if (!(await isStored(put))) await rename(from, to);
    }
  }

  #claims(): PutClaims {
    return {
      add: (name) => writeFile(encodePath(join(this.url, name)), '', { mode: FILE_MODE }),
      remove: (name) => unlink(encodePath(join(this.url, name))),
      list: async (namePrefix) => {
        const claims: StoredObject[] = [];
        for await (const claim of walkFiles(this.url, '', (name) => name.startsWith(namePrefix))) claims.push(claim);
        return claims;
      },
    };
  }

  async #read<Target extends Uint8Array>(
    name: string,
    offset: number,
    options: CallOptions | undefined,
    targetFor: (sizeBytes: number) => Target,
  ): Promise<Target> {
    const path = this.#pathOf(name);
    return this.#explained(`read ${path}`, options, async () => {
      const file = await openDirect(path, { io: this.#io }).catch(nullIfAbsent);
      if (file === null) {
        await this.#root.confirmAbsence(name);
        throw objectNotFound(this.url, name);
      }
      try {
        await syncIfUnsettled(dirname(path), await promisify(fstat)(file.fd));
        const target = targetFor(file.size);
        const isFull = await this.#fill(file, offset, target, options?.signal);
        if (!isFull) throw objectTooShort(this.url, name, offset + target.length);
        this.#noteFallback(file);
        return target;
      } finally {
        await file.close();
      }
    });
  }

  /** Reads any range to any address, through a few aligned buffers. False when the file ends before `target` is full. */
  #fill(file: DirectFile, offset: number, target: Uint8Array, signal: AbortSignal | undefined): Promise<boolean> {
    return this.#limitReads(async () => {
      const buffer = this.#idleBuffers.pop() ?? allocateAligned(BUFFER_BYTES);
      try {
        for (let filled = 0; filled < target.length; ) {
          signal?.throwIfAborted();
          const skipped = (offset + filled) % ALIGNMENT_BYTES;
          const end = Math.min(skipped + target.length - filled, buffer.length);
          if ((await file.read(buffer.subarray(0, alignUp(end)), offset + filled - skipped)) < end) return false;
          noteArrival();
          filled += copyBytes(buffer.subarray(skipped, end), target, filled);
        }
        return true;
      } finally {
        this.#idleBuffers.push(buffer);
      }
    });
  }

  #noteFallback({ mode }: DirectFile): void {
    if (mode === 'direct' || this.#io === 'buffered' || this.#hasWarned) return;
    this.#hasWarned = true;
    const effect = mode === 'uncached' ? 'its pages are dropped from the cache after use' : 'it fills the page cache';
    this.#warn(`the file system of the repository ${this.url} has no direct I/O, so ${effect}`);
  }

  async #explained<Result>(
    action: string,
    options: CallOptions | undefined,
    call: () => Promise<Result>,
  ): Promise<Result> {
    try {
      options?.signal?.throwIfAborted();
      return await call();
    } catch (error) {
      throw await this.#explain(error, action, options);
    }
  }

  async #explain(error: unknown, action: string, options: CallOptions | undefined): Promise<BackupError> {
    if (options?.signal?.aborted) return toBackupError(error, options.signal);
    try {
      if (hasCode(error, 'ENOENT')) await this.#root.check();
    } catch (rootError) {
      return fileError(rootError, action);
    }
    return fileError(error, action);
  }
}
