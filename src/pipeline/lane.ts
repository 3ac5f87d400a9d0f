import { parentPort, workerData } from 'node:worker_threads';
import { Gate } from '../host/gate.js';
import { PaceBoard } from '../host/pace-board.js';
import { nameThisThread } from '../host/thread-class.js';
import type { Pack } from '../repository/pack-writer.js';
import type { FromLane, LaneData, ToLane } from './lane-protocol.js';
import { connectStorage, type LaneStorage } from './storage-channel.js';
import { toWire } from './wire-error.js';

/** A lane's view of its job. */
export interface LaneContext {
  /** One for each of the job's repositories. */
  readonly storages: readonly LaneStorage[];
  /** Files are read and written through it. */
  readonly gate: Gate;
  /** Asks for one more task. A lane asks before it is idle, so that its reads never stop. */
  ready(): void;
  advance(bytes: number): void;
  warn(warning: string): void;
  announce(repository: number, pack: Pack): void;
  /** Says that the write of an announced pack has ended. */
  settle(repository: number, pack: Pack): void;
  /** Reports a failure that the job may be able to do without this repository for. */
  failRepository(repository: number, error: unknown): void;
}

export interface Lane<Task, Result> {
  run(task: Task): Promise<Result>;
  flush?(): Promise<void>;
}

/** Makes this thread a lane. A task that fails, fails the job. */
export function serveLane<Setup, Task, Result>(
  create: (setup: Setup, context: LaneContext) => Lane<Task, Result>,
): void {
  const { setup, storages, bytesDone, caps, pace, pacesFetches, threadName, retired } = workerData as LaneData<Setup>;
  const send = (message: FromLane<unknown>): void => parentPort?.postMessage(message);
  if (threadName !== undefined) nameThisThread(threadName);
  send({ type: 'started' });
  const gate = new Gate(new PaceBoard(pace), caps, () => Atomics.load(retired, 0) === 1);
  const connected = storages.map(({ port, key }) => connectStorage(port, key));
  const lane = create(setup, {
    storages: pacesFetches ? connected.map((storage) => behind(gate, storage)) : connected,
    gate,
    ready: () => send({ type: 'ready' }),
    advance: (bytes) => void Atomics.add(bytesDone, 0, BigInt(bytes)),
    warn: (warning) => send({ type: 'warning', warning }),
    announce: (repository, pack) => send({ type: 'pack', repository, pack }),
    settle: (repository, pack) => send({ type: 'pack settled', repository, pack }),
    failRepository: (repository, error) => send({ type: 'repository failed', repository, error: toWire(error) }),
  });
  parentPort?.on('message', async ({ id, task }: ToLane<Task>) => {
    try {
      send({ type: 'done', id, result: await (task === null ? lane.flush?.() : lane.run(task)) });
    } catch (error) {
      send({ type: 'failed', error: toWire(error) });
    }
  });
}

function behind(gate: Gate, storage: LaneStorage): LaneStorage {
  return {
    ...storage,
    readInto: (name, offset, data) => gate.fetch(data.length).then(() => storage.readInto(name, offset, data)),
  };
}
