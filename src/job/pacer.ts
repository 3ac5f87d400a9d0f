import { parseShortDuration, readDuration } from '../common/duration.js';
import { usageError } from '../common/errors.js';
import type { JobOptions } from '../common/progress.js';
import { meanWaitSeconds, NO_WAITS, sumWaits } from '../common/waits.js';
import { shortenWrites } from '../io/short-writes.js';
import { usableVcpus } from '../linux/resources.js';
import { idleClassGivesWay } from '../linux/scheduling.js';
import { type ClientActivity, ClientWatch } from '../postgres/client-activity.js';
import { admitRead } from '../throttle/caps.js';
import { onSchedule, ReadShare } from '../throttle/deadline.js';
import { DutyCycle } from '../throttle/duty-cycle.js';
import { type HostLoad, LoadMeter } from '../throttle/load.js';
import { FIRST_PACE, FULL_SPEED, nextPace, type Pace, type PaceInput } from '../throttle/pace.js';
import { SharedPace } from '../throttle/shared-pace.js';
import { ThreadPriority } from '../throttle/thread-priority.js';
import { Throttle } from '../throttle/throttle.js';
import type { Job, Restraint } from './job.js';
import { type Disk, SharedDisks } from './shared-disks.js';

const INTERVAL_MS = 100;
const YIELDING = 'it yields while clients use a PostgreSQL server on this host; for full speed, use --pace off';

/**
 * A job that `can wait` runs at a low priority. An `emergency` gives way only to clients that it sees. One that `keeps
 * up` stays off up to half of the CPUs, and is never slowed.
 */
export type Urgency = 'can wait' | 'emergency' | 'keeps up';

/** Watches PostgreSQL's clients for as long as a job runs, and sets how fast it may go and which CPUs it keeps to. */
export class Pacer {
  readonly sharedPace = new SharedPace();
  /** Null with `--pace off`. */
  readonly priority: ThreadPriority | null = null;
  /** Stored bytes that the calling thread will fetch, and that the job's progress leaves out. */
  laterBytes = 0;
  /** Whether the job's server has clients at work. It is asked only if none of its processes can be seen. */
  askServer: (() => boolean) | undefined;
  readonly #job: Job;
  readonly #urgency: Urgency;
  readonly #throttle: Throttle;
  readonly #deadline: { readonly seconds: number; readonly share: ReadShare } | undefined;
  readonly #watching: { readonly meter: LoadMeter; readonly clients: ClientWatch } | undefined;
  readonly #disks = new SharedDisks();
  readonly #serverCycle = new DutyCycle();
  #sharedDisks: readonly Disk[] = [];
  #state = FIRST_PACE;
  #bytesPassed = 0;
  #isHurried = false;

  constructor(job: Job, options: Restraint & JobOptions, urgency: Urgency = 'can wait') {
    const { pace = 'auto', finishWithin, ownsProcess = false } = options;
    if (pace !== 'auto' && pace !== 'off') throw usageError(`unknown pace "${pace}"`, 'use auto or off');
    this.#job = job;
    this.#urgency = urgency;
    this.#throttle = new Throttle(this.sharedPace, job.caps);
    if (finishWithin !== undefined) {
      const seconds = readDuration('finishWithin', finishWithin, parseShortDuration) / 1000;
      this.#deadline = { seconds, share: new ReadShare(seconds) };
    }
    if (pace === 'auto') {
      this.#watching = { meter: new LoadMeter(), clients: new ClientWatch() };
      this.priority = new ThreadPriority(ownsProcess, urgency === 'can wait');
      job.waits.cpu.before = this.#watching.clients.waitsBefore;
    }
    job.defer(() => this.#end());
    // Whatever is waiting its turn must notice the abort, and what the job then saves must not wait.
    job.signal.addEventListener('abort', () => this.#end());
    this.#setPace(FULL_SPEED);
    if (this.priority || this.#deadline) job.every(INTERVAL_MS, () => this.#tick());
  }

  /** Yields the disks that hold these paths to a server that uses them too. */
  async watch(paths: readonly string[]): Promise<void> {
    // Workers are about to start, and must not race ahead of a deadline's pace until the next look.
    if (this.#deadline && !this.#isHurried) this.#setPace(this.#state.pace, this.sharedPace.isYielding);
    if (!this.#watching) return;
    for (const { sysfsDir } of await this.#disks.add(paths)) this.#watching.meter.watch(sysfsDir);
  }

  /** Resolves when it is time for the calling thread to fetch this much from a repository. */
  readonly admit = async (bytes: number): Promise<void> => {
    await this.#throttle.fetch(bytes);
    this.laterBytes = Math.max(0, this.laterBytes - bytes);
  };

  /** The same for a file of the source that it reads whole, which the read caps count too. */
  readonly admitFile = async (bytes: number): Promise<void> => {
    await admitRead(this.#job.caps, bytes, this.#job.signal);
    await this.#throttle.fetch(bytes);
  };

  /** From now on the job neither yields nor spreads its work, because taking longer would do more harm. */
  readonly hurry = (why: string): void => {
    if (this.#isHurried || !(this.priority || this.#deadline)) return;
    this.#end();
    this.#job.warn(`${why}, so it goes on without pacing`);
  };

  /** Lifts every limit but the caps. */
  #end(): void {
    this.#isHurried = true;
    this.#apply(FULL_SPEED, false);
    this.#serverCycle.resume();
    this.priority?.end();
  }

  #tick(): void {
    if (this.#isHurried) return;
    if (!this.#watching || !this.priority) {
      this.#bytesPassed += this.sharedPace.takeActivity().bytes;
      return void this.#setPace(FULL_SPEED);
    }
    const { meter, clients } = this.#watching;
    const seen = clients.look();
    if (!seen) return;
    const load = meter.next();
    const wasYielding = this.#state.cpusMax !== null;
    this.#state = nextPace(this.#state, this.#inputFrom(clients, seen, load));
    const { pace, cpusMax, serverShare } = this.#state;
    const isYielding = cpusMax !== null;
    const isLate = this.#setPace(this.#urgency === 'keeps up' ? FULL_SPEED : pace, isYielding);
    if (wasYielding && !isLate) this.#job.secondsYielded += load.seconds;
    if (isYielding && !wasYielding) {
      this.priority.lowestClass = idleClassGivesWay(clients.backends[0] ?? null) ? 'idle' : 'batch';
      if (this.#urgency === 'emergency') this.#job.warn(YIELDING);
    }
    const cpusMin = this.#urgency === 'keeps up' ? Math.floor(load.spareByCpu.size / 2) : 0;
    this.priority.observe(load, isYielding ? Math.max(cpusMax, cpusMin) : null, isLate);
    this.priority.applyTo(clients.own);
    this.#serverCycle.pause(clients.own, isLate ? 0 : (1 - serverShare) * Math.max(INTERVAL_MS, clients.pauseMs));
  }

  #inputFrom(clients: ClientWatch, seen: ClientActivity, load: HostLoad): PaceInput {
    const isBlind = this.#urgency === 'can wait' && clients.mayMissServer;
    const isAtWork = isBlind ? (this.askServer?.() ?? true) : seen.isAtWork;
    const usesDisk = isBlind ? isAtWork : seen.usesDisk;
    if (usesDisk) this.#sharedDisks = this.#disks.with(isBlind ? [null] : clients.dataDirectories);
    const drives = this.#sharedDisks.map((disk) => disk.drives.length);
    const diskWaits = sumWaits(...this.#sharedDisks.map(({ sysfsDir }) => load.waitsByDisk.get(sysfsDir) ?? NO_WAITS));
    const activity = this.sharedPace.takeActivity();
    this.#bytesPassed += activity.bytes;
    const { cpu, disk } = this.#job.waits;
    const when = this.#bytesPassed === 0 ? 'before' : 'during';
    cpu.during = sumWaits(cpu.during, seen.waits);
    if (usesDisk) disk[when] = sumWaits(disk[when], diskWaits);
    const serverCpu = seen.ownCpuSeconds / load.seconds;
    return {
      ...load,
      ...activity,
      othersCpu: Math.max(0, load.othersCpu - serverCpu),
      cpus: load.spareByCpu.size || usableVcpus(),
      drives: drives.length > 0 ? Math.min(...drives) : 1,
      clientsWork: isAtWork,
      clientsUseDisk: usesDisk && drives.length > 0,
      latencySeconds: meanWaitSeconds(diskWaits),
      waitSeconds: meanWaitSeconds(seen.waits),
      baselineWaitSeconds: meanWaitSeconds(clients.waitsBefore) ?? 0,
    };
  }

  /** Returns whether a deadline makes the job go faster than that. */
  #setPace(pace: Pace, isYielding = false): boolean {
    const scheduled = this.#toDeadline(pace);
    this.#apply(scheduled, isYielding);
    return scheduled.bytesPerSecond > pace.bytesPerSecond;
  }

  #apply(pace: Pace, isYielding: boolean): void {
    this.sharedPace.pace = pace;
    this.sharedPace.isYielding = isYielding;
    const shared = Number.isFinite(pace.readBytesMax) ? this.#sharedDisks : [];
    shortenWrites(
      this,
      shared.map(({ device }) => device),
      pace.readBytesMax,
    );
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
