import { once } from 'node:events';
import type { MessagePort } from 'node:worker_threads';
import type { BackupError } from '../errors.js';
import { PaceBoard } from '../host/pace-board.js';
import type { Pack } from '../repository/pack-writer.js';
import { branchOff } from './branches.js';
import type { Job } from './job.js';
import type { FromLane, ToLane } from './lane-protocol.js';
import { LaneThread } from './lane-thread.js';
import { directoryOf, type OpenedRepository } from './open-repository.js';
import type { Pacer } from './pacer.js';
import { TaskQueue } from './task-queue.js';
import { startTransfers } from './transfers.js';
import { fromWire } from './wire-error.js';

/** How far the other lanes may run ahead of a slow one, in tasks for each lane. */
const TASKS_AHEAD_PER_LANE = 8;

/** `canRedo`: a task that was cut short leaves nothing in the way of another lane that does it again. */
const PROGRAMS = {
  'push-lane': { canRedo: true, pacesFetches: false },
  'restore-lane': { canRedo: false, pacesFetches: false },
  'verify-lane': { canRedo: true, pacesFetches: true },
  'copy-lane': { canRedo: false, pacesFetches: true },
  'export-lane': { canRedo: false, pacesFetches: true },
  'wal-lane': { canRedo: false, pacesFetches: false },
} as const;

interface LanePoolOptions<Setup> {
  readonly program: keyof typeof PROGRAMS;
  readonly lanes: number;
  readonly setup: Setup;
  /** Left out for lanes that must never yield. */
  readonly pacer?: Pacer;
  readonly maxMemory?: number | undefined;
  /** Left out for lanes that use no storage. */
  readonly repositories?: readonly OpenedRepository[];
  readonly onPack?: (repository: number, pack: Pack) => void;
  readonly onPackSettled?: (repository: number, pack: Pack) => void;
  readonly onRepositoryFailure?: (repository: number, error: BackupError) => void;
}

/** Worker threads that take tasks until the job ends. Any failure fails the job, and with it every waiting call. */
export class LanePool<Setup, Task, Result> {
  readonly #job: Job;
  readonly #threads: Job;
  readonly #options: LanePoolOptions<Setup>;
  readonly #lanes = new Set<LaneThread<Task, Result>>();
  readonly #leaving: Promise<void>[] = [];
  readonly #queue = new TaskQueue<ToLane<Task>>();
  readonly #waiting = new Map<number, { resolve(result: Result): void; reject(error: unknown): void }>();
  #nextId = 0;
  /** No lane is replaced once the job has asked for all that they hold. */
  #isClosing = false;

  constructor(job: Job, options: LanePoolOptions<Setup>) {
    const { program, lanes, pacer, repositories = [] } = options;
    this.#job = job;
    // Lanes that start later must end at the same point among the job's clean-ups as the first.
    this.#threads = branchOff(job, 1)[0] as Job;
    this.#options = options;
    job.defer(() => (this.#isClosing = true));
    for (const start of this.#prepareLanes(lanes)) start();
    pacer?.watch(repositories.flatMap(directoryOf)).catch(job.fail);
    if (pacer?.priority)
      pacer.priority.lanes = { replace: PROGRAMS[program].canRedo ? () => this.#replaceLanes() : undefined };
    job.signal.addEventListener('abort', () => {
      for (const { reject } of this.#waiting.values()) reject(job.signal.reason);
    });
  }

  /** Runs one task on the first lane that asks for one. */
  run(task: Task, density?: number): Promise<Result> {
    return this.#call((id) => {
      this.#job.signal.throwIfAborted();
      this.#queue.add({ id, task }, density);
      this.#dispatch();
    });
  }

  /**
   * Runs the task for each item, on all lanes at once, and gives the results in the order of the items. They start in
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
      if (window.length >= this.#options.lanes * TASKS_AHEAD_PER_LANE) yield* window.splice(0, 1);
    }
    yield* window;
  }

  /** Resolves when all that the finished tasks produced is stored. */
  async flush(): Promise<void> {
    this.#job.signal.throwIfAborted();
    await Promise.all(this.#flushEach());
  }

  /** Ends the lanes before the job does, which frees their memory for what it goes on with. */
  close(): Promise<void> {
    this.#isClosing = true;
    return this.#threads.end();
  }

  /** The same as `flush` after the job has failed, for as long as `signal` allows. */
  async salvage(signal: AbortSignal): Promise<void> {
    await Promise.race([Promise.allSettled(this.#flushEach()), once(signal, 'abort')]);
  }

  /**
   * Gives the lanes' tasks to new lanes. Each old one first stores what its finished tasks produced, which takes a
   * while if it is starved. Where memory allows, one new lane does not wait for that.
   */
  #replaceLanes(): void {
    if (this.#job.signal.aborted || this.#isClosing) return;
    const old = [...this.#lanes];
    const starts = this.#prepareLanes(old.length);
    this.#queue.putBack(old.flatMap((lane) => lane.retire()).sort((a, b) => a.id - b.id));
    if (this.#options.maxMemory === undefined) starts.pop()?.();
    for (const lane of old) {
      const leaving = this.#call((id) => lane.send({ id, task: null })).then(async () => {
        await lane.stop();
        this.#options.pacer?.board.removeLane(lane.pace);
        this.#lanes.delete(lane);
        if (!this.#isClosing) starts.pop()?.();
      });
      this.#leaving.push(leaving);
      leaving.catch(this.#job.fail);
    }
  }

  /** Returns a function to start each. */
  #prepareLanes(count: number): (() => void)[] {
    const { program, setup, repositories = [], pacer } = this.#options;
    const { bytesDone, caps } = this.#job;
    const { pacesFetches } = PROGRAMS[program];
    const names = pacer?.priority?.names;
    const board = pacer?.board ?? new PaceBoard();
    const shared = { setup, bytesDone, caps, threadName: names?.lane, pacesFetches };
    const served = repositories.map((opened) => ({
      ports: startTransfers(this.#threads, opened, count, names?.transfer),
      key: opened.repository.gate.unlocked?.key ?? null,
    }));
    return Array.from({ length: count }, (_, number) => () => {
      const storages = served.map(({ ports, key }) => ({ port: ports[number] as MessagePort, key }));
      const lane: LaneThread<Task, Result> = new LaneThread(
        this.#threads,
        program,
        { ...shared, storages, pace: board.addLane() },
        (message) => this.#receive(lane, message),
      );
      this.#lanes.add(lane);
    });
  }

  #flushEach(): Promise<unknown>[] {
    this.#isClosing = true;
    return [...this.#leaving, ...this.#working().map((lane) => this.#call((id) => lane.send({ id, task: null })))];
  }

  #working(): LaneThread<Task, Result>[] {
    return [...this.#lanes].filter(({ isRetired }) => !isRetired);
  }

  #call(start: (id: number) => void): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#waiting.set(this.#nextId, { resolve, reject });
      start(this.#nextId++);
    });
  }

  #dispatch(): void {
    while (!this.#job.signal.aborted) {
      const [lane] = this.#working()
        .filter(({ wanted }) => wanted > 0)
        .sort((a, b) => a.running.size - b.running.size);
      const message = lane && this.#queue.take();
      if (!message) return;
      lane.wanted--;
      lane.send(message);
    }
  }

  #receive(lane: LaneThread<Task, Result>, message: FromLane<Result>): void {
    const { onPack, onPackSettled, onRepositoryFailure, pacer } = this.#options;
    switch (message.type) {
      case 'started':
        pacer?.priority?.apply();
        break;
      case 'ready':
        lane.wanted++;
        this.#dispatch();
        break;
      case 'done':
        if (!lane.running.delete(message.id)) break;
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
        break;
      case 'pack settled':
        onPackSettled?.(message.repository, message.pack);
    }
  }
}
