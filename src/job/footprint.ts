import { meanWaitSeconds, type Waits } from '../common/waits.js';
import { readKernelFile } from '../linux/kernel-file.js';
import type { Job, WaitsAround } from './job.js';

const MEMORY_SAMPLE_INTERVAL_MS = 100;

/** What a job cost, from when it had its turn. What the kernel does not show is null. */
export interface Footprint {
  /** The whole host's page cache (`Cached` in /proc/meminfo), which everything else on it moves too. */
  readonly cacheBytesBefore: number | null;
  readonly cacheBytesAfter: number | null;
  /** On the whole host, meanwhile. Above zero, memory was short and the kernel looked for pages to evict. */
  readonly kswapdPagesScanned: number | null;
  /** User and system time of the whole process meanwhile, so with whatever else a calling program did. */
  readonly cpuSeconds: number;
  /** The most that the whole process had resident meanwhile. Sampled, if the process had been larger before. */
  readonly peakMemoryBytes: number;
  /** How long the job yielded to PostgreSQL's clients. */
  readonly secondsYielded: number;
  /**
   * How long their backends waited for a CPU, on average, each time they needed one: in their lives before the job, and
   * during it. Null if pacing saw none at work.
   */
  readonly clientWait: { readonly msBefore: number | null; readonly msDuring: number } | null;
  /**
   * How long a request took, on average and ours included, on the disks that the job shared with them: before its first
   * read, and from then on. Null if they used none of its disks.
   */
  readonly diskWait: { readonly msBefore: number | null; readonly msDuring: number } | null;
  /** The wait for another job on the same directory. It is not part of `seconds`. */
  readonly secondsWaitingForLock: number;
}

/** Measures from when it is made, over one job or several tries. */
export class FootprintMeter {
  readonly #before = readMemoryCounters();
  readonly #cpuBefore = process.cpuUsage();
  readonly #lifetimePeakBeforeBytes = lifetimePeakBytes();
  readonly #jobs: Job[] = [];
  #sampledPeakBytes = 0;

  watch(job: Job): void {
    this.#jobs.push(job);
    this.#sample();
    job.every(MEMORY_SAMPLE_INTERVAL_MS, () => this.#sample());
  }

  read(secondsWaitingForLock: number): Footprint {
    this.#sample();
    const { cacheBytes, kswapdPagesScanned: scanned } = readMemoryCounters();
    const scannedBefore = this.#before.kswapdPagesScanned;
    const { user, system } = process.cpuUsage(this.#cpuBefore);
    // The kernel's figure is exact, but is about this job only if it rose meanwhile.
    const peakBytes = lifetimePeakBytes();
    return {
      cacheBytesBefore: this.#before.cacheBytes,
      cacheBytesAfter: cacheBytes,
      kswapdPagesScanned: scanned === null || scannedBefore === null ? null : scanned - scannedBefore,
      cpuSeconds: Math.round((user + system) / 1000) / 1000,
      peakMemoryBytes: Math.max(this.#sampledPeakBytes, peakBytes > this.#lifetimePeakBeforeBytes ? peakBytes : 0),
      secondsYielded: Math.round(this.#jobs.reduce((sum, job) => sum + job.secondsYielded, 0) * 1000) / 1000,
      clientWait: meansOf(this.#jobs.at(-1)?.waits.cpu),
      diskWait: meansOf(this.#jobs.at(-1)?.waits.disk),
      secondsWaitingForLock,
    };
  }

  #sample(): void {
    this.#sampledPeakBytes = Math.max(this.#sampledPeakBytes, process.memoryUsage.rss());
  }
}

function meansOf(waits: WaitsAround | undefined): Footprint['clientWait'] {
  const msOf = (some: Waits): number | null => {
    const seconds = meanWaitSeconds(some);
    return seconds === null ? null : Math.round(seconds * 1e6) / 1000;
  };
  const msDuring = waits ? msOf(waits.during) : null;
  return waits && msDuring !== null ? { msBefore: msOf(waits.before), msDuring } : null;
}

function lifetimePeakBytes(): number {
  return process.resourceUsage().maxRSS * 1024;
}

/** The whole host's, with the pages counted since boot. Null where the kernel does not say. */
export function readMemoryCounters(read: (path: string) => string = readKernelFile): {
  cacheBytes: number | null;
  kswapdPagesScanned: number | null;
} {
  const cachedKib = /^Cached:\s+(\d+) kB/m.exec(read('/proc/meminfo'))?.[1];
  // Before Linux 4.8 there is one for each zone.
  const scans = [...read('/proc/vmstat').matchAll(/^pgscan_kswapd(?:_\w+)? (\d+)$/gm)];
  return {
    cacheBytes: cachedKib === undefined ? null : Number(cachedKib) * 1024,
    kswapdPagesScanned: scans.length === 0 ? null : scans.reduce((sum, [, pages]) => sum + Number(pages), 0),
  };
}
