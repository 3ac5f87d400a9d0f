import { join } from 'node:path';
import { type BackupError, hasCode } from '../errors.js';
import { type BlockDevice, blockDeviceOf, distinctDevices } from '../host/block-device.js';
import { parseDeviceTable } from '../host/cgroup.js';
import { readKernelFile } from '../io/kernel-file.js';
import { linkedTablespaces } from '../postgres/tablespace-links.js';
import { isCapped } from './controller.js';
import { findPostmaster, serviceCgroup } from './find-service.js';
import { allPids, ancestorsOf, type Process, readProcess, readProcesses } from './process-table.js';
import { type Host, serviceProblem, THIS_HOST } from './requirements.js';
import { type ClusterProcess, Roles } from './roles.js';
import { cgroupError, type Limits, move, Split, unitAbove } from './split.js';
import { StallWatch } from './stall-watch.js';
import { isUnitDown } from './unit.js';

/** Counted since the service started. Null where the kernel does not say. */
export interface Usage {
  readonly cpuSeconds: number | null;
  /** Since the immune group was made; 0 while there is none. */
  readonly immuneCpuSeconds: number;
  /** On the busiest of its devices. */
  readonly writeBytes: number | null;
}

/** One run of a postmaster, and the cgroup that it shares with whatever started it. */
export class Service {
  /** Why it cannot be throttled, or null if it can. */
  readonly problem: BackupError | null;
  /** Its directories that are on no block device, so that no write cap holds there. */
  readonly uncappable: readonly string[];
  readonly #postmaster: Process;
  /** Null when it is not the cluster's to change. */
  readonly #split: Split | null;
  readonly #devices: readonly BlockDevice[];
  readonly #procfs: string;
  readonly #roles: Roles;
  readonly #stalls: StallWatch;
  #runningClients = 0;

  private constructor(
    found: {
      dir: string;
      procfs: string;
      postmaster: Process;
      split: Split | null;
      devices: BlockDevice[];
      uncappable: string[];
      problem: BackupError | null;
    },
    exemptUsers: readonly string[],
  ) {
    this.problem = found.problem;
    this.uncappable = found.uncappable;
    this.#postmaster = found.postmaster;
    this.#split = found.problem ? null : found.split;
    this.#devices = found.devices;
    this.#procfs = found.procfs;
    this.#roles = new Roles(found.dir, found.postmaster.pid, exemptUsers, found.procfs);
    this.#stalls = new StallWatch(found.dir);
  }

  /** Null when no postmaster of this data directory is running. It changes nothing. */
  static async open(dir: string, options: { exemptUsers: readonly string[]; host?: Host }): Promise<Service | null> {
    const { exemptUsers, host = THIS_HOST } = options;
    const { procfs, sysfs } = host;
    const postmaster = await findPostmaster(dir, procfs);
    if (!postmaster) return null;
    const cgroup = serviceCgroup(postmaster.pid, procfs);
    const split = cgroup && new Split(cgroup.directory);
    const problem = await serviceProblem(
      cgroup,
      postmaster,
      readProcesses([...(split?.members().keys() ?? [])], procfs),
      host,
    );
    // One that has just stopped has lost its cgroup, which is no fault of the host's.
    if (readProcess(postmaster.pid, procfs)?.identity !== postmaster.identity) return null;
    const places = [dir, join(dir, 'pg_wal'), ...linkedTablespaces(dir)];
    const found = await Promise.all(places.map((place) => blockDeviceOf(place, sysfs).catch(() => null)));
    const devices = distinctDevices(found.filter((device) => device !== null));
    const uncappable = places.filter((_, i) => found[i] === null);
    return new Service({ dir, procfs, postmaster, split, devices, uncappable, problem }, exemptUsers);
  }

  get cgroupDirectory(): string | null {
    return this.#split?.root ?? null;
  }

  get devices(): readonly string[] {
    return this.#devices.map(({ name }) => name);
  }

  /** At the last sweep. */
  get runningClients(): number {
    return this.#runningClients;
  }

  isAlive(): boolean {
    return readProcess(this.#postmaster.pid, this.#procfs)?.identity === this.#postmaster.identity;
  }

  /** Without a cgroup of its own, the postmaster and its descendants. */
  processes(): ClusterProcess[] {
    if (this.#split) return this.#roles.sort(readProcesses([...this.#split.members().keys()], this.#procfs));
    const all = readProcesses(allPids(this.#procfs), this.#procfs);
    const isOurs = (one: Process): boolean =>
      [one, ...ancestorsOf(one, all)].some(({ pid }) => pid === this.#postmaster.pid);
    return this.#roles.sort(new Map([...all].filter(([, one]) => isOurs(one))));
  }

  usage(): Usage {
    if (!this.#split) return { cpuSeconds: null, immuneCpuSeconds: 0, writeBytes: null };
    const { root, groups } = this.#split;
    const cpuSecondsOf = (directory: string): number | null => {
      const microseconds = /^usage_usec (\d+)/m.exec(readKernelFile(join(directory, 'cpu.stat')))?.[1];
      return microseconds === undefined ? null : Number(microseconds) / 1e6;
    };
    const io = parseDeviceTable(readKernelFile(join(unitAbove(root) ?? root, 'io.stat')));
    const written = this.#devices.map(({ number }) => io.get(number)?.wbytes ?? 0);
    return {
      cpuSeconds: cpuSecondsOf(root),
      immuneCpuSeconds: cpuSecondsOf(groups.immune) ?? 0,
      writeBytes: written.length > 0 ? Math.max(...written) : null,
    };
  }

  /** False while systemd may be about to start the unit again, which it cannot do once that is split. */
  async maySplit(): Promise<boolean> {
    return !this.#split || this.#split.isInForce || !(await isUnitDown(this.#split.root));
  }

  /** Puts the limits in force, or with neither lifts them. Throws if they do not hold. */
  limit(limits: Limits): void {
    const split = this.#split;
    if (!split) throw this.problem;
    if (!isCapped(limits)) return void split.remove();
    try {
      if (split.isInForce) this.#sort(split);
      else split.make(() => this.#sort(split));
      split.limit(
        limits,
        this.#devices.map(({ number }) => number),
      );
    } catch (error) {
      split.remove();
      if (this.isAlive()) throw cgroupError(error, `limit the clients in ${split.root}`);
    }
  }

  /** Moves whatever has started since into its group. False if the groups are gone. */
  sweep(): boolean {
    if (!this.#split?.isInForce) return false;
    try {
      this.#sort(this.#split);
      return true;
    } catch (error) {
      if (hasCode(error, 'ENOENT', 'ENODEV')) return false;
      throw cgroupError(error, `sort the processes in ${this.#split.root}`);
    }
  }

  /** For how long, by the sweeps so far, the drain path or every commit has been waiting for the disk. */
  stalledSeconds(): number {
    return this.#stalls.seconds;
  }

  #sort(split: Split): void {
    const members = split.members();
    const table = readProcesses([...members.keys()], this.#procfs);
    const sorted = this.#roles.sort(table);
    for (const { pid, group } of sorted) if (members.get(pid) !== split.groups[group]) move(pid, split.groups[group]);
    this.#stalls.look(sorted, table);
    this.#runningClients = sorted.filter(({ pid, group }) => group === 'throttled' && table.get(pid)?.isRunning).length;
  }
}
