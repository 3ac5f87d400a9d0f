// The shared memory through which a job's pacer and its workers talk.
import type { Pace } from './pace.js';

const RATE = 0;
const READ_BYTES = 1;

const IS_DRAINING = 0;
const HAS_WAITED = 1;
const BEST_KIB_PER_SECOND = 2;

/** A transfer smaller than this is all latency, and says little about the disk's speed. */
const TIMED_BYTES_MIN = 128 * 1024;
const INT32_MAX = 2 ** 31 - 1;

/** Can be sent to a thread. */
export interface PaceMemory {
  readonly pace: Float64Array;
  readonly flags: Int32Array;
  readonly bytes: BigInt64Array;
  readonly paidAtNs: BigInt64Array;
  /** Each worker has its own, since one that is stopped in mid-transfer never counts down. */
  readonly inFlight: Int32Array;
}

/** What the workers did since they were last asked. */
export interface Activity {
  readonly bytes: number;
  readonly hasWaited: boolean;
  readonly streamBytesPerSecond: number | null;
}

export class SharedPace {
  readonly memory: PaceMemory;
  readonly #workers = new Set<PaceMemory>();

  constructor(memory: PaceMemory = newMemory()) {
    this.memory = memory;
  }

  get pace(): Pace {
    const { pace } = this.memory;
    return { bytesPerSecond: pace[RATE] as number, readBytesMax: pace[READ_BYTES] as number };
  }

  set pace({ bytesPerSecond, readBytesMax }: Pace) {
    const { pace, paidAtNs } = this.memory;
    pace[RATE] = bytesPerSecond;
    pace[READ_BYTES] = readBytesMax;
    if (bytesPerSecond === Number.POSITIVE_INFINITY) Atomics.store(paidAtNs, 0, 0n);
  }

  /** No transfer may start. */
  get isDraining(): boolean {
    return Atomics.load(this.memory.flags, IS_DRAINING) === 1;
  }

  set isDraining(value: boolean) {
    Atomics.store(this.memory.flags, IS_DRAINING, Number(value));
  }

  get inFlight(): number {
    return [this.memory, ...this.#workers].reduce((sum, { inFlight }) => sum + Atomics.load(inFlight, 0), 0);
  }

  /** The memory for one worker, whose transfers count until it is removed. */
  addWorker(): PaceMemory {
    const memory = { ...this.memory, inFlight: new Int32Array(new SharedArrayBuffer(4)) };
    this.#workers.add(memory);
    return memory;
  }

  removeWorker(memory: PaceMemory): void {
    this.#workers.delete(memory);
  }

  noteWait(): void {
    Atomics.store(this.memory.flags, HAS_WAITED, 1);
  }

  noteBytes(bytes: number): void {
    Atomics.add(this.memory.bytes, 0, BigInt(bytes));
  }

  /** Counts and times a transfer to or from the disk. */
  async track<Result>(bytes: number, transfer: () => Promise<Result>): Promise<Result> {
    const { flags, inFlight } = this.memory;
    const startedAtMs = performance.now();
    Atomics.add(inFlight, 0, 1);
    try {
      return await transfer();
    } finally {
      Atomics.sub(inFlight, 0, 1);
      const speed = Math.min(INT32_MAX, Math.ceil(bytes / 1.024 / (performance.now() - startedAtMs)));
      // Losing a race to another worker loses one measurement of many.
      if (bytes >= TIMED_BYTES_MIN && speed > Atomics.load(flags, BEST_KIB_PER_SECOND))
        Atomics.store(flags, BEST_KIB_PER_SECOND, speed);
    }
  }

  takeActivity(): Activity {
    const { flags, bytes } = this.memory;
    return {
      bytes: Number(Atomics.exchange(bytes, 0, 0n)),
      hasWaited: Atomics.exchange(flags, HAS_WAITED, 0) === 1,
      streamBytesPerSecond: Atomics.exchange(flags, BEST_KIB_PER_SECOND, 0) * 1024 || null,
    };
  }
}

function newMemory(): PaceMemory {
  return {
    pace: new Float64Array(new SharedArrayBuffer(16)).fill(Number.POSITIVE_INFINITY),
    flags: new Int32Array(new SharedArrayBuffer(12)),
    bytes: new BigInt64Array(new SharedArrayBuffer(8)),
    paidAtNs: new BigInt64Array(new SharedArrayBuffer(8)),
    inFlight: new Int32Array(new SharedArrayBuffer(4)),
  };
}
