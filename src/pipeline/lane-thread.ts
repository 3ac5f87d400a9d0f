import type { MessagePort, Worker } from 'node:worker_threads';
import type { PaceMemory } from '../host/pace-board.js';
import type { Job } from './job.js';
import type { FromLane, LaneData, ToLane } from './lane-protocol.js';
import { startThread } from './threads.js';

/** The pool's hold on one lane. */
export class LaneThread<Task, Result> {
  /** How many more tasks it has asked for. */
  wanted = 0;
  /** What it was sent and has not answered, by id. */
  readonly running = new Map<number, ToLane<Task>>();
  readonly pace: PaceMemory;
  readonly #worker: Worker;
  readonly #retired = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));

  constructor(
    job: Job,
    program: string,
    data: Omit<LaneData<unknown>, 'retired'>,
    receive: (message: FromLane<Result>) => void,
  ) {
    this.pace = data.pace;
    const ports: MessagePort[] = data.storages.map(({ port }) => port);
    this.#worker = startThread(job, program, { ...data, retired: this.#retired } satisfies LaneData<unknown>, ports);
    this.#worker.on('message', receive);
  }

  get isRetired(): boolean {
    return Atomics.load(this.#retired, 0) === 1;
  }

  send(message: ToLane<Task>): void {
    this.running.set(message.id, message);
    this.#worker.postMessage(message);
  }

  /** It starts no more reads. Returns its tasks, whose results from it no longer count. */
  retire(): ToLane<Task>[] {
    Atomics.store(this.#retired, 0, 1);
    const tasks = [...this.running.values()].filter(({ task }) => task !== null);
    for (const { id } of tasks) this.running.delete(id);
    return tasks;
  }

  async stop(): Promise<void> {
    await this.#worker.removeAllListeners('exit').terminate();
  }
}
