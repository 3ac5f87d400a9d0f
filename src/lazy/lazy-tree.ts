// A backup's files on disk at their full sizes, with mounts over them that fetch each page when it is first read.
import { closeSync, constants, fsyncSync, openSync } from 'node:fs';
import type { Worker } from 'node:worker_threads';
import { untilAborted } from '../common/async.js';
import { linkStatus } from '../common/live-files.js';
import { encodePath, isWithin } from '../common/paths.js';
import { mountFuse, unmount } from '../fuse/mounts.js';
import { checked, nativeIo } from '../io/native-io.js';
import type { Job } from '../job/job.js';
import { startSubJobs } from '../job/sub-jobs.js';
import { PAGE_BYTES, pagesIn } from '../repository/format/layout.js';
import { startThread } from '../workers/threads.js';
import type { Downloads } from './downloads.js';
import type { FileSystemSetup, FromFileSystem, ToFileSystem } from './messages.js';
import { PageMap, SPAN_PAGES, sharedWords } from './page-map.js';
import { type LazyFile, pagesOf, type SpanTable } from './span-table.js';
import type { LocalFiles } from './task.js';

const DIRECTORY_FLAGS = constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW;

interface LazyTreeOptions extends Pick<FileSystemSetup, 'appearance' | 'cacheBytes' | 'likelyDatabases'> {
  readonly source: string;
  /** The tree closes it. */
  readonly table: SpanTable;
  /** Real paths, none inside another. */
  readonly points: readonly string[];
  /** The file that notes which pages are durable. Without one, nothing is synced. */
  readonly recordFd: number | null;
  /** The files have been in use before. */
  readonly isResumed?: boolean;
  readonly isReadOnly: boolean;
  /** Resolves when nobody is left who would go on to use the holes beneath the mounts. */
  readonly beforeUnmount?: () => Promise<void>;
}

export class LazyTree {
  readonly files: readonly LazyFile[];
  /** Resolves with its point when someone else unmounts one. */
  readonly unmounted: Promise<string>;
  readonly #job: Job;
  readonly #downloads: Downloads;
  readonly #options: LazyTreeOptions;
  readonly #map: PageMap;
  readonly #local: LocalFiles;
  readonly #threadJob: Job;
  readonly #thread: Worker;
  readonly #mounted: string[] = [];
  readonly #devices: number[] = [];
  #pagesRead = 0;
  #disconnecting: Promise<void> | undefined;

  constructor(job: Job, downloads: Downloads, options: LazyTreeOptions) {
    const { source, table, points, recordFd, appearance, cacheBytes, likelyDatabases } = options;
    const covered = points.map((point) => ({ point, fd: openSync(encodePath(point), DIRECTORY_FLAGS) }));
    const sizes = table.files.map(({ size }) => size);
    this.files = table.files;
    this.#job = job;
    this.#downloads = downloads;
    this.#options = options;
    this.#map = PageMap.of(sizes, recordFd);
    if (options.isResumed) this.#noteSizes();
    this.#local = { source, map: this.#map.memory, table: table.share(), covered, demands: sharedWords(1) };
    this.#threadJob = startSubJobs(job, 1)[0] as Job;
    const setup = { map: this.#map.memory, files: this.files, covered, appearance, cacheBytes, likelyDatabases };
    this.#thread = startThread(this.#threadJob, 'file-system-thread', setup satisfies FileSystemSetup, []);
    this.#thread.on('message', (message: FromFileSystem) => message.type === 'fetch' && this.#fetch(message));
    this.unmounted = this.#next('unmounted').then(({ point }) => point);
    // A process that waits for a page cannot be stopped until it has an answer.
    job.signal.addEventListener('abort', () => this.disconnect().catch(() => {}));
    job.defer(() => this.#close());
  }

  get missingBytes(): number {
    return this.#map.missingPages * PAGE_BYTES;
  }

  /** For readers, and ahead of them. */
  get bytesFetched(): number {
    return this.#pagesRead * PAGE_BYTES;
  }

  isCovered({ location }: LazyFile): boolean {
    return this.#options.points.some((point) => isWithin(location, point));
  }

  fetchWhole(files: readonly LazyFile[]): Promise<void> {
    return this.#downloads.fetchWhole(this.#local, files, 'ahead');
  }

  /** Resolves when every page is there. */
  fill(): Promise<void> {
    return this.#downloads.fill(this.#local, this.files);
  }

  async mount(): Promise<void> {
    const { isReadOnly } = this.#options;
    for (const covered of this.#local.covered) {
      const device = await mountFuse(covered.point, { isReadOnly, admitsOthers: !isReadOnly });
      this.#mounted.push(covered.point);
      if (this.#disconnecting) closeSync(device);
      this.#job.signal.throwIfAborted();
      this.#devices.push(device);
      this.#send({ type: 'serve', device, covered });
    }
  }

  /** Makes all that is in the files and in `others` durable, and notes it. */
  async sync(others: readonly string[] = []): Promise<void> {
    await this.#map.record([0, this.#map.memory.pages.length * SPAN_PAGES], async () => {
      for (const directory of others) {
        const fd = openSync(encodePath(directory), constants.O_RDONLY);
        await syncFileSystem(fd, directory).finally(() => closeSync(fd));
      }
      for (const { fd, point } of this.#local.covered) await syncFileSystem(fd, point);
    });
    await this.#map.syncRecord();
  }

  /** Durably gives the files that were stored under other names their own. */
  async reveal(): Promise<void> {
    const revealed = this.#next('revealed');
    this.#send({ type: 'reveal' });
    await untilAborted(revealed, this.#job.signal);
    for (const { fd } of this.#local.covered) fsyncSync(fd);
  }

  /** From now on every use of the mounts fails. */
  disconnect(): Promise<void> {
    this.#disconnecting ??= this.#threadJob.end().then(() => {
      for (const device of this.#devices) closeSync(device);
    });
    return this.#disconnecting;
  }

  /** What was cut off or removed before a crash is not to be fetched. */
  #noteSizes(): void {
    for (const file of this.files) {
      const [first, end] = pagesOf(file);
      if (this.#map.lacks([first, end]))
        this.#map.add([first + pagesIn(Number(linkStatus(file.location)?.size ?? 0)), end]);
    }
  }

  async #close(): Promise<void> {
    await this.disconnect();
    await this.#downloads.close();
    this.#options.table.close();
    for (const { fd } of this.#local.covered) closeSync(fd);
    if (this.#mounted.length > 0) await this.#options.beforeUnmount?.();
    for (const point of this.#mounted) await unmount(point);
  }

  #fetch({ id, ranges, purpose }: Extract<FromFileSystem, { type: 'fetch' }>): void {
    this.#downloads.fetch(this.#local, ranges, purpose).then((result) => {
      for (const pages of result.added.values()) this.#pagesRead += pages;
      if (result.error && purpose === 'read') {
        const page = ranges[0]?.[0] ?? 0;
        const file = this.files.findLast(({ firstPage }) => firstPage <= page);
        this.#job.warn(`a read of ${file?.location} failed: ${result.error.message}; ${result.error.hint}`);
      }
      this.#send({ type: 'fetched', id, result });
    }, this.#job.fail);
  }

  #send(message: ToFileSystem): void {
    this.#thread.postMessage(message);
  }

  #next<Type extends FromFileSystem['type']>(type: Type): Promise<Extract<FromFileSystem, { type: Type }>> {
    return new Promise((resolve) => this.#thread.on('message', (message) => message.type === type && resolve(message)));
  }
}

async function syncFileSystem(fd: number, directory: string): Promise<void> {
  checked(await nativeIo().syncFileSystem(fd), 'syncfs', directory);
}
