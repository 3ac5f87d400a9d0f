// The two groups inside a service's cgroup. They exist only while a cap does, because systemd cannot start a service
// again while its cgroup has controllers turned on for subgroups.
import { chownSync, existsSync, mkdirSync, rmdirSync, statSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { BackupError, hasCode, messageOf } from '../../../common/errors.js';
import { parseDeviceTable } from '../../../linux/cgroups/cgroup.js';
import { readKernelFile } from '../../../linux/kernel-file.js';
import type { GroupCaps } from '../control/controller.js';
import type { ClusterProcess } from './roles.js';

const GROUP_NAMES = { throttled: 'direct-backup-throttled', immune: 'direct-backup-immune' } as const;
export const CONTROLLERS = ['cpu', 'io'];
export const UNIT_NAME = /\.(service|scope)$/;
const CPU_PERIOD_US = 100_000;
const CPU_QUOTA_US_MIN = 1000;
/** The kernel refuses a cap of one byte a second. */
const WRITE_RATE_MIN = 4096;
/** A process can be born in a group while that is being emptied. */
const ATTEMPTS_MAX = 200;
const RETRY_MS = 5;

/** An empty subgroup that tells whoever releases that we turned this controller on in the unit's cgroup, above. */
const noteOf = (controller: string): string => `direct-backup-enabled-${controller}`;

/** The service's own cgroup, from that of one of its processes. */
export function outsideGroups(directory: string): string {
  return Object.values<string>(GROUP_NAMES).includes(basename(directory)) ? dirname(directory) : directory;
}

/** The unit's cgroup, if the service runs in a subgroup of that, as with DelegateSubgroup=. */
export function unitAbove(directory: string): string | null {
  return UNIT_NAME.test(dirname(directory)) && !UNIT_NAME.test(directory) ? dirname(directory) : null;
}

export class Split {
  readonly root: string;
  readonly groups: Readonly<Record<ClusterProcess['group'], string>>;

  constructor(root: string) {
    this.root = root;
    this.groups = { throttled: join(root, GROUP_NAMES.throttled), immune: join(root, GROUP_NAMES.immune) };
  }

  get isInForce(): boolean {
    return existsSync(join(this.groups.throttled, 'cpu.max'));
  }

  /** The directory that each process is in. */
  members(): Map<number, string> {
    const directories = [this.root, ...Object.values(this.groups)];
    return new Map(directories.flatMap((directory) => pidsIn(directory).map((pid) => [pid, directory] as const)));
  }

  /** `sort` must move every process into one of the groups. */
  make(sort: () => void): void {
    const unit = unitAbove(this.root);
    for (const name of CONTROLLERS) {
      if (!unit || readKernelFile(join(unit, 'cgroup.subtree_control')).split(' ').includes(name)) continue;
      if (!existsSync(join(this.root, noteOf(name)))) mkdirSync(join(this.root, noteOf(name)));
      write(unit, 'cgroup.subtree_control', `+${name}`);
    }
    for (const directory of Object.values(this.groups)) if (!existsSync(directory)) mkdirSync(directory);
    whileBusy(() => {
      sort();
      write(this.root, 'cgroup.subtree_control', CONTROLLERS.map((name) => `+${name}`).join(' '));
    });
    // What root has split, the service's own user must be able to carry on with.
    const { uid, gid } = statSync(this.root);
    if (process.geteuid?.() !== 0 || uid === 0) return;
    for (const directory of Object.values(this.groups))
      for (const file of ['.', 'cgroup.procs', 'io.max', 'cpu.max']) chownSync(join(directory, file), uid, gid);
  }

  /** `devices` are `MAJOR:MINOR`. Throws unless the kernel then shows these limits. */
  limit({ writeBytesPerSecond, cpus }: GroupCaps, devices: readonly string[]): void {
    const { throttled } = this.groups;
    const quota = cpus === null ? 'max' : Math.max(CPU_QUOTA_US_MIN, Math.round(cpus * CPU_PERIOD_US));
    const cpuMax = `${quota} ${CPU_PERIOD_US}`;
    const rate = writeBytesPerSecond === null ? undefined : Math.max(WRITE_RATE_MIN, Math.round(writeBytesPerSecond));
    const readCpuMax = (): string => readKernelFile(join(throttled, 'cpu.max'));
    const wrongDevices = (): string[] => {
      const table = parseDeviceTable(readKernelFile(join(throttled, 'io.max')));
      return [...new Set([...devices, ...table.keys()])].filter((device) => table.get(device)?.wbps !== rate);
    };
    // Writing either again would start its period afresh.
    if (readCpuMax() !== cpuMax) write(throttled, 'cpu.max', cpuMax);
    for (const device of wrongDevices()) write(throttled, 'io.max', `${device} wbps=${rate ?? 'max'}`);
    if (readCpuMax() !== cpuMax || wrongDevices().length > 0) throw new Error('the kernel did not keep the limits');
  }

  /** Returns whether there was anything to remove. The caps go first, whatever fails after that. */
  remove(): boolean {
    const present = Object.values(this.groups).filter((directory) => existsSync(directory));
    const borrowed = CONTROLLERS.filter((name) => existsSync(join(this.root, noteOf(name))));
    if (present.length + borrowed.length === 0) return false;
    try {
      // If this fails, turning the controllers off lifts them all the same.
      attempt(() => this.limit({ writeBytesPerSecond: null, cpus: null }, []));
      write(this.root, 'cgroup.subtree_control', CONTROLLERS.map((name) => `-${name}`).join(' '));
      for (const directory of present) {
        whileBusy(() => {
          for (const pid of pidsIn(directory)) move(pid, this.root);
          rmdirSync(directory);
        });
      }
      for (const name of borrowed) {
        // The kernel refuses if another subgroup has come to depend on it.
        attempt(() => write(dirname(this.root), 'cgroup.subtree_control', `-${name}`));
        rmdirSync(join(this.root, noteOf(name)));
      }
    } catch (error) {
      // systemd, or another release, may be removing them too.
      if (!hasCode(error, 'ENOENT', 'ENODEV')) throw cgroupError(error, `remove the groups in ${this.root}`);
    }
    return true;
  }
}

/** A process that has ended is no error. */
export function move(pid: number, directory: string): void {
  try {
    write(directory, 'cgroup.procs', String(pid));
  } catch (error) {
    if (!hasCode(error, 'ESRCH')) throw error;
  }
}

/** `action` completes "cannot …". */
export function cgroupError(error: unknown, action: string): BackupError {
  const hint = hasCode(error, 'EACCES', 'EPERM')
    ? 'run it as root, or as the user to whom the cgroup is delegated'
    : 'check that the unit has Delegate=yes, and that nothing else manages its cgroup';
  return new BackupError('BACKPRESSURE_UNAVAILABLE', `cannot ${action}: ${messageOf(error)}`, { hint, cause: error });
}

function pidsIn(directory: string): number[] {
  // A process in another pid namespace is listed as 0, which written back would mean this one.
  return readKernelFile(join(directory, 'cgroup.procs'))
    .split('\n')
    .map(Number)
    .filter((pid) => pid > 0);
}

function write(directory: string, file: string, text: string): void {
  writeFileSync(join(directory, file), text, { flag: 'r+' });
}

function attempt(step: () => void): void {
  try {
    step();
  } catch {
    // Each caller says why it can do without.
  }
}

function whileBusy(step: () => void): void {
  for (let attempts = 1; ; attempts++) {
    try {
      step();
      return;
    } catch (error) {
      if (!hasCode(error, 'EBUSY') || attempts === ATTEMPTS_MAX) throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, RETRY_MS);
    }
  }
}
