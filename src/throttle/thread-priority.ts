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
 * Keeps a job's threads to some of the CPUs. If it can wait, they also get the lowest priority for as long as that leaves
 * them their floor; or only a low one, without the right to raise it again.
 */
export class ThreadPriority {
  /** What the job's threads must call themselves. */
  readonly names: { readonly worker: string; readonly transfer: string };
  lowestClass: ThreadClass = 'batch';
  readonly #ownsProcess: boolean;
  readonly #canWait: boolean;
  readonly #lowNice = Math.max(NICE.low, getPriority());
  readonly #canReturn = canReturnTo(this.#lowNice);
  #isLowest = false;
  #isSessionLowest = false;
  #starvingSeconds = 0;
  #raisedSeconds = 0;
  #allCpus: readonly number[] = [];
  /** Empty until the threads are first kept to some. */
  #cpus: readonly number[] = [];

  constructor(ownsProcess: boolean, canWait: boolean) {
    // Jobs that run in different threads count separately, and may share a name: then either paces both.
    const job = jobs++ % 1000;
    this.names = { worker: `backup${job}-worker`, transfer: `backup${job}-send` };
    this.#ownsProcess = ownsProcess;
    this.#canWait = canWait;
    this.apply();
  }

  /** Treats threads that have started since like the others. */
  apply(): void {
    const isOurs = (name: string): boolean => this.#ownsProcess || Object.values(this.names).includes(name);
    this.applyTo(listThreads().flatMap(({ id, name }) => (isOurs(name) ? id : [])));
  }

  /** For threads or processes that work for the job. */
  applyTo(ids: readonly number[]): void {
    for (const id of ids) {
      if (this.#isLowest && this.#canReturn) setThreadClass(id, this.lowestClass, NICE.lowest, this.#isCrowded);
      else if (this.#canWait) setThreadClass(id, 'batch', this.#lowNice, this.#isCrowded);
      if (this.#cpus.length > 0) setThreadCpus(id, this.#cpus);
    }
  }

  /** `cpusMax` is null for all. A job that is late needs more than others leave. */
  observe({ seconds, spareByCpu, ownCpu }: HostLoad, cpusMax: number | null, isLate: boolean): void {
    if (spareByCpu.size === 0) return;
    this.#keepToCpus(spareByCpu, cpusMax === null || isLate ? spareByCpu.size : cpusMax);
    if (!this.#canWait) return;
    const used = this.#cpus.length > 0 ? this.#cpus : [...spareByCpu.keys()];
    const floors = used.reduce((sum, cpu) => sum + (spareByCpu.get(cpu) ?? 0), ownCpu) / cpuFloor(spareByCpu.size);
    this.#starvingSeconds = floors < FLOORS_TO_BE_HAD.starving || isLate ? this.#starvingSeconds + seconds : 0;
    this.#raisedSeconds -= seconds;
    if (!this.#isLowest && floors > FLOORS_TO_BE_HAD.enough && !isLate && this.#raisedSeconds <= 0) {
      this.#isLowest = true;
      this.apply();
    } else if (this.#isLowest && this.#starvingSeconds >= STARVING_SECONDS_MAX) {
      this.#isLowest = false;
      this.#raisedSeconds = RAISED_SECONDS;
      this.apply();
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

  get #isCrowded(): boolean {
    return this.#cpus.length < this.#allCpus.length;
  }

  // A query that wakes looks for an idle CPU. If our threads came and went on all of them, it would often find none.
  #keepToCpus(spareByCpu: HostLoad['spareByCpu'], count: number): void {
    const usedCount = this.#cpus.length || spareByCpu.size;
    // One more is not worth a move, or a load near a whole number would move the threads about.
    if (count === usedCount || (count === usedCount + 1 && count < spareByCpu.size)) return;
    // Those that we fill ourselves look busy, and are still the ones to stay on.
    const room = (cpu: number): number =>
      (spareByCpu.get(cpu) ?? 0) + (this.#isCrowded && this.#cpus.includes(cpu) ? 2 : 0);
    this.#allCpus = [...spareByCpu.keys()].sort((a, b) => room(b) - room(a));
    this.#cpus = this.#allCpus.slice(0, count);
    this.apply();
  }
}
