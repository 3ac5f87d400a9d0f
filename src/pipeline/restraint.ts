import type { Duration } from '../duration.js';
import type { CapOptions } from '../host/caps.js';

/** How a job shares the host with the database. */
export interface Restraint extends CapOptions {
  /** `auto`, the default, yields the CPU and the disk to whoever else wants them. */
  readonly pace?: 'auto' | 'off' | undefined;
  /** Spread the work over this long, and yield less if it would be late. */
  readonly finishWithin?: Duration | undefined;
  /** Stop after this long. The call cleans up, then rejects with the code `TIMEOUT`. */
  readonly timeout?: Duration | undefined;
}
