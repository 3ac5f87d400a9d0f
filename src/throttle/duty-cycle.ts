import { hasCode } from '../common/errors.js';

/**
 * Slows processes that have no throttle of their own, by stopping them for part of each interval. A postmaster must not
 * be among them: if this process dies meanwhile, it has to end the others.
 */
export class DutyCycle {
  #stopped: readonly number[] = [];
  #timer: NodeJS.Timeout | undefined;

  pause(pids: readonly number[], ms: number): void {
    this.resume();
    if (pids.length === 0 || ms < 1) return;
    this.#stopped = pids;
    signalAll(pids, 'SIGSTOP');
    this.#timer = setTimeout(() => this.resume(), ms);
  }

  resume(): void {
    clearTimeout(this.#timer);
    signalAll(this.#stopped, 'SIGCONT');
    this.#stopped = [];
  }
}

export function signalAll(pids: readonly number[], signal: NodeJS.Signals): void {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
    } catch (error) {
      if (!hasCode(error, 'ESRCH', 'EPERM')) throw error;
    }
  }
}
