import type { LoadCounters } from './load-counters.js';

const MIB = 2 ** 20;
/** One page of PostgreSQL's. */
const NOTICED_BYTES = 8192;
/** The journal and the metadata that go with our writes are not counted as ours by the kernel. */
const WRITE_OVERHEAD = { share: 0.25, bytesPerInterval: 4 * MIB };
/** What we send over loopback, a store on this host works on for us. MinIO takes about half of this. */
const LOCAL_STORE_CPU_SECONDS_PER_BYTE = 12 / 2 ** 30;
/** Less than this a second is too little work for the store to matter. */
const LOCAL_STORE_BYTES_PER_SECOND_MIN = 4 * MIB;
/** A store on this host reads what we fetch before we get it, and a little more than we asked for. */
const LOCAL_STORE_READS = { leadBytesMax: 64 * MIB, bytesPerByte: 1.25 };
/** Work that we caused shows up within about this long. */
const CREDIT_SECONDS = 1;

/** What others did to the host during an interval, with what this process caused taken out. */
export interface HostLoad {
  readonly seconds: number;
  readonly cpus: number;
  /** The share of each CPU's time that nobody used. */
  readonly spareByCpu: ReadonlyMap<number, number>;
  /** In CPUs kept busy. */
  readonly ownCpu: number;
  readonly othersCpu: number;
  /** Null when our own reads in flight may hide theirs. */
  readonly othersUseDisk: boolean | null;
  /** Of everyone's requests, ours too. Null without any. */
  readonly latencySeconds: number | null;
  /** How many were with the disks, on average. */
  readonly queue: number;
  /** The share of the time in which some process waited for a disk. */
  readonly ioPressure: number;
}

/** Turns one reading of the counters after another into loads. */
export class LoadMeter {
  #previous: LoadCounters;
  // What we have caused that the disks and CPUs have not shown yet.
  #readCreditBytes = 0;
  #writeCreditBytes = 0;
  #cpuCreditSeconds = 0;
  /** What a store on this host may have read for us and not yet sent. */
  #storeLeadBytes = 0;
  #fetchedAtSeconds = Number.NEGATIVE_INFINITY;

  constructor(first: LoadCounters) {
    this.#previous = first;
  }

  /** `isDrained` says that none of our reads is in flight. */
  next(now: LoadCounters, isDrained = false): HostLoad {
    const before = this.#previous;
    this.#previous = now;
    const seconds = Math.max(now.atSeconds - before.atSeconds, 1e-3);
    const fading = Math.exp(-seconds / CREDIT_SECONDS);
    const loopbackBytes = now.loopbackBytes - before.loopbackBytes;
    const localBytes = loopbackBytes / seconds >= LOCAL_STORE_BYTES_PER_SECOND_MIN ? loopbackBytes : 0;
    const grown = (count: (counters: LoadCounters) => number): number => count(now) - count(before);

    const ownCpuSeconds = grown((counters) => counters.ownCpuSeconds);
    const cpuCredit = this.#cpuCreditSeconds * fading + localBytes * LOCAL_STORE_CPU_SECONDS_PER_BYTE;
    const spareByCpu = new Map<number, number>();
    for (const [cpu, spare] of now.spareSecondsByCpu)
      spareByCpu.set(cpu, (spare - (before.spareSecondsByCpu.get(cpu) ?? spare)) / seconds);
    const busySeconds = [...spareByCpu.values()].reduce((sum, spare) => sum + (1 - spare) * seconds, 0);
    const notOwnSeconds = Math.max(0, busySeconds - ownCpuSeconds);
    this.#cpuCreditSeconds = Math.max(0, cpuCredit - notOwnSeconds);

    const readCredit = this.#readCreditBytes + grown((counters) => counters.ownReadBytes);
    const othersReadBytes = grown(({ disks }) => disks.readBytes) - readCredit;
    // With nothing in flight, what is left of our reads went to another device.
    const isExact = isDrained || now.disks.inFlight === 0 || othersReadBytes >= 0;
    this.#readCreditBytes = isExact ? 0 : -othersReadBytes;

    const ourWriteBytes = grown((counters) => counters.ownWriteBytes) + localBytes;
    const overheadBytes =
      ourWriteBytes > 0 ? ourWriteBytes * WRITE_OVERHEAD.share + WRITE_OVERHEAD.bytesPerInterval : 0;
    // A direct read first flushes the dirty pages in its range.
    const flushedBytes = Math.max(0, -grown((counters) => counters.dirtyBytes));
    const writeCredit = this.#writeCreditBytes * fading + ourWriteBytes + overheadBytes;
    const othersWriteBytes = grown(({ disks }) => disks.writeBytes) - flushedBytes - writeCredit;
    this.#writeCreditBytes = Math.min(writeCredit, Math.max(0, -othersWriteBytes));

    const requests = grown(({ disks }) => disks.requests);
    const requestSeconds = grown(({ disks }) => disks.requestSeconds);
    if (grown(({ fetchedBytes }) => fetchedBytes) / seconds >= LOCAL_STORE_BYTES_PER_SECOND_MIN)
      this.#fetchedAtSeconds = now.atSeconds;
    const isFetching = now.atSeconds - this.#fetchedAtSeconds < CREDIT_SECONDS;
    const unexplainedReadBytes = this.#withoutStore(othersReadBytes, localBytes, isFetching);
    const isSeen = unexplainedReadBytes >= NOTICED_BYTES || othersWriteBytes >= NOTICED_BYTES;
    return {
      seconds,
      cpus: spareByCpu.size,
      spareByCpu,
      ownCpu: ownCpuSeconds / seconds,
      othersCpu: Math.max(0, notOwnSeconds - cpuCredit) / seconds,
      othersUseDisk: isSeen || (isExact ? false : null),
      latencySeconds: requests > 0 ? requestSeconds / requests : null,
      queue: requestSeconds / seconds,
      ioPressure: grown((counters) => counters.ioStallSeconds) / seconds,
    };
  }

  /** What is left of others' reads once a store on this host has had its part. */
  #withoutStore(readBytes: number, localBytes: number, isFetching: boolean): number {
    if (!isFetching) {
      this.#storeLeadBytes = 0;
      return readBytes - localBytes;
    }
    const { leadBytesMax, bytesPerByte } = LOCAL_STORE_READS;
    const leadBytes = this.#storeLeadBytes + Math.max(0, readBytes) - localBytes * bytesPerByte;
    this.#storeLeadBytes = Math.max(0, Math.min(leadBytes, leadBytesMax));
    return leadBytes - leadBytesMax;
  }
}
