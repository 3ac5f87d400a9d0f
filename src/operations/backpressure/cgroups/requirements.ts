// What must hold before a cgroup is touched, each with the change that would make it hold.

import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import { BackupError } from '../../../common/errors.js';
import { accountName } from '../../../linux/accounts.js';
import { type Cgroup, controllersOf, findCgroup } from '../../../linux/cgroups/cgroup.js';
import { hasSystemd, managerOf } from '../../../linux/cgroups/systemd.js';
import { readProcFile } from '../../../linux/kernel-file.js';
import { userOf } from '../../../linux/process-stat.js';
import { ancestorsOf, type Process, titleOf } from './process-table.js';
import { CONTROLLERS, UNIT_NAME, unitAbove } from './split.js';

const OWN_UNIT = 'run PostgreSQL in a systemd service of its own, with Delegate=yes';

/** What starts and stops a server, as root too. */
const MANAGER = /^(\S*(perl|python)\S* (-\S+ )*)?(\S*\/)?(patroni|pg_ctl|pg_ctlcluster|pg_autoctl|repmgrd)( |$)/;
/** These often run as the server's user. As part of the service, they would make all their clients immune. */
const POOLER = /^(pgbouncer|pgpool|pgcat|odyssey|pgagroal)/;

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
  askDelegated: typeof isDelegated,
): Promise<BackupError | null> {
  const general = hostProblem();
  if (general) return general;
  if (!cgroup)
    return problem("PostgreSQL's cgroup cannot be seen from here", 'run this on its host or in its container');
  const { path, directory } = cgroup;
  const unit = unitOf(path);
  // Only the true root has no type. The root of a container's view is a cgroup like any other.
  const isRoot = !existsSync(join(directory, 'cgroup.type'));
  if (isRoot || /^((session-.*|init)\.scope|user@\d+\.service)$/.test(unit ?? ''))
    return problem(`PostgreSQL shares the cgroup ${path} with ${isRoot ? 'the system' : 'a session'}`, OWN_UNIT);
  const stranger = findStranger(postmaster, table);
  if (stranger)
    return problem(`PostgreSQL shares the cgroup ${path} with ${stranger.name} (pid ${stranger.pid})`, OWN_UNIT);

  if (unit && (await askDelegated(unit, path)) === false) {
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
function findStranger(postmaster: Process, table: ReadonlyMap<number, Process>): Process | undefined {
  const lineOf = (one: Process): number[] => [one, ...ancestorsOf(one, table)].map(({ pid }) => pid);
  const outsiders = [...table.values()].filter((one) => !lineOf(one).includes(postmaster.pid));
  const managers = outsiders.filter(({ pid }) => pid === process.pid || MANAGER.test(titleOf(pid)));
  const launchers = new Set([postmaster, ...managers].flatMap(lineOf));
  const owner = userOf(postmaster.pid);
  return outsiders.find((one) => {
    const isPostmaster = Number.parseInt(readProcFile(`${one.pid}/cwd/postmaster.pid`), 10) === one.pid;
    if (isPostmaster || POOLER.test(one.name)) return true;
    // Any other of the server's user passes: an archiver's daemon has nothing else to show where it came from.
    const isRelated = launchers.has(one.pid) || managers.some(({ pid }) => lineOf(one).includes(pid));
    return !isRelated && ![null, owner].includes(userOf(one.pid));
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

// What systemd says of the unit that a cgroup belongs to.

const SYSTEMCTL_TIMEOUT_MS = 30_000;

function unitOf(path: string): string | undefined {
  return path.split('/').findLast((part) => UNIT_NAME.test(part));
}

/** Null without systemd. */
export async function isDelegated(unit: string, path: string): Promise<boolean | null> {
  const shown = await show(unit, path, 'Delegate');
  return shown?.includes('Delegate=yes') ?? null;
}

/** Stopped, or waiting to be started again. Under Patroni, PostgreSQL runs on meanwhile. */
export async function isUnitDown(path: string): Promise<boolean> {
  const unit = unitOf(path);
  const shown = unit === undefined ? null : await show(unit, path, 'ActiveState,MainPID').catch(() => null);
  return shown?.includes('MainPID=0') === true && !shown.includes('ActiveState=active');
}

async function show(unit: string, path: string, properties: string): Promise<string[] | null> {
  if (!hasSystemd()) return null;
  const args = [`--${managerOf(path)}`, 'show', `--property=${properties}`, '--', unit];
  try {
    return (await promisify(execFile)('systemctl', args, { timeout: SYSTEMCTL_TIMEOUT_MS })).stdout.split('\n');
  } catch (cause) {
    throw new BackupError('BACKPRESSURE_UNAVAILABLE', `cannot ask systemd for the ${properties} of ${unit}`, {
      hint: `check that \`systemctl ${args[0]} show ${unit}\` works for this user`,
      cause,
    });
  }
}
