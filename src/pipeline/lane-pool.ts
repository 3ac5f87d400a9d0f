import { once } from 'node:events';
import type { MessagePort, Worker } from 'node:worker_threads';
import type { BackupError } from '../errors.js';
import type { Pack } from '../repository/pack-writer.js';
import type { Job } from './job.js';
import type { FromLane, LaneData, ToLane } from './lane-protocol.js';
import type { OpenedRepository } from './open-repository.js';
import { startThread } from './threads.js';
import { startTransfers } from './transfers.js';
import { fromWire } from './wire-error.js';

/** How far the other lanes may run ahead of a slow one, in tasks for each lane. */
const TASKS_AHEAD_PER_LANE = 8;

interface LaneState {
  readonly worker: Worker;
  wanted: number;
  running: number;
}

interface LanePoolOptions<Setup> {
  readonly program: 'push-lane' | 'restore-lane' | 'verify-lane' | 'wal-lane' | 'copy-lane' | 'export-lane';
  readonly lanes: number;
  readonly setup: Setup;
  /** Left out for lanes that use no storage. */
  readonly repositories?: readonly OpenedRepository[];
  readonly onPack?: (repository: number, pack: Pack) => void;
  readonly onRepositoryFailure?: (repository: number, error: BackupError) => void;
}

/** Worker threads that take tasks until the job ends. Any failure fails the job, and with it every waiting call. */
export class LanePool<Setup, Task, Result> {
  readonly #job: Job;
  readonly #lanes: LaneState[];
  readonly #queue: ToLane<Task>[] = [];
  readonly #waiting = new Map<number, { resolve(result: Result): void; reject(error: unknown): void }>();
  #nextId = 0;

  constructor(job: Job, options: LanePoolOptions<Setup>) {
    const { program, lanes, setup, repositories = [] } = options;
    this.#job = job;
    const served = repositories.map((opened) => ({
      ports: startTransfers(job, opened, lanes),
      key: opened.repository.gate.unlocked?.key ?? null,
    }));
    this.#lanes = Array.from({ length: lanes }, (_, number) => {
      const storages = served.map(({ ports, key }) => ({ port: ports[number] as MessagePort, key }));
      const data: LaneData<Setup> = { setup, storages, bytesDone: job.bytesDone, caps: job.caps };
      const lane = {
        worker: startThread(
          job,
          program,
          data,
          storages.map(({ port }) => port),
        ),
        wanted: 0,
        running: 0,
      };
      lane.worker.on('message', (message: FromLane<Result>) => this.#receive(lane, message, options));
      return lane;
    });
    job.signal.addEventListener('abort', () => {
      for (const { reject } of this.#waiting.values()) reject(job.signal.reason);
    });
  }

  /** Runs one task on the first lane that asks for one. */
  run(task: Task): Promise<Result> {
    return this.#call((id) => {
      this.#job.signal.throwIfAborted();
      this.#queue.push({ id, task });
      this.#dispatch();
    });
  }

  /** Runs the task for each item, on all lanes at once, and gives the results in the order of the items. */
  async *map<Item>(items: AsyncIterable<Item>, taskFor: (item: Item) => Task): AsyncGenerator<[Item, Result]> {
    const window: Promise<[Item, Result]>[] = [];
    for await (const item of items) {
      const outcome = this.run(taskFor(item)).then((result): [Item, Result] => [item, result]);
      outcome.catch(() => {}); // It is awaited in its turn.
      window.push(outcome);
      this.#job.signal.throwIfAborted();
      if (window.length >= this.#lanes.length * TASKS_AHEAD_PER_LANE) yield* window.splice(0, 1);
    }
    yield* window;
  }

  /** Resolves when all that the finished tasks produced is stored. */
  async flush(): Promise<void> {
    this.#job.signal.throwIfAborted();
    await Promise.all(this.#flushEach());
  }

  /** The same after the job has failed, for as long as `signal` allows. */
  async salvage(signal: AbortSignal): Promise<void> {
    await Promise.race([Promise.allSettled(this.#flushEach()), once(signal, 'abort')]);
  }

  #flushEach(): Promise<Result>[] {
    return this.#lanes.map((lane) => this.#call((id) => this.#send(lane, { id, task: null })));
  }

  #call(start: (id: number) => void): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#waiting.set(this.#nextId, { resolve, reject });
      start(this.#nextId++);
    });
  }

  #send(lane: LaneState, message: ToLane<Task>): void {
    lane.running++;
    lane.worker.postMessage(message);
  }

  #dispatch(): void {
    while (!this.#job.signal.aborted) {
      const [lane] = this.#lanes.filter(({ wanted }) => wanted > 0).sort((a, b) => a.running - b.running);
      const message = lane && this.#queue.shift();
      if (!message) return;
      lane.wanted--;
      this.#send(lane, message);
    }
  }

  #receive(lane: LaneState, message: FromLane<Result>, { onPack, onRepositoryFailure }: LanePoolOptions<Setup>): void {
    switch (message.type) {
      case 'ready':
        lane.wanted++;
        this.#dispatch();
        break;
      case 'done':
        lane.running--;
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
      case 'pack':
        onPack?.(message.repository, message.pack);
    }
  }
}
