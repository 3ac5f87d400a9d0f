import { basename, dirname, join } from 'node:path';
import { listNames } from '../io/live-files.js';
import { findPostmaster, serviceCgroup } from './find-service.js';
import { Split } from './split.js';

/**
 * Lifts the caps of a cluster's service: the one that is running, the one that was, or the one that the caller is a
 * stop hook of. Returns whether there were any.
 */
export async function releaseService(dir: string, remembered: string | null, procfs = '/proc'): Promise<boolean> {
  // One failure, such as a data directory that cannot be read, must not keep the others capped.
  const failures: unknown[] = [];
  const postmaster = await findPostmaster(dir, procfs).catch((error: unknown) => void failures.push(error));
  const own = serviceCgroup('self', procfs)?.directory;
  const unit = own !== undefined && basename(own) === '.control' ? dirname(own) : null;
  const roots = [
    postmaster && serviceCgroup(postmaster.pid, procfs)?.directory,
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
