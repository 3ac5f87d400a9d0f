// The systemd service in which a cluster's server runs.

import { realPathOf } from '../common/paths.js';
import { readKernelFile } from '../linux/kernel-file.js';
import { readPostmaster } from './postmaster-pid.js';

export const SERVICE_NAME = /^\w[\w:.\\-]{0,120}(@[\w:.\\-]{1,120})?\.service$/;
/** A server that was started by hand lives in the service of whatever started it, such as ssh or cron. */
export const DATABASE_SERVICE = /postgres|patroni|(^|[^a-z])pg/i;

/** `dir` is a real path. */
export async function runningService(dir: string): Promise<string | null> {
  const pid = (await readPostmaster(dir))?.pid;
  if (!pid) return null;
  // Where the link is hidden from us, the name of the service has to be proof enough.
  const workingDirectory = await realPathOf(`/proc/${pid}/cwd`);
  return (workingDirectory ?? dir) === dir ? serviceIn(readKernelFile(`/proc/${pid}/cgroup`)) : null;
}

/** The system service in the text of /proc/PID/cgroup, whichever subgroup of it the process is in. */
export function serviceIn(memberships: string): string | null {
  const path = (/^\d+:name=systemd:(.*)$/m.exec(memberships) ?? /^0::(.*)$/m.exec(memberships))?.[1];
  const unit = path?.split('/').find((part) => part !== '' && !part.endsWith('.slice')) ?? '';
  return SERVICE_NAME.test(unit) && !unit.startsWith('user@') ? unit : null;
}
