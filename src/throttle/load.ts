// How busy the CPUs and the disks are, by the kernel's counters. Whatever it hides stays at zero.
import type { Waits } from '../common/waits.js';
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
  /** Everyone's requests to each watched disk, ours too. */
  readonly waitsByDisk: ReadonlyMap<string, Waits>;
}

interface Counters {
  readonly atSeconds: number;
  readonly spareSecondsByCpu: ReadonlyMap<number, number>;
  readonly ownCpuSeconds: number;
}

export class LoadMeter {
  /** Taken before the job keeps itself to fewer. */
  readonly #isOurs = cpuFilter(readProcFile('self/status'));
  readonly #disks = new Map<string, Waits>();
  #previous = this.#read();

  /** `disk` is a block device's directory in sysfs. */
  watch(disk: string): void {
    if (!this.#disks.has(disk)) this.#disks.set(disk, readRequests(disk));
  }

  /** Since the call before. */
  next(): HostLoad {
    const [before, now] = [this.#previous, this.#read()];
    this.#previous = now;
    const seconds = Math.max(now.atSeconds - before.atSeconds, 1e-3);
    const spareByCpu = new Map<number, number>();
    for (const [cpu, spare] of now.spareSecondsByCpu)
      spareByCpu.set(cpu, (spare - (before.spareSecondsByCpu.get(cpu) ?? spare)) / seconds);
    const busyCpu = [...spareByCpu.values()].reduce((sum, spare) => sum + 1 - spare, 0);
    const ownCpu = (now.ownCpuSeconds - before.ownCpuSeconds) / seconds;
    const waitsByDisk = new Map<string, Waits>();
    for (const [disk, earlier] of this.#disks) {
      const total = readRequests(disk);
      this.#disks.set(disk, total);
      waitsByDisk.set(disk, { count: total.count - earlier.count, seconds: total.seconds - earlier.seconds });
    }
    return { seconds, spareByCpu, ownCpu, othersCpu: Math.max(0, busyCpu - ownCpu), waitsByDisk };
  }

  #read(): Counters {
    const { user, system } = process.cpuUsage();
    return {
      atSeconds: performance.now() / 1000,
      spareSecondsByCpu: spareSeconds(readProcFile('stat'), this.#isOurs),
      ownCpuSeconds: (user + system) / 1e6,
    };
  }
}

/** Those that have ended since boot. */
function readRequests(disk: string): Waits {
  const row = readKernelFile(`${disk}/stat`).split(/\s+/).map(Number);
  const [reads = 0, , , readMs = 0, writes = 0, , , writeMs = 0] = row;
  return { count: reads + writes, seconds: (readMs + writeMs) / 1000 };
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
