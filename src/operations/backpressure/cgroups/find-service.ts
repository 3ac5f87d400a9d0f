import { statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { hasCode } from '../../../common/errors.js';
import { listNames } from '../../../common/live-files.js';
import { encodePath } from '../../../common/paths.js';
import { type Cgroup, findCgroup } from '../../../linux/cgroups/cgroup.js';
import { procPath } from '../../../linux/kernel-file.js';
import { readPostmaster } from '../../../postgres/postmaster-pid.js';
import { type Process, readProcess } from './process-table.js';
import { outsideGroups, Split } from './split.js';

/** The cgroup of a process's service, whichever of our groups the process is in. */
export function serviceCgroup(pid: number | 'self'): Cgroup | null {
  const cgroup = findCgroup(pid);
  return cgroup && { ...cgroup, path: outsideGroups(cgroup.path), directory: outsideGroups(cgroup.directory) };
}

/** postmaster.pid outlives a crash, and its number may be another program's by now. */
export async function findPostmaster(dir: string): Promise<Process | null> {
  const pid = (await readPostmaster(dir))?.pid;
  const found = pid ? readProcess(pid) : null;
  if (!found || !['postgres', 'postmaster'].includes(found.name)) return null;
  try {
    const [its, ours] = [procPath(`${pid}/cwd`), dir].map((path) => statSync(encodePath(path), { bigint: true }));
    return its?.ino === ours?.ino && its?.dev === ours?.dev ? found : null;
  } catch (error) {
    // Another user's working directory is hidden. The check of permissions will say so.
    return hasCode(error, 'EACCES', 'EPERM') ? found : null;
  }
}

/**
 * Lifts the caps of a cluster's service: the one that is running, the one that was, or the one that the caller is a
 * stop hook of. Returns whether there were any.
 */
export async function releaseService(dir: string, remembered: string | null): Promise<boolean> {
  // One failure, such as a data directory that cannot be read, must not keep the others capped.
  const failures: unknown[] = [];
  const postmaster = await findPostmaster(dir).catch((error: unknown) => void failures.push(error));
  const own = serviceCgroup('self')?.directory;
  const unit = own !== undefined && basename(own) === '.control' ? dirname(own) : null;
  const roots = [
    postmaster && serviceCgroup(postmaster.pid)?.directory,
    remembered,
    ...(unit === null ? [] : [unit, ...(listNames(unit) ?? []).map((name) => join(unit, name))]),
  ].filter((root) => typeof root === 'string');
  let wasSplit = false;
  for (const root of new Set(roots)) {
    try {
      if (new Split(root).remove()) wasSplit = true;
    } catch (error) {
      failures.push(error);
    }
  }
  if (failures.length > 0) throw failures[0];
  return wasSplit;
}
