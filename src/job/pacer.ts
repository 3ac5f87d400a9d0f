import { setTimeout as sleep } from 'node:timers/promises';
import { parseShortDuration, readDuration } from '../common/duration.js';
import { usageError } from '../common/errors.js';
import { resolveExisting } from '../common/paths.js';
import type { JobOptions } from '../common/progress.js';
import { type BlockDevice, blockDeviceOf, drivesOf } from '../linux/block-device.js';
import { idleClassGivesWay } from '../linux/scheduling.js';
import { admitRead } from '../throttle/caps.js';
import { onSchedule, ReadShare } from '../throttle/deadline.js';
import { LoadMeter } from '../throttle/load.js';
import { loadCounters } from '../throttle/load-counters.js';
import { cpuBudget, FIRST_PACE, FULL_SPEED, nextPace, type Pace } from '../throttle/pace.js';
import { SharedPace } from '../throttle/shared-pace.js';
import { ThreadPriority } from '../throttle/thread-priority.js';
import { Throttle } from '../throttle/throttle.js';
import type { Job, Restraint } from './job.js';

const INTERVAL_MS = 100;
/** When our reads have hidden others' for this long, they are let run dry, to see. It must cost little. */
const DRAIN = { afterMs: 400, spacingFactor: 5, timeoutMs: 1000 };

/** Watches the host for as long as a job runs, and sets how fast its workers may go and how its threads are scheduled. */
export class Pacer {
  readonly sharedPace = new SharedPace();
  /** Null with `--pace off`. */
  readonly priority: ThreadPriority | null;
  /** Stored bytes that the calling thread will fetch, and that the job's progress leaves out. */
  laterBytes = 0;
  readonly #job: Job;
  readonly #throttle: Throttle;
  readonly #deadline: { readonly seconds: number; readonly share: ReadShare } | undefined;
  /** How many drives each watched device has, by its directory in sysfs. */
  readonly #disks = new Map<string, number>();
  readonly #readCounters = loadCounters(() => this.#disks.keys());
  #meter: LoadMeter | undefined;
  #state = FIRST_PACE;
  #bytesPassed = 0;
  #drainAtMs = Number.POSITIVE_INFINITY;
  #drainMs = 0;
  #isPaused = false;
  #isHurried = false;

  constructor(job: Job, { pace = 'auto', finishWithin, ownsProcess = false }: Restraint & JobOptions) {
    if (pace !== 'auto' && pace !== 'off') throw usageError(`unknown pace "${pace}"`, 'use auto or off');
    this.#job = job;
    this.#throttle = new Throttle(this.sharedPace, job.caps);
    if (finishWithin !== undefined) {
      const seconds = readDuration('finishWithin', finishWithin, parseShortDuration) / 1000;
      this.#deadline = { seconds, share: new ReadShare(seconds) };
    }
    this.priority = pace === 'auto' ? new ThreadPriority(ownsProcess) : null;
    job.defer(() => this.priority?.end());
    // Whatever is waiting its turn must notice the abort, and what the job then saves must not wait.
    job.signal.addEventListener('abort', () => (this.sharedPace.pace = FULL_SPEED));
    this.yieldTo(null);
    this.#restartMeter();
    this.#setPace(this.priority ? FIRST_PACE.pace : FULL_SPEED);
    if (this.priority || this.#deadline) job.every(INTERVAL_MS, () => this.#tick());
  }

  /** Yields to whoever uses the disks that hold these paths. */
  async watch(paths: readonly string[]): Promise<void> {
    if (!this.priority) return;
    const deviceOf = async (path: string): Promise<BlockDevice | null> =>
      blockDeviceOf((await resolveExisting(path)).existing);
    const known = this.#disks.size;
    // A tablespace can be dropped at any moment.
    for (const device of await Promise.all(paths.map((path) => deviceOf(path).catch(() => null))))
      if (device) this.#disks.set(`/sys/dev/block/${device.number}`, drivesOf(device).length);
    if (this.#disks.size > known) this.#restartMeter();
  }

  /** Names the process whose queries matter most, if it is known. */
  yieldTo(pid: number | null): void {
    if (this.priority) this.priority.lowestClass = idleClassGivesWay(pid) ? 'idle' : 'batch';
  }

  /** Resolves when it is time for the calling thread to fetch this much from a repository. */
  readonly admit = async (bytes: number): Promise<void> => {
    await this.#throttle.fetch(bytes);
    this.laterBytes = Math.max(0, this.laterBytes - bytes);
  };

  /** The same for a file of the source that it reads whole, which the read caps count too. */
  readonly admitFile = async (bytes: number): Promise<void> => {
    await admitRead(this.#job.caps, bytes, this.#job.signal);
    // Nobody keeps the pace up to date meanwhile.
    if (!this.#isPaused) await this.#throttle.fetch(bytes);
  };

  /** From now on the job neither yields nor spreads its work, because taking longer would do more harm. */
  readonly hurry = (why: string): void => {
    if (this.#isHurried || !(this.priority || this.#deadline)) return;
    this.#isHurried = true;
    this.sharedPace.pace = FULL_SPEED;
    this.#job.warn(`${why}, so it goes on without pacing`);
  };

  /** For a job that goes on to run a server, which would inherit the priority and the CPUs of the moment. */
  end(): void {
    this.#isPaused = true;
    this.#isHurried = true;
    this.sharedPace.pace = FULL_SPEED;
    this.priority?.end();
  }

  /** For work that the server does at our request, which is no sign that it is busy. */
  async disregarding<Result>(work: Promise<Result>): Promise<Result> {
    this.#isPaused = true;
    try {
      return await work;
    } finally {
      this.#isPaused = false;
      this.#restartMeter();
    }
  }

  #restartMeter(): void {
    if (this.priority) this.#meter = new LoadMeter(this.#readCounters());
  }

  async #tick(): Promise<void> {
    if (this.sharedPace.isDraining || this.#isPaused) return;
    const isDrained = performance.now() >= this.#drainAtMs && (await this.#drain());
    if (this.#isPaused && this.#isHurried) return;
    const load = this.#meter?.next(this.#readCounters(), isDrained);
    this.sharedPace.isDraining = false;
    const { hasWaited, ...activity } = this.sharedPace.takeActivity();
    this.#bytesPassed += activity.bytes;
    if (!load) return void this.#setPace(FULL_SPEED);

    const drives = this.#disks.size > 0 ? Math.min(...this.#disks.values()) : 1;
    const before = this.#state;
    this.#state = nextPace(before, { ...load, ...activity, drives });
    const { pace, cpu, disk } = this.#state;
    const isLate = this.#setPace(pace) > pace.bytesPerSecond;
    const spareCpus = load.cpus - load.othersCpu;
    const isStarved = cpu.isBusy && load.ownCpu > spareCpus / 2;
    if ((before.cpu.isBusy || before.disk.isBusy) && (hasWaited || isStarved) && !isLate)
      this.#job.secondsYielded += load.seconds;
    this.priority?.observe(load, cpu.isBusy ? cpuBudget(cpu, load.cpus) : null, isLate && cpu.isBusy);

    // The first sign of others is checked at once.
    const delayMs =
      load.othersUseDisk && !disk.isBusy ? 0 : Math.max(DRAIN.afterMs, DRAIN.spacingFactor * this.#drainMs);
    if (load.othersUseDisk !== null || isDrained) this.#drainAtMs = performance.now() + delayMs;
  }

  /** Holds new transfers back. False if those in flight did not end in time. */
  async #drain(): Promise<boolean> {
    const startedAtMs = performance.now();
    this.sharedPace.isDraining = true;
    while (this.sharedPace.inFlight > 0 && performance.now() - startedAtMs < DRAIN.timeoutMs) await sleep(1);
    this.#drainMs = performance.now() - startedAtMs;
    this.#drainAtMs = performance.now() + Math.max(DRAIN.afterMs, DRAIN.spacingFactor * this.#drainMs);
    return this.sharedPace.inFlight === 0;
  }

  /** Returns the rate that was set, which a deadline may have changed. */
  #setPace(pace: Pace): number {
    if (this.#job.signal.aborted || this.#isHurried) return FULL_SPEED.bytesPerSecond;
    this.sharedPace.pace = this.#toDeadline(pace);
    return this.sharedPace.pace.bytesPerSecond;
  }

  #toDeadline(pace: Pace): Pace {
    if (!this.#deadline) return pace;
    const { bytesTotal, bytesDone, seconds: secondsElapsed } = this.#job;
    const { seconds, share } = this.#deadline;
    const done = Number(Atomics.load(bytesDone, 0));
    const left = share.bytesLeft({ secondsElapsed, bytesPassed: this.#bytesPassed, bytesDone: done, bytesTotal });
    return onSchedule(pace, { seconds, secondsElapsed, bytesLeft: left + this.laterBytes });
  }
}
