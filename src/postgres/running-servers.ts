import { hasCode } from '../common/errors.js';
import { listNames, realPath } from '../common/live-files.js';
import { readProcFile } from '../linux/kernel-file.js';

/** Of every PostgreSQL process that this user can see. Each works in its data directory. */
export function runningDataDirectories(): string[] {
  return serverProcesses().map(({ dir }) => dir);
}

export function serverProcesses(): { readonly pid: number; readonly dir: string }[] {
  return (listNames('/proc') ?? [])
    .filter((pid) => /^\d+$/.test(pid) && isServerProcess(Number(pid)))
    .flatMap((pid) => {
      const dir = unlessHidden(() => realPath(`/proc/${pid}/cwd`));
      return dir === null ? [] : { pid: Number(pid), dir };
    });
}

export function isServerProcess(pid: number): boolean {
  return /^(postgres|postmaster)$/.test(readProcFile(`${pid}/comm`));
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
