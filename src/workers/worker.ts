import { parentPort, workerData } from 'node:worker_threads';
import { BufferPool } from '../io/buffer-pool.js';
import { nameThisThread } from '../linux/scheduling.js';
import { FrameFetcher, type PackStorage } from '../repository/packs/frame-fetcher.js';
import type { Pack } from '../repository/packs/pack-writer.js';
import { SharedPace } from '../throttle/shared-pace.js';
import { Throttle } from '../throttle/throttle.js';
import { FETCHES } from './memory-plan.js';
import { type FromWorker, type ToWorker, toWire, type WorkerData } from './protocol.js';
import { connectStorage, type WorkerStorage } from './storage-channel.js';

/** A worker's view of its job. */
export interface WorkerContext {
  /** One for each of the job's repositories. */
  readonly storages: readonly WorkerStorage[];
  /** Files are read and written through it. */
  readonly throttle: Throttle;
  /** Asks for one more task. A worker asks before it is idle, so that its reads never stop. */
  ready(): void;
  advance(bytes: number): void;
  warn(warning: string): void;
  /** Call it before the pack is stored, so that a failed job knows everything it may have left behind. */
  packStarted(repository: number, pack: Pack): void;
  /** The write has ended, one way or the other. */
  packSettled(repository: number, pack: Pack): void;
  /** Reports a failure that the job may be able to do without this repository for. */
  failRepository(repository: number, error: unknown): void;
}

export interface TaskHandler<Task, Result> {
  run(task: Task): Promise<Result>;
  flush?(): Promise<void>;
}

/** Makes this thread a worker. A task that fails, fails the job. */
export function serveWorker<Setup, Task, Result>(
  create: (setup: Setup, context: WorkerContext) => TaskHandler<Task, Result>,
): void {
  const { setup, storages, bytesDone, caps, pace, pacesFetches, threadName } = workerData as WorkerData<Setup>;
  const send = (message: FromWorker<unknown>): void => parentPort?.postMessage(message);
  if (threadName !== undefined) nameThisThread(threadName);
  send({ type: 'started' });
  const throttle = new Throttle(new SharedPace(pace), caps);
  const connected = storages.map(({ port, key }) => connectStorage(port, key));
  const worker = create(setup, {
    storages: pacesFetches ? connected.map((storage) => throttled(throttle, storage)) : connected,
    throttle,
    ready: () => send({ type: 'ready' }),
    advance: (bytes) => void Atomics.add(bytesDone, 0, BigInt(bytes)),
    warn: (warning) => send({ type: 'warning', warning }),
    packStarted: (repository, pack) => send({ type: 'pack started', repository, pack }),
    packSettled: (repository, pack) => send({ type: 'pack settled', repository, pack }),
    failRepository: (repository, error) => send({ type: 'repository failed', repository, error: toWire(error) }),
  });
  parentPort?.on('message', async ({ id, task }: ToWorker<Task>) => {
    try {
      send({ type: 'done', id, result: await (task === null ? worker.flush?.() : worker.run(task)) });
    } catch (error) {
      send({ type: 'failed', error: toWire(error) });
    }
  });
}

function throttled(throttle: Throttle, storage: WorkerStorage): WorkerStorage {
  return {
    ...storage,
    readInto: (name, offset, data) => throttle.fetch(data.length).then(() => storage.readInto(name, offset, data)),
  };
}

/** While one task waits for its first bytes or its last sync, the other has work to do. */
const TASKS_AT_ONCE = 2;

/** A worker whose tasks read a source's packs. They share its buffers. */
export function fetchingWorker<Task extends { readonly source: string }, Result>(
  context: WorkerContext,
  run: (task: Task, fetcherOf: (storage: PackStorage) => FrameFetcher) => Promise<Result>,
): TaskHandler<Task, Result> {
  const fetches = new BufferPool(FETCHES);
  for (let i = 0; i < TASKS_AT_ONCE; i++) context.ready();
  return {
    async run(task) {
      const result = await run(task, (storage) => new FrameFetcher(storage, task.source, fetches));
      context.ready();
      return result;
    },
  };
}
