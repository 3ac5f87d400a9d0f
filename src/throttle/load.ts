// How busy the CPUs and the disks are, by the kernel's counters. Whatever it hides stays at zero.
import { readKernelFile, readProcFile } from '../linux/kernel-file.js';
import { TICKS_PER_SECOND } from '../linux/process-stat.js';

/** One interval. */
export interface HostLoad {
  readonly seconds: number;
  /** For each CPU that this process may use, the share of the time that went to no process. */
  readonly spareByCpu: ReadonlyMap<number, number>;
  /** In CPUs kept busy. */
  readonly ownCpu: number;
  readonly othersCpu: number;
  /** Of everyone's requests to the watched disks, ours too. Null without any. */
  readonly latencySeconds: number | null;
}

interface Counters {
  readonly atSeconds: number;
  readonly spareSecondsByCpu: ReadonlyMap<number, number>;
  readonly ownCpuSeconds: number;
  /** By disk: how many requests have ended, and their latencies added up. */
  readonly disks: ReadonlyMap<string, { readonly requests: number; readonly seconds: number }>;
}

export class LoadMeter {
  /** Taken before the job keeps itself to fewer. */
  readonly #isOurs = cpuFilter(readProcFile('self/status'));
  #previous = this.#read([]);

  /** Since the call before. `disks` are block devices, by their directories in sysfs. */
  next(disks: readonly string[]): HostLoad {
    const [before, now] = [this.#previous, this.#read(disks)];
    this.#previous = now;
    const seconds = Math.max(now.atSeconds - before.atSeconds, 1e-3);
    const spareByCpu = new Map<number, number>();
    for (const [cpu, spare] of now.spareSecondsByCpu)
      spareByCpu.set(cpu, (spare - (before.spareSecondsByCpu.get(cpu) ?? spare)) / seconds);
    const busyCpu = [...spareByCpu.values()].reduce((sum, spare) => sum + 1 - spare, 0);
    const ownCpu = (now.ownCpuSeconds - before.ownCpuSeconds) / seconds;
    let [requests, requestSeconds] = [0, 0];
    for (const [name, disk] of now.disks) {
      const earlier = before.disks.get(name) ?? disk;
      requests += disk.requests - earlier.requests;
      requestSeconds += disk.seconds - earlier.seconds;
    }
    const latencySeconds = requests > 0 ? requestSeconds / requests : null;
    return { seconds, spareByCpu, ownCpu, othersCpu: Math.max(0, busyCpu - ownCpu), latencySeconds };
  }

  #read(directories: readonly string[]): Counters {
    const { user, system } = process.cpuUsage();
    const disks = directories.map((directory) => {
      const row = readKernelFile(`${directory}/stat`).split(/\s+/).map(Number);
      const [reads = 0, , , readMs = 0, writes = 0, , , writeMs = 0] = row;
      return [directory, { requests: reads + writes, seconds: (readMs + writeMs) / 1000 }] as const;
    });
    return {
      atSeconds: performance.now() / 1000,
      spareSecondsByCpu: spareSeconds(readProcFile('stat'), this.#isOurs),
      ownCpuSeconds: (user + system) / 1e6,
      disks: new Map(disks),
    };
  }
}

/** Idle, or taken by interrupts or the hypervisor. */
function spareSeconds(stat: string, isOurs: (cpu: number) => boolean): Map<number, number> {
  const lines = [...stat.matchAll(/^cpu(\d+) \d+ \d+ \d+ (\d+) (\d+) (\d+) (\d+) (\d+)/gm)];
  const ours = lines.filter(([, cpu]) => isOurs(Number(cpu)));
  const secondsOf = (ticks: string[]): number => ticks.reduce((sum, n) => sum + Number(n), 0) / TICKS_PER_SECOND;
  return new Map(ours.map(([, cpu, ...ticks]) => [Number(cpu), secondsOf(ticks)]));
}

function cpuFilter(status: string): (cpu: number) => boolean {
  const list = /^Cpus_allowed_list:\s*(\S+)/m.exec(status)?.[1];
  const ranges = list?.split(',').map((range) => range.split('-').map(Number));
  return (cpu) => ranges?.some(([first = 0, last = first]) => cpu >= first && cpu <= last) ?? true;
}
