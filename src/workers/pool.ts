import type { MessagePort, Worker } from 'node:worker_threads';
import { untilAborted } from '../common/async.js';
import type { BackupError } from '../common/errors.js';
import type { Job } from '../job/job.js';
import type { Pacer } from '../job/pacer.js';
import { startSubJobs } from '../job/sub-jobs.js';
import { directoryOf, type OpenedRepository } from '../repository/open.js';
import type { Pack } from '../repository/packs/pack-writer.js';
import { SharedPace } from '../throttle/shared-pace.js';
import { type FromWorker, fromWire, type ToWorker, type WorkerData } from './protocol.js';
import { TaskQueue } from './task-queue.js';
import { startThread } from './threads.js';
import { startTransfers } from './transfers.js';

/** How far the other workers may run ahead of a slow one, in tasks for each worker. */
const TASKS_AHEAD_PER_WORKER = 8;

const PROGRAMS = {
  'push-worker': { pacesFetches: false },
  'restore-worker': { pacesFetches: false },
  'verify-worker': { pacesFetches: true },
  'copy-worker': { pacesFetches: true },
  'export-worker': { pacesFetches: true },
  'events-worker': { pacesFetches: true },
  'page-worker': { pacesFetches: false },
  'wal-worker': { pacesFetches: false },
} as const;

interface WorkerPoolOptions<Setup> {
  readonly program: keyof typeof PROGRAMS;
  readonly workers: number;
  readonly setup: Setup;
  /** Left out for workers that must never yield. */
  readonly pacer?: Pacer;
  /** Left out for workers that use no storage. */
  readonly repositories?: readonly OpenedRepository[];
  readonly onPack?: (repository: number, pack: Pack) => void;
  readonly onPackSettled?: (repository: number, pack: Pack) => void;
  readonly onRepositoryFailure?: (repository: number, error: BackupError) => void;
}

/** Worker threads that take tasks until the job ends. Any failure fails the job, and with it every waiting call. */
export class WorkerPool<Setup, Task, Result> {
  readonly #job: Job;
  readonly #threads: Job;
  readonly #options: WorkerPoolOptions<Setup>;
  readonly #workers: WorkerThread<Task, Result>[] = [];
  readonly #queue = new TaskQueue<ToWorker<Task>>();
  readonly #waiting = new Map<number, { resolve(result: Result): void; reject(error: unknown): void }>();
  #nextId = 0;

  constructor(job: Job, options: WorkerPoolOptions<Setup>) {
    const { pacer, repositories = [] } = options;
    this.#job = job;
    // A job of their own, so that they can end first.
    this.#threads = startSubJobs(job, 1)[0] as Job;
    this.#options = options;
    this.#startWorkers();
    pacer?.watch(repositories.flatMap(directoryOf)).catch(job.fail);
    job.signal.addEventListener('abort', () => {
      for (const { reject } of this.#waiting.values()) reject(job.signal.reason);
    });
  }

  /** Runs one task on the first worker that asks for one. */
  run(task: Task, density?: number): Promise<Result> {
    return this.#call((id) => {
      this.#job.signal.throwIfAborted();
      this.#queue.add({ id, task }, density);
      this.#dispatch();
    });
  }

  /**
   * Runs the task for each item, on all workers at once, and gives the results in the order of the items. They start in
   * that order too, unless `densityOf` lets the `TaskQueue` mix them.
   */
  async *map<Item>(
    items: AsyncIterable<Item>,
    taskFor: (item: Item) => Task,
    densityOf?: (item: Item) => number,
  ): AsyncGenerator<[Item, Result]> {
    const window: Promise<[Item, Result]>[] = [];
    for await (const item of items) {
      const outcome = this.run(taskFor(item), densityOf?.(item)).then((result): [Item, Result] => [item, result]);
      outcome.catch(() => {}); // It is awaited in its turn.
      window.push(outcome);
      this.#job.signal.throwIfAborted();
      if (window.length >= this.#options.workers * TASKS_AHEAD_PER_WORKER) yield* window.splice(0, 1);
    }
    yield* window;
  }

  /** Resolves when all that the finished tasks produced is stored. */
  async flush(): Promise<void> {
    this.#job.signal.throwIfAborted();
    await Promise.all(this.#flushEach());
  }

  /** Ends the workers before the job does, which frees their memory for what it goes on with. */
  close(): Promise<void> {
    return this.#threads.end();
  }

  /** The same as `flush` after the job has failed, for as long as `signal` allows. */
  async salvage(signal: AbortSignal): Promise<void> {
    await untilAborted(Promise.allSettled(this.#flushEach()), signal).catch(() => {});
  }

  #startWorkers(): void {
    const { program, workers: count, setup, repositories = [], pacer } = this.#options;
    const { bytesDone, caps } = this.#job;
    const { pacesFetches } = PROGRAMS[program];
    const names = pacer?.priority?.names;
    const sharedPace = pacer?.sharedPace ?? new SharedPace();
    const shared = { setup, bytesDone, caps, threadName: names?.worker, pacesFetches };
    const served = repositories.map((opened) => ({
      ports: startTransfers(this.#threads, opened, count, names?.transfer),
      key: opened.repository.unlocker.unlocked?.key ?? null,
    }));
    for (let number = 0; number < count; number++) {
      const storages = served.map(({ ports, key }) => ({ port: ports[number] as MessagePort, key }));
      const worker: WorkerThread<Task, Result> = new WorkerThread(
        this.#threads,
        program,
        { ...shared, storages, pace: sharedPace.memory },
        (message) => this.#receive(worker, message),
      );
      this.#workers.push(worker);
    }
  }

  #flushEach(): Promise<unknown>[] {
    return this.#workers.map((worker) => this.#call((id) => worker.send({ id, task: null })));
  }

  #call(start: (id: number) => void): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#waiting.set(this.#nextId, { resolve, reject });
      start(this.#nextId++);
    });
  }

  #dispatch(): void {
    while (!this.#job.signal.aborted) {
      const [worker] = this.#workers.filter(({ wanted }) => wanted > 0).sort((a, b) => a.running - b.running);
      const message = worker && this.#queue.take();
      if (!message) return;
      worker.wanted--;
      worker.send(message);
    }
  }

  #receive(worker: WorkerThread<Task, Result>, message: FromWorker<Result>): void {
    const { onPack, onPackSettled, onRepositoryFailure, pacer } = this.#options;
    switch (message.type) {
      case 'started':
        pacer?.priority?.apply();
        break;
      case 'ready':
        worker.wanted++;
        this.#dispatch();
        break;
      case 'done':
        worker.running--;
        this.#waiting.get(message.id)?.resolve(message.result);
        this.#waiting.delete(message.id);
        break;
      case 'failed':
        this.#job.fail(fromWire(message.error));
        break;
      case 'repository failed':
        onRepositoryFailure?.(message.repository, fromWire(message.error));
        break;
      case 'warning':
        this.#job.warn(message.warning);
        break;
      case 'pack started':
        onPack?.(message.repository, message.pack);
        break;
      case 'pack settled':
        onPackSettled?.(message.repository, message.pack);
    }
  }
}

/** The pool's hold on one worker. */
class WorkerThread<Task, Result> {
  /** How many more tasks it has asked for. */
  wanted = 0;
  /** How many it was sent and has not answered. */
  running = 0;
  readonly #thread: Worker;

  constructor(job: Job, program: string, data: WorkerData<unknown>, receive: (message: FromWorker<Result>) => void) {
    const ports: MessagePort[] = data.storages.map(({ port }) => port);
    this.#thread = startThread(job, program, data, ports).on('message', receive);
  }

  send(message: ToWorker<Task>): void {
    this.running++;
    this.#thread.postMessage(message);
  }
}
