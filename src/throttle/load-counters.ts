import { readKernelFile, readProcFile } from '../linux/kernel-file.js';
import { TICKS_PER_SECOND } from '../linux/process-stat.js';
import { loopbackBytes } from './loopback-traffic.js';

const SECTOR_BYTES = 512;

/** What the kernel has counted so far. Whatever it hides stays at zero. */
export interface LoadCounters {
  readonly atSeconds: number;
  /** For each CPU that this process may use, the time that went to no process: idle, interrupts or the hypervisor. */
  readonly spareSecondsByCpu: ReadonlyMap<number, number>;
  readonly ownCpuSeconds: number;
  /** Counted when a request is made. The disks count it when it is done. */
  readonly ownReadBytes: number;
  readonly ownWriteBytes: number;
  /** Between this process and object stores on this host. */
  readonly loopbackBytes: number;
  /** Of those, what came from the stores. */
  readonly fetchedBytes: number;
  /** In the page cache and not yet on disk. */
  readonly dirtyBytes: number;
  /** Time in which some process waited for a disk. Asynchronous reads, as ours of a cluster are, do not add to it. */
  readonly ioStallSeconds: number;
  readonly disks: DiskCounters;
}

export interface DiskCounters {
  readonly readBytes: number;
  readonly writeBytes: number;
  readonly requests: number;
  /** The latencies of those requests, added up. */
  readonly requestSeconds: number;
  readonly inFlight: number;
}

/** Returns a function that reads the counters. `diskDirectories` are block devices in sysfs, which are added up. */
export function loadCounters(diskDirectories: () => Iterable<string>): () => LoadCounters {
  const isOurs = cpuFilter(readProcFile('self/status'));
  return () => {
    // The disks come first, so that they have counted nothing of ours that we have not.
    const disks = sumDisks(diskDirectories());
    const io = readProcFile('self/io');
    const memory = readProcFile('meminfo');
    const fetchedBytes = loopbackBytes('received');
    const { user, system } = process.cpuUsage();
    return {
      atSeconds: performance.now() / 1000,
      spareSecondsByCpu: spareSeconds(readProcFile('stat'), isOurs),
      ownCpuSeconds: (user + system) / 1e6,
      ownReadBytes: numberAfter(/^read_bytes: *(\d+)/m, io),
      ownWriteBytes: numberAfter(/^write_bytes: *(\d+)/m, io),
      loopbackBytes: loopbackBytes('sent') + fetchedBytes,
      fetchedBytes,
      dirtyBytes: 1024 * (numberAfter(/^Dirty: *(\d+)/m, memory) + numberAfter(/^Writeback: *(\d+)/m, memory)),
      ioStallSeconds: numberAfter(/^some .*total=(\d+)/m, readProcFile('pressure/io')) / 1e6,
      // Where our own I/O is not counted, the disks' would all seem to be others'.
      disks: io === '' ? sumDisks([]) : disks,
    };
  };
}

function sumDisks(directories: Iterable<string>): DiskCounters {
  const rows = [...directories].map((directory) => readKernelFile(`${directory}/stat`).split(/\s+/).map(Number));
  const sum = (...columns: number[]): number =>
    rows.flatMap((row) => columns.map((column) => row[column] ?? 0)).reduce((a, b) => a + b, 0);
  return {
    readBytes: sum(2) * SECTOR_BYTES,
    writeBytes: sum(6) * SECTOR_BYTES,
    requests: sum(0, 4),
    requestSeconds: sum(3, 7) / 1000,
    inFlight: sum(8),
  };
}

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

function numberAfter(pattern: RegExp, text: string): number {
  return Number(pattern.exec(text)?.[1] ?? 0);
}
