import { join } from 'node:path';
import { type BlockDevice, carriersOf, distinctDevices, drivesUnder } from '../block-device.js';
import { readKernelFile } from '../kernel-file.js';
import { controllersOf, hasIoCost, parseDeviceTable } from './cgroup.js';
import type { Scope } from './systemd-scope.js';

export interface WantedLimits {
  readonly memoryHighBytes: number;
  readonly cpuWeight: number;
  readonly ioWeight: number;
  /** Each for every device of `places`. */
  readonly readBytesPerSecond?: number | undefined;
  readonly readIops?: number | undefined;
  /** The directories that are read. */
  readonly places: readonly { readonly path: string; readonly device: BlockDevice | null }[];
}

export interface Limit {
  /** As systemd spells it. */
  readonly name: string;
  readonly inForce: boolean;
  /** As read back. Null when it is not in force. */
  readonly value: number | string | null;
  /** For a read cap, the device that has it or should. */
  readonly device?: string;
  /** Why it does nothing, or less than it seems to. */
  readonly note?: string;
}

const DEFAULT_WEIGHT = 100;

/** What the kernel really has. systemd accepts a limit that it cannot apply, and says so only in the journal. */
export function readCgroupLimits({ cgroup, manager }: Scope, wanted: WantedLimits): Limit[] {
  const read = (file: string): string => readKernelFile(join(cgroup.directory, file));
  const controllers = controllersOf(cgroup.directory);
  const check = (name: string, file: string, asked: number, value = Number(read(file))): Limit => {
    const [controller = ''] = file.split('.');
    if (!controllers.includes(controller)) {
      return notInForce(name, `the ${controller} controller is not delegated to the ${manager} manager`);
    }
    return value > 0 && value <= asked ? { name, inForce: true, value } : notInForce(name, `${file} does not show it`);
  };

  const ioMax = parseDeviceTable(read('io.max'));
  const devices = distinctDevices(wanted.places.flatMap(({ device }) => device ?? []));
  const readCaps = (name: string, key: string, asked: number | undefined): Limit[] => {
    if (asked === undefined) return [];
    if (wanted.places.length === 0) return [notInForce(name, 'the job reads from no local disk')];
    const capOn = ({ number }: BlockDevice): number => ioMax.get(number)?.[key] ?? 0;
    // systemd puts the cap of a volume on the disk below it.
    const capped = distinctDevices(devices.map((device) => carriersOf(device).find(capOn) ?? device));
    return [
      ...capped.map((device) => ({ ...check(name, 'io.max', asked, capOn(device)), device: device.name })),
      ...wanted.places.flatMap(({ path, device }) => (device ? [] : notInForce(name, `${path} is on no block device`))),
    ];
  };

  const ioWeight = (): Limit => {
    const value = Number(/^default (\d+)/.exec(read('io.weight') || read('io.bfq.weight'))?.[1]);
    const limit = check('IOWeight', 'io.weight', wanted.ioWeight, value);
    if (!controllers.includes('io')) return limit;
    if (devices.length === 0) return notInForce('IOWeight', 'the job reads from no block device');
    const hasBfqWeight = Number(/^(?:default )?(\d+)/.exec(read('io.bfq.weight'))?.[1]) < DEFAULT_WEIGHT;
    const unweighted = drivesUnder(wanted.places).filter(
      ({ number, scheduler }) => !(scheduler === 'bfq' && hasBfqWeight) && !hasIoCost(cgroup, number),
    );
    const named = unweighted.map(({ name, scheduler }) => `${name} (${scheduler})`).join(', ');
    return unweighted.length === 0 ? limit : notInForce('IOWeight', `it needs BFQ or io.cost on ${named}`);
  };

  // A weight counts among siblings only, and the database is seldom a unit of the user's manager.
  const weighed = (limit: Limit): Limit =>
    limit.inForce && manager === 'user' ? { ...limit, note: "only against this user manager's other units" } : limit;
  return [
    check('MemoryHigh', 'memory.high', wanted.memoryHighBytes),
    ...readCaps('IOReadBandwidthMax', 'rbps', wanted.readBytesPerSecond),
    ...readCaps('IOReadIOPSMax', 'riops', wanted.readIops),
    weighed(check('CPUWeight', 'cpu.weight', wanted.cpuWeight)),
    weighed(ioWeight()),
  ];
}

export function notInForce(name: string, note: string): Limit {
  return { name, inForce: false, value: null, note };
}

const SAMPLE_INTERVAL_MS = 100;

export interface MemoryPeak {
  readonly bytes: number;
  readonly from: 'memory.peak' | 'memory.current';
}

/** Watches a cgroup's memory until the returned function is called. That gives null without a memory controller. */
export function watchMemoryPeak(directory: string): () => MemoryPeak | null {
  // Linux has memory.peak since 5.19.
  const from = readKernelFile(join(directory, 'memory.peak')) === '' ? 'memory.current' : 'memory.peak';
  let bytes = 0;
  const sample = (): void => {
    bytes = Math.max(bytes, Number(readKernelFile(join(directory, from))));
  };
  sample();
  const timer = from === 'memory.current' ? setInterval(sample, SAMPLE_INTERVAL_MS).unref() : undefined;
  return () => {
    clearInterval(timer);
    sample();
    return bytes > 0 ? { bytes, from } : null;
  };
}
