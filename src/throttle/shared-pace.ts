// The shared memory through which a job's pacer and its workers talk.
import type { Pace } from './pace.js';

const RATE = 0;
const READ_BYTES = 1;

const IS_YIELDING = 0;
const BEST_KIB_PER_SECOND = 1;

/** A transfer smaller than this is all latency, and says little about the disk's speed. */
const TIMED_BYTES_MIN = 128 * 1024;
const INT32_MAX = 2 ** 31 - 1;

/** Can be sent to a thread. */
export interface PaceMemory {
  readonly pace: Float64Array;
  readonly flags: Int32Array;
  readonly bytes: BigInt64Array;
  readonly paidAtNs: BigInt64Array;
}

/** What the workers did since they were last asked. */
export interface Activity {
  readonly bytes: number;
  readonly streamBytesPerSecond: number | null;
}

export class SharedPace {
  readonly memory: PaceMemory;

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

  /** Clients are at work, whether or not that limits the rate. */
  get isYielding(): boolean {
    return Atomics.load(this.memory.flags, IS_YIELDING) === 1;
  }

  set isYielding(value: boolean) {
    Atomics.store(this.memory.flags, IS_YIELDING, Number(value));
  }

  noteBytes(bytes: number): void {
    Atomics.add(this.memory.bytes, 0, BigInt(bytes));
  }

  /** Times a transfer to or from the disk. */
  async track<Result>(bytes: number, transfer: () => Promise<Result>): Promise<Result> {
    const { flags } = this.memory;
    const startedAtMs = performance.now();
    try {
      return await transfer();
    } finally {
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
      streamBytesPerSecond: Atomics.exchange(flags, BEST_KIB_PER_SECOND, 0) * 1024 || null,
    };
  }
}

function newMemory(): PaceMemory {
  return {
    pace: new Float64Array(new SharedArrayBuffer(16)).fill(Number.POSITIVE_INFINITY),
    flags: new Int32Array(new SharedArrayBuffer(8)),
    bytes: new BigInt64Array(new SharedArrayBuffer(8)),
    paidAtNs: new BigInt64Array(new SharedArrayBuffer(8)),
  };
}
