import { getPriority } from 'node:os';
import {
  canReturnTo,
  listThreads,
  setOwnSessionNice,
  setThreadClass,
  setThreadCpus,
  type ThreadClass,
} from '../linux/scheduling.js';
import type { HostLoad } from './load.js';
import { cpuFloor } from './pace.js';

/** Against one normal process, these get a third of its CPU time, and next to nothing. */
const NICE = { low: 5, lowest: 19 };
/** CPU time to be had, in multiples of the floor: the lowest priority is taken above the first and left below the second. */
const FLOORS_TO_BE_HAD = { enough: 2, starving: 0.5 };
const STARVING_SECONDS_MAX = 1;
/** How long threads that were starved keep their higher priority. */
const RAISED_SECONDS = 10;

let jobs = 0;

/**
 * Keeps a job's threads at the lowest priority for as long as that leaves them their floor, and on a busy host off most
 * of the CPUs. Without the right to raise a priority, only workers that can be replaced go lowest, and the threads that
 * would have to replace them never do.
 */
export class ThreadPriority {
  /** What the job's threads must call themselves. */
  readonly names: { readonly worker: string; readonly transfer: string };
  /** Set once planned, which goes by the CPUs that the process may use. Replacements start at the caller's priority. */
  workers: { readonly replace: (() => void) | undefined } | undefined;
  lowestClass: ThreadClass = 'batch';
  readonly #ownsProcess: boolean;
  readonly #lowNice = Math.max(NICE.low, getPriority());
  readonly #canReturn = canReturnTo(this.#lowNice);
  #isLowest = false;
  #isSessionLowest = false;
  #starvingSeconds = 0;
  #raisedSeconds = 0;
  #allCpus: readonly number[] = [];
  /** Empty until the threads are first kept to some. */
  #cpus: readonly number[] = [];

  constructor(ownsProcess: boolean) {
    // Jobs that run in different threads count separately, and may share a name: then either paces both.
    const job = jobs++ % 1000;
    this.names = { worker: `backup${job}-worker`, transfer: `backup${job}-send` };
    this.#ownsProcess = ownsProcess;
    this.apply();
  }

  /** Treats threads that have started since like the others. */
  apply(): void {
    const isCrowded = this.#cpus.length < this.#allCpus.length;
    for (const { id, name } of listThreads()) {
      if (!this.#ownsProcess && name !== this.names.worker && name !== this.names.transfer) continue;
      const mayGoLowest = this.#canReturn || (name === this.names.worker && this.workers?.replace !== undefined);
      if (this.#isLowest && mayGoLowest) setThreadClass(id, this.lowestClass, NICE.lowest, isCrowded);
      else setThreadClass(id, 'batch', this.#lowNice, isCrowded);
      if (this.#cpus.length > 0) setThreadCpus(id, this.#cpus);
    }
  }

  /** `budget` is the CPU time that the job may use, or null for all. A job that is late needs more than others leave. */
  observe({ seconds, spareByCpu, ownCpu }: HostLoad, budget: number | null, isLate: boolean): void {
    if (spareByCpu.size === 0) return;
    const used = this.#cpus.length > 0 ? this.#cpus : [...spareByCpu.keys()];
    const floors = used.reduce((sum, cpu) => sum + (spareByCpu.get(cpu) ?? 0), ownCpu) / cpuFloor(spareByCpu.size);
    this.#starvingSeconds = floors < FLOORS_TO_BE_HAD.starving || isLate ? this.#starvingSeconds + seconds : 0;
    this.#raisedSeconds -= seconds;
    if (this.workers) this.#keepToCpus(spareByCpu, budget === null || isLate ? spareByCpu.size : Math.ceil(budget));
    if (!this.#isLowest && floors > FLOORS_TO_BE_HAD.enough && !isLate && this.#raisedSeconds <= 0) {
      this.#isLowest = true;
      this.apply();
    } else if (this.#isLowest && this.#starvingSeconds >= STARVING_SECONDS_MAX) {
      this.#raise();
    }
    if (
      this.#ownsProcess &&
      this.#isSessionLowest !== this.#isLowest &&
      setOwnSessionNice(this.#isLowest ? NICE.lowest : 0)
    )
      this.#isSessionLowest = this.#isLowest;
  }

  /** Gives back what can be given back, for whatever the process does next. */
  end(): void {
    if (this.#cpus.length > 0) this.#cpus = this.#allCpus;
    this.#isLowest = false;
    if (this.#isSessionLowest) setOwnSessionNice(0);
    this.apply();
  }

  // A query that wakes looks for an idle CPU. If our threads came and went on all of them, it would often find none.
  #keepToCpus(spareByCpu: HostLoad['spareByCpu'], count: number): void {
    const usedCount = this.#cpus.length || spareByCpu.size;
    // One too many is kept, so that a budget near a whole number does not move the threads about.
    if (count === usedCount || (count === usedCount - 1 && usedCount < spareByCpu.size)) return;
    this.#allCpus = [...spareByCpu].sort(([, a], [, b]) => b - a).map(([cpu]) => cpu);
    this.#cpus = this.#allCpus.slice(0, count);
    this.apply();
  }

  #raise(): void {
    this.#isLowest = false;
    // Replacing workers loses the work in their hands, so it happens once at most.
    this.#raisedSeconds = this.#canReturn ? RAISED_SECONDS : Number.POSITIVE_INFINITY;
    this.apply();
    if (listThreads().some(({ name, nice }) => name === this.names.worker && nice > this.#lowNice))
      this.workers?.replace?.();
  }
}
