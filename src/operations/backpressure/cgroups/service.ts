import { statSync } from 'node:fs';
import { join } from 'node:path';
import { type BackupError, hasCode } from '../../../common/errors.js';
import { listNames } from '../../../common/live-files.js';
import { encodePath } from '../../../common/paths.js';
import { type BlockDevice, blockDeviceOf, distinctDevices } from '../../../linux/block-device.js';
import { parseDeviceTable } from '../../../linux/cgroups/cgroup.js';
import { readKernelFile } from '../../../linux/kernel-file.js';
import { linkedTablespaces } from '../../../postgres/tablespace-links.js';
import { ARCHIVE_STATUS_PATH, segmentStatuses } from '../../../postgres/wal/archive-status.js';
import { isSegmentName } from '../../../postgres/wal/segment.js';
import { type GroupCaps, isCapped } from '../control/controller.js';
import { findPostmaster, serviceCgroup } from './find-service.js';
import { allPids, ancestorsOf, type Process, readProcess, readProcesses } from './process-table.js';
import { isDelegated, isUnitDown, serviceProblem } from './requirements.js';
import { type ClusterProcess, Roles } from './roles.js';
import { cgroupError, move, Split, unitAbove } from './split.js';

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
  /** At the last sweep. */
  runningClients = 0;
  readonly #postmaster: Process;
  /** Null when it is not the cluster's to change. */
  readonly #split: Split | null;
  readonly #devices: readonly BlockDevice[];
  readonly #roles: Roles;
  readonly #stalls: StallWatch;

  private constructor(
    dir: string,
    postmaster: Process,
    exemptUsers: readonly string[],
    found: { split: Split | null; devices: BlockDevice[]; uncappable: string[]; problem: BackupError | null },
  ) {
    this.problem = found.problem;
    this.uncappable = found.uncappable;
    this.#postmaster = postmaster;
    this.#split = found.problem ? null : found.split;
    this.#devices = found.devices;
    this.#roles = new Roles(dir, postmaster.pid, exemptUsers);
    this.#stalls = new StallWatch(dir);
  }

  /** Null when no postmaster of this data directory is running. It changes nothing. */
  static async open(
    dir: string,
    options: { exemptUsers: readonly string[]; askDelegated?: typeof isDelegated },
  ): Promise<Service | null> {
    const { exemptUsers, askDelegated = isDelegated } = options;
    const postmaster = await findPostmaster(dir);
    if (!postmaster) return null;
    const cgroup = serviceCgroup(postmaster.pid);
    const split = cgroup && new Split(cgroup.directory);
    const table = readProcesses([...(split?.members().keys() ?? [])]);
    const problem = await serviceProblem(cgroup, postmaster, table, askDelegated);
    // One that has just stopped has lost its cgroup, which is no fault of the host's.
    if (readProcess(postmaster.pid)?.identity !== postmaster.identity) return null;
    const places = [dir, join(dir, 'pg_wal'), ...linkedTablespaces(dir)];
    const found = await Promise.all(places.map((place) => blockDeviceOf(place).catch(() => null)));
    const devices = distinctDevices(found.filter((device) => device !== null));
    const uncappable = places.filter((_, i) => found[i] === null);
    return new Service(dir, postmaster, exemptUsers, { split, devices, uncappable, problem });
  }

  get cgroupDirectory(): string | null {
    return this.#split?.root ?? null;
  }

  get devices(): readonly string[] {
    return this.#devices.map(({ name }) => name);
  }

  isAlive(): boolean {
    return readProcess(this.#postmaster.pid)?.identity === this.#postmaster.identity;
  }

  /** Without a cgroup of its own, the postmaster and its descendants. */
  processes(): ClusterProcess[] {
    if (this.#split) return this.#roles.sort(readProcesses([...this.#split.members().keys()]));
    const all = readProcesses(allPids());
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
  limit(limits: GroupCaps): void {
    const split = this.#split;
    if (!split) throw this.problem;
    if (!isCapped(limits)) return void split.remove();
    try {
      if (split.isInForce) this.#sort(split);
      else split.make(() => this.#sort(split));
      const numbers = this.#devices.map(({ number }) => number);
      split.limit(limits, numbers);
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
    const table = readProcesses([...members.keys()]);
    const sorted = this.#roles.sort(table);
    for (const { pid, group } of sorted) if (members.get(pid) !== split.groups[group]) move(pid, split.groups[group]);
    this.#stalls.look(sorted, table);
    this.runningClients = sorted.filter(({ pid, group }) => group === 'throttled' && table.get(pid)?.isRunning).length;
  }
}

const COMMITS = 'commits';
/** With a longer gap between two looks, what was waiting at both may have run meanwhile. */
const GAP_MS_MAX = 2000;

/** Notices when an immune process, or every commit, has been waiting for the disk at look after look. */
export class StallWatch {
  readonly #walDir: string;
  readonly #statusDir: string;
  /** By process, or for commits. */
  #sinceMs = new Map<string, number>();
  #lookedAtMs = 0;

  constructor(dir: string) {
    this.#walDir = join(dir, 'pg_wal');
    this.#statusDir = join(dir, ARCHIVE_STATUS_PATH);
  }

  get seconds(): number {
    const isCurrent = performance.now() - this.#lookedAtMs <= GAP_MS_MAX;
    return isCurrent ? (this.#lookedAtMs - Math.min(this.#lookedAtMs, ...this.#sinceMs.values())) / 1000 : 0;
  }

  look(processes: readonly ClusterProcess[], table: ReadonlyMap<number, Process>): void {
    const nowMs = performance.now();
    const before = nowMs - this.#lookedAtMs <= GAP_MS_MAX ? this.#sinceMs : new Map<string, number>();
    const waiting = processes.filter(({ pid }) => table.get(pid)?.isWaitingForDisk);
    const draining = waiting.filter(({ group }) => group === 'immune');
    const keys = draining.map(({ pid }) => String(pid));
    // The key changes, and so the count starts again, whenever WAL is written.
    if (waiting.some(({ group }) => group === 'throttled')) keys.push(`${COMMITS} ${this.#lastWalWrite()}`);
    this.#sinceMs = new Map(keys.map((key) => [key, before.get(key) ?? nowMs]));
    this.#lookedAtMs = nowMs;
  }

  /** Of the newest segment that has been written to. Recycled ones come after it, and were last written long before. */
  #lastWalWrite(): number {
    const newest = segmentStatuses(listNames(this.#statusDir) ?? []).at(-1)?.name ?? '';
    const [current] = (listNames(this.#walDir) ?? []).filter((name) => isSegmentName(name) && name > newest).sort();
    const path = encodePath(join(this.#walDir, current ?? ''));
    return statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  }
}
