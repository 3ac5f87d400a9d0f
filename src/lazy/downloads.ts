import { setTimeout as sleep } from 'node:timers/promises';
import type { Job } from '../job/job.js';
import type { MirrorHealth } from '../mirrors/failover.js';
import type { Repositories } from '../mirrors/first-answer.js';
import { PAGE_BYTES } from '../repository/format/layout.js';
import { WorkerPool } from '../workers/pool.js';
import { fromWire } from '../workers/protocol.js';
import { inBatches } from '../workers/task-queue.js';
import { bySpan, PageMap, type PageRange } from './page-map.js';
import { type LazyFile, pagesOf } from './span-table.js';
import type { FetchResult, FetchTask, LocalFiles, Purpose } from './task.js';

/** While one waits for its first bytes or its last sync, the other has work to do. */
const BATCHES_PER_WORKER = 2;
const RETRY_MS = { first: 1000, max: 60_000 };

/** The workers that fetch a backup's pages. A failure to fetch is a result, and never fails the job. */
export class Downloads {
  readonly #job: Job;
  readonly #workers: number;
  readonly #pool: WorkerPool<MirrorHealth, FetchTask, FetchResult>;

  constructor(job: Job, repositories: Repositories, workers: number) {
    this.#job = job;
    this.#workers = workers;
    this.#pool = new WorkerPool(job, {
      program: 'page-worker',
      workers,
      setup: repositories.failover.health,
      repositories: repositories.opened,
      onRepositoryFailure: repositories.noteFailure,
    });
  }

  async fetch(files: LocalFiles, ranges: readonly PageRange[], purpose: Purpose): Promise<FetchResult> {
    const demand = Number(purpose !== 'fill');
    Atomics.add(files.demands, 0, demand);
    return this.#pool.run({ files, ranges, purpose }).finally(() => Atomics.sub(files.demands, 0, demand));
  }

  /** All that `wanted` lacks. It goes on after a failure, and then rejects with the first. */
  async fetchWhole(files: LocalFiles, wanted: readonly LazyFile[], purpose: Purpose): Promise<void> {
    const map = new PageMap(files.map);
    async function* lacking(): AsyncGenerator<{ range: PageRange; bytes: number }> {
      for (const file of wanted)
        for (const range of bySpan(pagesOf(file)))
          if (map.lacks(range)) yield { range, bytes: (range[1] - range[0]) * PAGE_BYTES };
    }
    const batches = inBatches(lacking());
    let failure: FetchResult['error'];
    const work = async (): Promise<void> => {
      for await (const batch of batches) {
        const ranges = batch.map(({ range }) => range);
        const { error } = await this.fetch(files, ranges, purpose);
        failure ??= error;
        if (error && error.code !== 'OBJECT_DAMAGED') return;
      }
    };
    const lanes = this.#workers * BATCHES_PER_WORKER;
    await Promise.all(Array.from({ length: lanes }, work));
    if (failure) throw fromWire(failure);
  }

  /** The same until it succeeds. A server lives on these files, so no failure is a reason to stop. */
  async fill(files: LocalFiles, wanted: readonly LazyFile[]): Promise<void> {
    const { signal, warn } = this.#job;
    for (let waitMs = RETRY_MS.first; ; waitMs = Math.min(2 * waitMs, RETRY_MS.max)) {
      const failure = await this.fetchWhole(files, wanted, 'fill').catch((error: Error) => error);
      signal.throwIfAborted();
      if (!failure) return;
      warn(`the download cannot finish yet, and keeps trying: ${failure.message}`);
      await sleep(waitMs, undefined, { signal, ref: false });
    }
  }

  close(): Promise<void> {
    return this.#pool.close();
  }
}
