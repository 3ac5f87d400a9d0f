import { chownSync, existsSync, mkdirSync, readdirSync, rmdirSync, statSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { hasCode } from '../errors.js';
import { parseDeviceTable } from '../host/cgroup.js';
import { readKernelFile } from '../io/kernel-file.js';
import type { ClusterProcess, Group } from './process-sorter.js';

export interface Limits {
  readonly writeBytesPerSecond: number | null;
  readonly cpus: number | null;
}

export const GROUP_NAMES: Readonly<Record<Group, string>> = {
  throttled: 'direct-backup-throttled',
  immune: 'direct-backup-immune',
};

const CPU_PERIOD_US = 100_000;
/** The least that the kernel takes. */
const CPU_QUOTA_MIN_US = 1000;
const WRITE_BYTES_PER_SECOND_MIN = 2;
const BUSY_ATTEMPTS_MAX = 200;
const BUSY_PAUSE_MS = 20;
/** An empty subgroup that records a controller which we turned on so many levels up, for whoever releases. */
const NOTE = /^direct-backup-enabled-(io|cpu)-([1-9])$/;

/** The cgroup that `directory` was split from, or itself. */
export function unsplit(directory: string): string {
  return Object.values(GROUP_NAMES).includes(basename(directory)) ? dirname(directory) : directory;
}

export function wordsIn(directory: string, file: string): string[] {
  return readKernelFile(join(directory, file)).split(/\s+/).filter(Boolean);
}

/** A cgroup, and the two subgroups that its processes are in while a cap is in force. Others' subgroups are left be. */
export class SplitCgroup {
  readonly directory: string;

  constructor(directory: string) {
    this.directory = directory;
  }

  pathOf(group: Group): string {
    return join(this.directory, GROUP_NAMES[group]);
  }

  /** False from the moment that anyone begins to release it, so that a sweep does not undo their work. */
  isSplit(): boolean {
    return this.#groups().every((path) => existsSync(join(path, 'cpu.max')));
  }

  hasRemains(): boolean {
    return this.#groups().some(existsSync) || this.#notes().length > 0;
  }

  /** Each process, with the directory that it is in. */
  members(): Map<number, string> {
    const places = [this.directory, ...this.#groups()];
    return new Map(places.flatMap((place) => processesIn(place).map((pid) => [pid, place])));
  }

  /** `above` are the unit's cgroups that lead down to this one, outermost first. `place` must empty this one. */
  split(controllers: readonly string[], above: readonly string[], place: () => void): void {
    for (const [index, ancestor] of above.entries()) {
      for (const controller of controllers) {
        if (wordsIn(ancestor, 'cgroup.subtree_control').includes(controller)) continue;
        create(join(this.directory, `direct-backup-enabled-${controller}-${above.length - index}`));
        write(ancestor, 'cgroup.subtree_control', `+${controller}`);
      }
    }
    for (const path of this.#groups()) create(path);
    // The kernel refuses while a process is left in the cgroup itself, and they go on forking.
    whileBusy(() => {
      place();
      write(this.directory, 'cgroup.subtree_control', controllers.map((name) => `+${name}`).join(' '));
    });
    this.#handToOwner();
  }

  place(processes: readonly ClusterProcess[], members: ReadonlyMap<number, string>): void {
    const paths = { throttled: this.pathOf('throttled'), immune: this.pathOf('immune') };
    for (const { pid, group } of processes) if (members.get(pid) !== paths[group]) move(pid, paths[group]);
  }

  /** `devices` are `MAJOR:MINOR`. Throws unless the kernel shows the limits afterwards. */
  cap({ writeBytesPerSecond, cpus }: Limits, devices: readonly string[]): void {
    const path = this.pathOf('throttled');
    const quota = cpus === null ? 'max' : Math.max(CPU_QUOTA_MIN_US, Math.round(cpus * CPU_PERIOD_US));
    const wbps =
      writeBytesPerSecond === null ? undefined : Math.max(WRITE_BYTES_PER_SECOND_MIN, Math.round(writeBytesPerSecond));
    const set = (file: string, text: string, holds: (shown: string) => boolean): void => {
      // Writing a limit again would restart the kernel's accounting of it.
      if (holds(readKernelFile(join(path, file)))) return;
      write(path, file, text);
      if (!holds(readKernelFile(join(path, file)))) throw new Error(`${file} does not show "${text}" once written`);
    };
    set('cpu.max', `${quota} ${CPU_PERIOD_US}`, (shown) => shown === `${quota} ${CPU_PERIOD_US}`);
    for (const device of new Set([...devices, ...this.#cappedDevices()])) {
      const wanted = devices.includes(device) ? wbps : undefined;
      set(
        'io.max',
        `${device} wbps=${wanted ?? 'max'}`,
        (shown) => parseDeviceTable(shown).get(device)?.wbps === wanted,
      );
    }
  }

  /** Undoes a split, or as much of one as there is. Returns whether there was anything. */
  release(): boolean {
    if (!this.hasRemains()) return false;
    const throttled = this.pathOf('throttled');
    // The caps go first, each whatever became of the last. Turning the controllers off then lifts any that is left.
    for (const device of this.#cappedDevices()) attempt(() => write(throttled, 'io.max', `${device} wbps=max`));
    attempt(() => write(throttled, 'cpu.max', 'max'));
    try {
      whileBusy(() => {
        write(this.directory, 'cgroup.subtree_control', '-io -cpu');
        for (const path of this.#groups()) {
          for (const pid of processesIn(path)) move(pid, this.directory);
          remove(path);
        }
      });
      for (const [name, controller, levels] of this.#notes()) {
        // The kernel refuses if another subgroup has come to depend on it.
        const ancestor = join(this.directory, '../'.repeat(Number(levels)));
        attempt(() => write(ancestor, 'cgroup.subtree_control', `-${controller}`));
        remove(join(this.directory, name));
      }
    } catch (error) {
      // systemd removes the whole cgroup when its service stops.
      if (this.hasRemains()) throw error;
    }
    return true;
  }

  #groups(): string[] {
    return [this.pathOf('throttled'), this.pathOf('immune')];
  }

  #cappedDevices(): string[] {
    return [...parseDeviceTable(readKernelFile(join(this.pathOf('throttled'), 'io.max'))).keys()];
  }

  /** The nearest ancestor's come first. */
  #notes(): RegExpExecArray[] {
    const notes = subgroupsOf(this.directory).map((path) => NOTE.exec(basename(path)));
    return notes.filter((note) => note !== null).sort((a, b) => Number(a[2]) - Number(b[2]));
  }

  /** What root has split, the service's own user must be able to carry on with. */
  #handToOwner(): void {
    const { uid, gid } = statSync(this.directory);
    if (process.getuid?.() !== 0 || uid === 0) return;
    for (const path of this.#groups()) {
      for (const file of ['.', 'cgroup.procs', 'io.max', 'cpu.max'])
        attempt(() => chownSync(join(path, file), uid, gid));
    }
  }
}

export function subgroupsOf(directory: string): string[] {
  try {
    const entries = readdirSync(directory, { withFileTypes: true });
    return entries.filter((entry) => entry.isDirectory()).map(({ name }) => join(directory, name));
  } catch {
    return [];
  }
}

/** Never recursively: a cgroup that systemd has just removed must stay removed. */
function create(directory: string): void {
  if (!existsSync(directory)) mkdirSync(directory);
}

function processesIn(directory: string): number[] {
  // A process of another PID namespace shows as 0, which when written means the writer.
  return wordsIn(directory, 'cgroup.procs')
    .map(Number)
    .filter((pid) => pid > 0);
}

function move(pid: number, directory: string): void {
  try {
    write(directory, 'cgroup.procs', String(pid));
  } catch (error) {
    if (!hasCode(error, 'ESRCH')) throw error;
  }
}

function remove(directory: string): void {
  try {
    rmdirSync(directory);
  } catch (error) {
    if (!hasCode(error, 'ENOENT')) throw error;
  }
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
      if (!hasCode(error, 'EBUSY') || attempts === BUSY_ATTEMPTS_MAX) throw error;
      // A process that is exiting can be neither moved nor hurried.
      if (attempts > 1) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, BUSY_PAUSE_MS);
    }
  }
}
