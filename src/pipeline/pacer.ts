import { setTimeout as sleep } from 'node:timers/promises';
import { parseShortDuration, readDuration } from '../duration.js';
import { BackupError } from '../errors.js';
import { type BlockDevice, blockDeviceOf, drivesOf } from '../host/block-device.js';
import { admitRead } from '../host/caps.js';
import { idleClassGivesWay } from '../host/cpu-group.js';
import { onSchedule } from '../host/deadline.js';
import { Gate } from '../host/gate.js';
import { LoadMeter } from '../host/load.js';
import { loadCounters } from '../host/load-counters.js';
import { cpuBudget, FIRST_PACE, FULL_SPEED, nextPace, type Pace } from '../host/pace.js';
import { PaceBoard } from '../host/pace-board.js';
import { ReadShare } from '../host/read-share.js';
import { resolveExisting } from '../host/resolve-existing.js';
import { ThreadPriority } from '../host/thread-priority.js';
import type { JobOptions } from '../progress.js';
import type { Job } from './job.js';
import type { Restraint } from './restraint.js';

const INTERVAL_MS = 100;
/** When our reads have hidden others' for this long, they are let run dry, to see. It must cost little. */
const BLIND = { ms: 400, drainsMin: 5, drainMsMax: 1000 };

/** Watches the host for as long as a job runs, and sets how fast its lanes may go and how its threads are scheduled. */
export class Pacer {
  readonly board = new PaceBoard();
  /** Null with `--pace off`. */
  readonly priority: ThreadPriority | null;
  /** Stored bytes that the calling thread will fetch, and that the job's progress leaves out. */
  laterBytes = 0;
  readonly #job: Job;
  readonly #gate: Gate;
  readonly #deadline: { readonly seconds: number; readonly share: ReadShare } | undefined;
  /** How many drives each watched device has, by its directory in sysfs. */
  readonly #disks = new Map<string, number>();
  readonly #readCounters = loadCounters(() => this.#disks.keys());
  #meter: LoadMeter | undefined;
  #state = FIRST_PACE;
  #bytesPassed = 0;
  #drainAtMs = Number.POSITIVE_INFINITY;
  #drainMs = 0;
  #isDeaf = false;
  #isHurried = false;

  constructor(job: Job, { pace = 'auto', finishWithin, ownsProcess = false }: Restraint & JobOptions) {
    if (pace !== 'auto' && pace !== 'off')
      throw new BackupError('USAGE', `unknown pace "${pace}"`, { hint: 'use auto or off' });
    this.#job = job;
    this.#gate = new Gate(this.board, job.caps);
    if (finishWithin !== undefined) {
      const seconds = readDuration('finishWithin', finishWithin, parseShortDuration) / 1000;
      this.#deadline = { seconds, share: new ReadShare(seconds) };
    }
    this.priority = pace === 'auto' ? new ThreadPriority(ownsProcess) : null;
    job.defer(() => this.priority?.end());
    // Whatever is waiting its turn must notice the abort, and what the job then saves must not wait.
    job.signal.addEventListener('abort', () => (this.board.pace = FULL_SPEED));
    this.yieldTo(null);
    this.#listenAfresh();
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
    if (this.#disks.size > known) this.#listenAfresh();
  }

  /** Names the process whose queries matter most, if it is known. */
  yieldTo(pid: number | null): void {
    if (this.priority) this.priority.lowestClass = idleClassGivesWay(pid) ? 'idle' : 'batch';
  }

  /** Resolves when it is time for the calling thread to fetch this much from a repository. */
  readonly admit = async (bytes: number): Promise<void> => {
    await this.#gate.fetch(bytes);
    this.laterBytes = Math.max(0, this.laterBytes - bytes);
  };

  /** The same for a file of the source that it reads whole, which the read caps count too. */
  readonly admitFile = async (bytes: number): Promise<void> => {
    await admitRead(this.#job.caps, bytes, this.#job.signal);
    // Nobody keeps the pace up to date meanwhile.
    if (!this.#isDeaf) await this.#gate.fetch(bytes);
  };

  /** From now on the job neither yields nor spreads its work, because taking longer would do more harm. */
  readonly hurry = (why: string): void => {
    if (this.#isHurried || !(this.priority || this.#deadline)) return;
    this.#isHurried = true;
    this.board.pace = FULL_SPEED;
    this.#job.warn(`${why}, so it goes on without pacing`);
  };

  /** For a job that goes on to run a server, which would inherit the priority and the CPUs of the moment. */
  end(): void {
    this.#isDeaf = true;
    this.#isHurried = true;
    this.board.pace = FULL_SPEED;
    this.priority?.end();
  }

  /** For work that the server does at our request, which is no sign that it is busy. */
  async disregarding<Result>(work: Promise<Result>): Promise<Result> {
    this.#isDeaf = true;
    try {
      return await work;
    } finally {
      this.#isDeaf = false;
      this.#listenAfresh();
    }
  }

  #listenAfresh(): void {
    if (this.priority) this.#meter = new LoadMeter(this.#readCounters());
  }

  async #tick(): Promise<void> {
    if (this.board.isDraining || this.#isDeaf) return;
    const isDrained = performance.now() >= this.#drainAtMs && (await this.#drain());
    if (this.#isDeaf && this.#isHurried) return;
    const load = this.#meter?.next(this.#readCounters(), isDrained);
    this.board.isDraining = false;
    const { hasWaited, ...activity } = this.board.takeActivity();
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

    // One sight of others is checked at once.
    const patienceMs = load.othersUseDisk && !disk.isBusy ? 0 : Math.max(BLIND.ms, BLIND.drainsMin * this.#drainMs);
    if (load.othersUseDisk !== null || isDrained) this.#drainAtMs = performance.now() + patienceMs;
  }

  /** Holds new transfers back. False if those in flight did not end in time. */
  async #drain(): Promise<boolean> {
    const startedAtMs = performance.now();
    this.board.isDraining = true;
    while (this.board.inFlight > 0 && performance.now() - startedAtMs < BLIND.drainMsMax) await sleep(1);
    this.#drainMs = performance.now() - startedAtMs;
    this.#drainAtMs = performance.now() + Math.max(BLIND.ms, BLIND.drainsMin * this.#drainMs);
    return this.board.inFlight === 0;
  }

  /** Returns the rate that was set, which a deadline may have changed. */
  #setPace(pace: Pace): number {
    if (this.#job.signal.aborted || this.#isHurried) return FULL_SPEED.bytesPerSecond;
    this.board.pace = this.#toDeadline(pace);
    return this.board.pace.bytesPerSecond;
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
