// What must hold before a cgroup is touched, each with the change that would make it hold.
import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import { BackupError } from '../errors.js';
import { type Cgroup, findCgroup } from '../host/cgroup.js';
import { accountName } from '../io/accounts.js';
import { readKernelFile } from '../io/kernel-file.js';
import { ancestorsOf, linkOf, type Process, userOf } from './process-table.js';
import { CONTROLLERS } from './split.js';

const SYSTEMCTL_TIMEOUT_MS = 30_000;
const OWN_UNIT = 'run PostgreSQL in a systemd service of its own, with Delegate=yes';

/** Why this host could throttle no service at all, or null. */
export function hostProblem(): BackupError | null {
  const cgroup = findCgroup();
  if (!cgroup) {
    return problem(
      'this host does not use cgroup v2',
      'add systemd.unified_cgroup_hierarchy=1 to the kernel command line, and reboot',
    );
  }
  const missing = missingControllers(cgroup.mountPoint);
  if (!missing) return null;
  return problem(
    `cgroup v2 has no ${missing} controller here`,
    'remove any cgroup_disable= from the kernel command line; in a container, have its runtime delegate cpu and io',
  );
}

/** Why the service in `cgroup`, whose processes `table` holds, cannot be throttled, or null. */
export async function serviceProblem(
  cgroup: Cgroup | null,
  postmaster: Process,
  table: ReadonlyMap<number, Process>,
): Promise<BackupError | null> {
  const general = hostProblem();
  if (general) return general;
  if (!cgroup)
    return problem("PostgreSQL's cgroup cannot be seen from here", 'run this on its host or in its container');
  const { path, directory } = cgroup;
  const unit = path.split('/').findLast((part) => /\.(service|scope)$/.test(part));
  const hasSystemd = existsSync('/run/systemd/system');
  // Only the true root has no type. The root of a container's view is a cgroup like any other.
  const isRoot = !existsSync(join(directory, 'cgroup.type'));
  if (isRoot || /^(session-.*|init)\.scope$/.test(unit ?? ''))
    return problem(`PostgreSQL shares the cgroup ${path} with ${isRoot ? 'the system' : 'a session'}`, OWN_UNIT);
  const stranger = findStranger(postmaster, table);
  if (stranger)
    return problem(`PostgreSQL shares the cgroup ${path} with ${stranger.name} (pid ${stranger.pid})`, OWN_UNIT);

  if (hasSystemd && unit && !path.includes('/user@') && !(await isDelegated(unit))) {
    return problem(
      `${unit} does not have Delegate=yes, so systemd would remove any cap`,
      `run \`systemctl edit ${unit}\`, add the lines [Service] and Delegate=yes, and restart it; \`direct-backup setup\` writes that file`,
    );
  }
  const missing = missingControllers(directory);
  if (missing) {
    return problem(
      `the cgroup ${path} does not have the ${missing} controller`,
      `give ${unit ?? 'its unit'} Delegate=yes and restart it, or add +cpu +io to cgroup.subtree_control in each cgroup above it`,
    );
  }
  return permissionProblem(directory);
}

/** What started the server belongs with it, as Patroni does, and so does what either has left running. */
function findStranger(postmaster: Process, table: ReadonlyMap<number, Process>): Process | undefined {
  const top = ancestorsOf(postmaster, table).at(-1) ?? postmaster;
  const owner = userOf(postmaster.pid);
  const dir = linkOf(postmaster.pid, 'cwd');
  return [...table.values()].find((one) => {
    const line = [one, ...ancestorsOf(one, table)];
    if (line.some(({ pid }) => pid === postmaster.pid || pid === process.pid)) return false;
    if (['postgres', 'postmaster'].includes(one.name)) return ![null, dir].includes(linkOf(one.pid, 'cwd'));
    return !line.includes(top) && one.pid !== top.pid && ![null, owner].includes(userOf(one.pid));
  });
}

async function isDelegated(unit: string): Promise<boolean> {
  const args = ['show', '--property=Delegate', '--value', '--', unit];
  try {
    return (await promisify(execFile)('systemctl', args, { timeout: SYSTEMCTL_TIMEOUT_MS })).stdout.trim() === 'yes';
  } catch (cause) {
    throw new BackupError('BACKPRESSURE_UNAVAILABLE', `cannot ask systemd whether ${unit} has Delegate=yes`, {
      hint: `check that \`systemctl show ${unit}\` works for this user`,
      cause,
    });
  }
}

function permissionProblem(directory: string): BackupError | null {
  try {
    for (const file of ['.', 'cgroup.procs', 'cgroup.subtree_control'])
      accessSync(join(directory, file), constants.W_OK);
    return null;
  } catch {
    const uid = statSync(directory, { throwIfNoEntry: false })?.uid ?? 0;
    const owner = uid === 0 ? '' : `${accountName('user', uid) ?? uid} or `;
    return problem(
      `this user may not change the cgroup ${basename(directory)}`,
      `run it as ${owner}root, with the cgroup file system mounted for writing`,
    );
  }
}

function missingControllers(directory: string): string {
  const present = readKernelFile(join(directory, 'cgroup.controllers')).split(' ');
  return CONTROLLERS.filter((name) => !present.includes(name)).join(' or ');
}

function problem(why: string, hint: string): BackupError {
  return new BackupError('BACKPRESSURE_UNAVAILABLE', `cannot slow the clients: ${why}`, { hint });
}
