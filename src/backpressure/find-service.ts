import { statSync } from 'node:fs';
import { hasCode } from '../errors.js';
import { type Cgroup, findCgroup } from '../host/cgroup.js';
import { encodePath } from '../io/path-bytes.js';
import { readPostmaster } from '../postgres/postmaster-pid.js';
import { type Process, readProcess } from './process-table.js';
import { outsideGroups } from './split.js';

/** The cgroup of a process's service, whichever of our groups the process is in. */
export function serviceCgroup(pid: number | 'self', procfs: string): Cgroup | null {
  const cgroup = findCgroup(pid, procfs);
  return cgroup && { ...cgroup, path: outsideGroups(cgroup.path), directory: outsideGroups(cgroup.directory) };
}

/** postmaster.pid outlives a crash, and its number may be another program's by now. */
export async function findPostmaster(dir: string, procfs: string): Promise<Process | null> {
  const pid = (await readPostmaster(dir))?.pid;
  const found = pid ? readProcess(pid, procfs) : null;
  if (!found || !['postgres', 'postmaster'].includes(found.name)) return null;
  try {
    const [its, ours] = [`${procfs}/${pid}/cwd`, dir].map((path) => statSync(encodePath(path), { bigint: true }));
    return its?.ino === ours?.ino && its?.dev === ours?.dev ? found : null;
  } catch (error) {
    // Another user's working directory is hidden. The check of permissions will say so.
    return hasCode(error, 'EACCES', 'EPERM') ? found : null;
  }
}
