// What must hold before a cgroup is touched, each with the change that would make it hold.

import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { BackupError } from '../errors.js';
import { type Cgroup, controllersOf, findCgroup } from '../host/cgroup.js';
import { managerOf } from '../host/systemd.js';
import { accountName } from '../io/accounts.js';
import { readKernelFile } from '../io/kernel-file.js';
import { userOf } from '../io/process-stat.js';
import { ancestorsOf, type Process, titleOf } from './process-table.js';
import { CONTROLLERS, unitAbove } from './split.js';
import { isDelegated, unitOf } from './unit.js';

const OWN_UNIT = 'run PostgreSQL in a systemd service of its own, with Delegate=yes';

/** What starts and stops a server, as root too. */
const MANAGER = /^(\S*(perl|python)\S* (-\S+ )*)?(\S*\/)?(patroni|pg_ctl|pg_ctlcluster|pg_autoctl|repmgrd)( |$)/;
/** These often run as the server's user. As part of the service, they would make all their clients immune. */
const POOLER = /^(pgbouncer|pgpool|pgcat|odyssey|pgagroal)/;

/** Where the kernel and systemd are asked. */
export interface Host {
  readonly procfs: string;
  readonly sysfs: string;
  /** Null without systemd. */
  readonly isDelegated: (unit: string, path: string) => Promise<boolean | null>;
}

export const THIS_HOST: Host = { procfs: '/proc', sysfs: '/sys', isDelegated };

/** Why this host could throttle no service at all, or null. */
export function hostProblem(procfs = '/proc'): BackupError | null {
  const cgroup = findCgroup('self', procfs);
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
  host: Host,
): Promise<BackupError | null> {
  const general = hostProblem(host.procfs);
  if (general) return general;
  if (!cgroup)
    return problem("PostgreSQL's cgroup cannot be seen from here", 'run this on its host or in its container');
  const { path, directory } = cgroup;
  const unit = unitOf(path);
  // Only the true root has no type. The root of a container's view is a cgroup like any other.
  const isRoot = !existsSync(join(directory, 'cgroup.type'));
  if (isRoot || /^((session-.*|init)\.scope|user@\d+\.service)$/.test(unit ?? ''))
    return problem(`PostgreSQL shares the cgroup ${path} with ${isRoot ? 'the system' : 'a session'}`, OWN_UNIT);
  const stranger = findStranger(postmaster, table, host.procfs);
  if (stranger)
    return problem(`PostgreSQL shares the cgroup ${path} with ${stranger.name} (pid ${stranger.pid})`, OWN_UNIT);

  if (unit && (await host.isDelegated(unit, path)) === false) {
    return problem(
      `${unit} does not have Delegate=yes, so systemd would remove any cap`,
      `run \`systemctl ${managerOf(path) === 'user' ? '--user ' : ''}edit ${unit}\`, add the lines [Service] and Delegate=yes, and restart it; \`direct-backup setup\` writes that file`,
    );
  }
  const missing = missingControllers(unitAbove(directory) ?? directory);
  if (missing) {
    return problem(
      `the cgroup ${path} does not have the ${missing} controller`,
      `give ${unit ?? 'its unit'} Delegate=yes and restart it, or add +cpu +io to cgroup.subtree_control in each cgroup above it`,
    );
  }
  return permissionProblem(directory);
}

/** What started the server belongs with it, as Patroni does, and so does what either has left running. */
function findStranger(postmaster: Process, table: ReadonlyMap<number, Process>, procfs: string): Process | undefined {
  const lineOf = (one: Process): number[] => [one, ...ancestorsOf(one, table)].map(({ pid }) => pid);
  const outsiders = [...table.values()].filter((one) => !lineOf(one).includes(postmaster.pid));
  const managers = outsiders.filter(({ pid }) => pid === process.pid || MANAGER.test(titleOf(pid, procfs)));
  const launchers = new Set([postmaster, ...managers].flatMap(lineOf));
  const owner = userOf(postmaster.pid, procfs);
  return outsiders.find((one) => {
    const isPostmaster = Number.parseInt(readKernelFile(`${procfs}/${one.pid}/cwd/postmaster.pid`), 10) === one.pid;
    if (isPostmaster || POOLER.test(one.name)) return true;
    // Any other of the server's user passes: an archiver's daemon has nothing else to show where it came from.
    const isRelated = launchers.has(one.pid) || managers.some(({ pid }) => lineOf(one).includes(pid));
    return !isRelated && ![null, owner].includes(userOf(one.pid, procfs));
  });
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
  const present = controllersOf(directory);
  return CONTROLLERS.filter((name) => !present.includes(name)).join(' or ');
}

function problem(why: string, hint: string): BackupError {
  return new BackupError('BACKPRESSURE_UNAVAILABLE', `cannot slow the clients: ${why}`, { hint });
}
