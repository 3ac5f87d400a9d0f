import { basename } from 'node:path';
import { readKernelFile } from '../io/kernel-file.js';
import { knownProgram, lineOf, programOf, readStatus, readUserId, readWords } from './process-table.js';

/** What starts and stops a server, as root too. */
const MANAGER = /^(pg_ctl|pg_ctlcluster|pg_autoctl|repmgrd)$/;
/** These often run as the server's user. As part of the service, they would make all their clients immune. */
const POOLER = /^(pgbouncer|pgpool|pgcat|odyssey|pgagroal)/;

/**
 * Describes a process among `pids` that is no part of the postmaster's service, or gives null. Any other of the
 * server's user passes, because an archiver's daemon has nothing else to show where it came from.
 */
export function findStranger(pids: readonly number[], postmaster: number, procfs: string): string | null {
  const statuses = new Map(pids.map((pid) => [pid, readStatus(pid, procfs)]));
  const line = (pid: number): number[] => lineOf(pid, (id) => statuses.get(id)).map((status) => status.pid);
  const outsiders = pids.filter((pid) => !line(pid).includes(postmaster));
  const managers = outsiders.filter((pid) => {
    const words = readWords(pid, procfs);
    // One with no parent, other than the first, has entered a container from outside: someone's shell.
    const isVisitor = pid !== 1 && statuses.get(pid)?.parent === 0;
    return pid === process.pid || isVisitor || knownProgram(words) || MANAGER.test(basename(programOf(words)));
  });
  const launchers = new Set([postmaster, ...managers].flatMap(line));
  const owner = readUserId(postmaster, procfs);

  for (const pid of outsiders) {
    const status = statuses.get(pid);
    if (!status) continue;
    if (isPostmaster(pid, status.name, procfs)) return `another PostgreSQL cluster (process ${pid})`;
    const isRelated = launchers.has(pid) || line(pid).some((ancestor) => managers.includes(ancestor));
    const isForeign = !isRelated && (readUserId(pid, procfs) ?? owner) !== owner;
    if (isForeign || POOLER.test(status.name)) return `${status.name} (process ${pid})`;
  }
  return null;
}

export const SERVER_PROGRAM = /postgres|postmaster/;

function isPostmaster(pid: number, name: string, procfs: string): boolean {
  return SERVER_PROGRAM.test(name) && Number.parseInt(readKernelFile(`${procfs}/${pid}/cwd/postmaster.pid`), 10) === pid;
}
