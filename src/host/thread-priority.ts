import { cpuFloor } from './pace.js';
import { canLeaveIdleClass, listThreads, setThreadClass, type Thread, type ThreadClass } from './thread-class.js';

/** Spare CPU time, in multiples of the floor: the idle class is entered above the first and left below the second. */
const SPARE_FLOORS = { enough: 2, starving: 0.5 };
const STARVING_SECONDS_MAX = 1;
/** How long threads that were starved stay out of the idle class. */
const RESPITE_SECONDS = 10;

let jobs = 0;

/** Lanes that are stuck in the idle class can be swapped for new ones, which start outside it. */
export interface Replaceable {
  replaceLanes(): void;
}

/**
 * Keeps a job's threads in the idle class for as long as that leaves them their floor. Without the right to leave it,
 * only lanes that can be replaced enter it, and the threads that would have to replace them never do.
 */
export class ThreadPriority {
  /** What the job's threads must call themselves. */
  readonly names: { readonly lane: string; readonly transfer: string };
  replaceable: Replaceable | undefined;
  readonly #ownsProcess: boolean;
  readonly #canLeave = canLeaveIdleClass();
  #wanted: ThreadClass = 'low';
  #starvingSeconds = 0;
  #respiteSeconds = 0;

  constructor(ownsProcess: boolean) {
    // Jobs that run in different threads count separately, and may share a name: then either paces both.
    const job = jobs++ % 1000;
    this.names = { lane: `backup${job}-lane`, transfer: `backup${job}-send` };
    this.#ownsProcess = ownsProcess;
    this.apply();
  }

  /** Gives the class to threads that have started since. */
  apply(): void {
    for (const thread of listThreads().filter((one) => this.#isOurs(one))) {
      const mayIdle = this.#canLeave || (thread.name === this.names.lane && this.replaceable !== undefined);
      setThreadClass(thread.id, mayIdle ? this.#wanted : 'low');
    }
  }

  /** `spareCpus` is what others left in the last `seconds`. A job that is late needs more than what they leave. */
  observe(seconds: number, cpus: number, spareCpus: number, isLate: boolean): void {
    const floors = spareCpus / cpuFloor(cpus);
    this.#starvingSeconds = floors < SPARE_FLOORS.starving || isLate ? this.#starvingSeconds + seconds : 0;
    this.#respiteSeconds -= seconds;
    if (this.#wanted === 'low' && floors > SPARE_FLOORS.enough && !isLate && this.#respiteSeconds <= 0) {
      this.#wanted = 'idle';
      this.apply();
    } else if (this.#wanted === 'idle' && this.#starvingSeconds >= STARVING_SECONDS_MAX) {
      this.release();
    }
  }

  /** Takes the threads out of the idle class. */
  release(): void {
    if (this.#wanted === 'low') return;
    this.#wanted = 'low';
    // Replacing lanes loses the work in their hands, so it happens once at most.
    this.#respiteSeconds = this.#canLeave ? RESPITE_SECONDS : Number.POSITIVE_INFINITY;
    this.apply();
    if (listThreads().some(({ name, isIdleClass }) => isIdleClass && name === this.names.lane))
      this.replaceable?.replaceLanes();
  }

  #isOurs({ name }: Thread): boolean {
    return this.#ownsProcess || name === this.names.lane || name === this.names.transfer;
  }
}
