import { closeSync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { BackupError, fileError, messageOf, usageError } from '../../common/errors.js';
import { encodePath, resolveExisting } from '../../common/paths.js';
import type { JobOptions } from '../../common/progress.js';
import type { Job } from '../../job/job.js';
import { tryLock } from '../../linux/file-lock.js';
import { type DataDirectory, inspectDataDirectory } from '../../postgres/data-directory.js';
import { releaseService } from './cgroups/find-service.js';
import { hostProblem } from './cgroups/requirements.js';
import { Service } from './cgroups/service.js';
import { AT_REST, isCapped, STALL_SECONDS_MAX } from './control/controller.js';
import { type Policy, type PolicyOptions, policyOf } from './control/policy.js';
import { atRest, loadState, type SavedState, saveState, takePass } from './pass.js';
import { type BackpressureReport, reportOn } from './report.js';
import { statusDirectory } from './wal-backlog.js';

const SWEEP_MS = 250;

/** What `backpressure` watches, and how hard it may press. */
export interface BackpressureOptions extends Omit<JobOptions, 'onProgress'>, PolicyOptions {
  readonly dir: string;
  /** Database users whose connections are never slowed. */
  readonly exemptUsers?: readonly string[] | undefined;
  /** Decide once, and leave any cap in force. */
  readonly once?: boolean | undefined;
  /** Decide once, and change nothing. */
  readonly dryRun?: boolean | undefined;
  readonly onReport?: ((report: BackpressureReport) => void) | undefined;
}

/** One cluster under watch, through restarts of its server. */
export class Watch {
  readonly #job: Job;
  readonly #dir: string;
  readonly #options: BackpressureOptions;
  readonly #policy: Policy;
  #state: SavedState | null;
  #service: Service | null = null;
  #blindPasses = 0;

  private constructor(job: Job, dir: string, options: BackpressureOptions, state: SavedState | null) {
    this.#job = job;
    this.#dir = dir;
    this.#options = options;
    this.#policy = policyOf(options);
    this.#state = state;
  }

  static async begin(job: Job, options: BackpressureOptions): Promise<Watch> {
    const { real: dir } = await resolveExisting(options.dir);
    const watch = new Watch(job, dir, options, await loadState(dir));
    const cluster = await requireCluster(dir);
    if (!options.dryRun) await lockOut(job, cluster, !options.once);
    return watch;
  }

  async pass(): Promise<BackpressureReport> {
    const { dryRun = false, exemptUsers = [], onReport } = this.#options;
    const [job, policy] = [this.#job, this.#policy];
    const cluster = await requireCluster(this.#dir);
    if (!this.#service?.isAlive()) this.#service = await Service.open(this.#dir, { exemptUsers });
    const service = this.#service;
    const problem = service ? service.problem : hostProblem();
    if (problem && !dryRun) throw problem;
    if (problem) job.warn(`nothing could be enforced: ${problem.message}; ${problem.hint}`);
    for (const place of service?.uncappable ?? [])
      job.warn(`${place} is on no block device, so no write cap holds there, and only the CPU cap protects it`);

    // Under a timer there has been no sweep yet to count the running clients.
    if (!dryRun) service?.sweep();
    const state = await takePass(cluster, service, this.#state, policy);
    if (!dryRun) this.#requireSight(state);
    const before = this.#state?.controller.decision;
    const enforced = !dryRun && (await this.#enforce(state));
    const changed = !isDeepStrictEqual(before, (dryRun ? state : this.#state)?.controller.decision);
    const report = reportOn(state, { cluster, service, policy }, { enforced, changed, warnings: job.warnings });
    onReport?.(report);
    return report;
  }

  /** Ends early if the server stalls under a write cap, or stops. */
  async sweepUntilNextPass(): Promise<void> {
    const endsAtMs = performance.now() + this.#policy.intervalSeconds * 1000;
    const { decision } = this.#state?.controller ?? AT_REST;
    let service = isCapped(decision) ? this.#service : null;
    while (service && performance.now() + SWEEP_MS < endsAtMs) {
      await sleep(SWEEP_MS, undefined, { signal: this.#job.signal });
      if (!service.isAlive()) return;
      if (!service.sweep()) {
        // A stop hook has released the service, and systemd cannot start it again while it is split.
        await sleep(this.#policy.intervalSeconds * 1000, undefined, { signal: this.#job.signal });
        service = null;
      } else if (decision.writeBytesPerSecond !== null && service.stalledSeconds() >= STALL_SECONDS_MAX) return;
    }
    await sleep(Math.max(0, endsAtMs - performance.now()), undefined, { signal: this.#job.signal });
  }

  /** Sweeps for as long as a stall that has begun may turn out to be one. */
  async isStalledNow(): Promise<boolean> {
    const service = this.#service;
    for (let sweeps = 1; service?.sweep(); sweeps++) {
      if (service.stalledSeconds() >= STALL_SECONDS_MAX) return true;
      if (sweeps > 2 && service.stalledSeconds() === 0) break;
      await sleep(SWEEP_MS, undefined, { signal: this.#job.signal });
    }
    return false;
  }

  /** A server that makes WAL is running, whether or not its process can be found. */
  #requireSight({ backlog: { newest } }: SavedState): void {
    const last = this.#state;
    const wasUnseen = last?.usage === null && last.backlog.newest !== null;
    this.#blindPasses =
      !this.#service && wasUnseen && (newest ?? 0) > (last.backlog.newest ?? 0) ? this.#blindPasses + 1 : 0;
    // Between two passes a server can start, write and stop. Under a timer there is no third to ask.
    if (this.#blindPasses < (this.#options.once ? 1 : 2)) return;
    throw new BackupError(
      'BACKPRESSURE_UNAVAILABLE',
      `${this.#dir} is getting new WAL, but its postmaster cannot be seen`,
      {
        hint: "run this in the server's container or PID namespace, as its user or as root",
      },
    );
  }

  /** Returns whether the decision is in force. */
  async #enforce(decided: SavedState): Promise<boolean> {
    const { decision } = decided.controller;
    const mustWait = isCapped(decision) && (await this.#service?.maySplit()) === false;
    if (mustWait) this.#job.warn("the server's unit is down, so no cap is set until it has started again");
    else if (this.#service) this.#service.limit(decision);
    // Patroni keeps the cgroup while PostgreSQL is down, and the next postmaster must not start under a cap.
    else await releaseService(this.#dir, this.#state?.cgroupDirectory ?? null);
    this.#state = this.#service ? decided : { ...decided, controller: atRest(decided.controller) };
    await saveState(this.#dir, this.#state).catch((error: unknown) => {
      this.#job.warn(`cannot save the rates, so a later run will know only the tiers: ${messageOf(error)}`);
    });
    return this.#service !== null && !mustWait;
  }
}

async function requireCluster(dir: string): Promise<DataDirectory> {
  const cluster = await inspectDataDirectory(dir, 'buffered');
  if (cluster) return cluster;
  throw usageError(`${dir} is not a data directory`, 'name the one that SHOW data_directory gives');
}

/** Two controllers would fight over the caps. A daemon waits: if it failed, its stop hook would lift the other's. */
async function lockOut(job: Job, cluster: DataDirectory, waits: boolean): Promise<void> {
  const path = statusDirectory(cluster);
  let fd: number;
  try {
    fd = openSync(encodePath(path), 'r');
  } catch (error) {
    throw fileError(error, `open ${path}`);
  }
  job.defer(() => closeSync(fd));
  const message = `backpressure is already running for ${cluster.dir}`;
  while (tryLock(fd) === 'held') {
    if (!waits) throw new BackupError('LOCKED', message, { hint: 'stop that one first, or look with --dry-run' });
    job.warn(`${message}; this one takes over when that stops`);
    await sleep(SWEEP_MS, undefined, { signal: job.signal });
  }
}
