import { hasCode } from '../errors.js';
import { readKernelFile } from '../io/kernel-file.js';
import { listNames, realPath } from '../io/live-files.js';

/** Of every PostgreSQL process that this user can see. Each works in its data directory. */
export function runningDataDirectories(): string[] {
  return (listNames('/proc') ?? [])
    .filter((pid) => /^\d+$/.test(pid) && /^(postgres|postmaster)$/.test(readKernelFile(`/proc/${pid}/comm`)))
    .flatMap((pid) => unlessHidden(() => realPath(`/proc/${pid}/cwd`)) ?? []);
}

/** Null for what belongs to another user. */
export function unlessHidden<T>(look: () => T): T | null {
  try {
    return look();
  } catch (error) {
    // A process may also end while it is being looked at.
    if (hasCode(error, 'PERMISSION_DENIED', 'IO_FAILED')) return null;
    throw error;
  }
}
