import { constants } from 'node:os';
import { addon } from '../common/addon.js';

interface Calls {
  /** 0, or a negated errno. */
  tryLock(fd: number): number;
}

/** `held` is by someone else. A `refusal` names the error of a file system that cannot lock. */
type LockAttempt = 'taken' | 'held' | { readonly refusal: string };

/** Asks for an exclusive flock, without waiting. It lasts until `fd` is closed. */
export function tryLock(fd: number): LockAttempt {
  const errno = -addon<Calls>().tryLock(fd);
  if (errno === 0) return 'taken';
  if (errno === constants.errno.EWOULDBLOCK) return 'held';
  return { refusal: Object.entries(constants.errno).find(([, number]) => number === errno)?.[0] ?? `error ${errno}` };
}
