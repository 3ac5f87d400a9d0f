import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { getPriority, setPriority } from 'node:os';
import { promisify } from 'node:util';
import { BackupError } from '../../common/errors.js';
import { type BlockDevice, distinctDevices, drivesUnder } from '../block-device.js';
import { procPath } from '../kernel-file.js';
import {
  type Limit,
  type MemoryPeak,
  notInForce,
  readCgroupLimits,
  type WantedLimits,
  watchMemoryPeak,
} from './cgroup-limits.js';
import type { Manager } from './systemd.js';
import { enterScope, type Property, type Scope, unitProperty } from './systemd-scope.js';

export interface ConfineOptions extends WantedLimits {
  /** Shown by systemctl to every user. */
  readonly description: string;
  readonly nice: number;
  /** When systemd sends SIGTERM, and how much later SIGKILL. */
  readonly runtimeMaxSeconds?: number | undefined;
  readonly stopSeconds: number;
  readonly signal?: AbortSignal | undefined;
}

export interface Confinement {
  readonly unit: string;
  readonly manager: Manager;
  readonly limits: readonly Limit[];
  /** Ends the watch on memory. The limits stay until the process exits. */
  readonly finish: () => MemoryPeak | null;
}

const MICROSECONDS = 1e6;

/** Puts this whole process under the limits for good, and finds out which of them hold. Not for a library's host. */
export async function confine(options: ConfineOptions): Promise<Confinement> {
  const { nice, runtimeMaxSeconds, places } = options;
  const scope = await enterScope(propertiesOf(options), options.signal);
  const { unit, manager, cgroup } = scope;
  const limits = readCgroupLimits(scope, options);
  if (!limits.some(({ inForce }) => inForce)) {
    throw new BackupError('CONFINEMENT_FAILED', `cannot confine the job: the kernel keeps no limit for ${unit}`, {
      hint: `delegate the cpu, io and memory controllers to the ${manager} manager, or leave out --confine`,
    });
  }
  const threads = readdirSync(procPath('self/task'));
  const drives = drivesUnder(places);
  limits.push(await takeIdleClass(threads, drives), takeNice(threads, nice));
  if (runtimeMaxSeconds !== undefined) limits.push(await readRuntimeMax(scope));
  return { unit, manager, limits, finish: watchMemoryPeak(cgroup.directory) };
}

function propertiesOf(options: ConfineOptions): Property[] {
  const { places, readBytesPerSecond, readIops, runtimeMaxSeconds } = options;
  const devices = distinctDevices(places.flatMap(({ device }) => device ?? []));
  // systemd reads the number from such a path, so it need not exist.
  const onDevices = (name: string, cap: number | undefined): Property[] =>
    cap === undefined || devices.length === 0
      ? []
      : [[name, 'a(st)', devices.length, ...devices.flatMap(({ number }) => [`/dev/block/${number}`, cap])]];
  const runtime: Property[] =
    runtimeMaxSeconds === undefined ? [] : [['RuntimeMaxUSec', 't', runtimeMaxSeconds * MICROSECONDS]];
  return [
    ['Description', 's', options.description],
    ['MemoryHigh', 't', options.memoryHighBytes],
    ['CPUWeight', 't', options.cpuWeight],
    ['IOWeight', 't', options.ioWeight],
    ['TimeoutStopUSec', 't', options.stopSeconds * MICROSECONDS],
    ...onDevices('IOReadBandwidthMax', readBytesPerSecond),
    ...onDevices('IOReadIOPSMax', readIops),
    ...runtime,
  ];
}

/** A scope has no Nice of its own. It belongs to each thread, and new threads inherit it. */
function takeNice(threads: readonly string[], nice: number): Limit {
  for (const thread of threads.map(Number)) {
    try {
      if (getPriority(thread) < nice) setPriority(thread, nice);
    } catch {
      // The thread has ended, or the reading below shows the refusal.
    }
  }
  const value = getPriority();
  return value >= nice ? { name: 'Nice', inForce: true, value } : notInForce('Nice', 'the kernel refused it');
}

/** Only under BFQ: mq-deadline can hold an idle read for ten seconds, and with it PostgreSQL's writes to that file. */
async function takeIdleClass(threads: readonly string[], drives: readonly BlockDevice[]): Promise<Limit> {
  const name = 'IOSchedulingClass';
  if (drives.length === 0 || drives.some(({ scheduler }) => scheduler !== 'bfq')) {
    return notInForce(name, 'the idle class needs BFQ on every drive');
  }
  const ionice = (...args: string[]): Promise<string> =>
    promisify(execFile)('ionice', args, { env: { PATH: process.env.PATH } }).then(
      ({ stdout }) => stdout.trim(),
      () => '',
    );
  await ionice('-t', '-c', '3', '-p', ...threads);
  const value = await ionice('-p', String(process.pid));
  return value === 'idle' ? { name, inForce: true, value } : notInForce(name, 'ionice is missing, or failed');
}

async function readRuntimeMax({ manager, unit }: Scope): Promise<Limit> {
  const name = 'RuntimeMaxSec';
  const value = Number(await unitProperty(manager, unit, 'RuntimeMaxUSec')) / MICROSECONDS;
  // systemd spells infinity 2^64 - 1, which leaves a fraction.
  return value > 0 && Number.isInteger(value)
    ? { name, inForce: true, value }
    : notInForce(name, 'the unit does not show it');
}
