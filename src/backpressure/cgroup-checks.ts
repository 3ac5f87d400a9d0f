import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { BackupError, hasCode } from '../errors.js';
import { type Cgroup, findCgroup } from '../host/cgroup.js';
import { accountName } from '../io/accounts.js';
import { readKernelFile } from '../io/kernel-file.js';
import { SplitCgroup, unsplit, wordsIn } from './split-cgroup.js';
import { findStranger } from './strangers.js';

/** Where the kernel and systemd are asked. */
export interface Host {
  readonly procfs: string;
  readonly sysfs: string;
  /** Null if systemd does not answer. */
  readonly isDelegated: (unit: Unit) => Promise<boolean | null>;
}

export interface Unit {
  readonly name: string;
  readonly directory: string;
  /** It belongs to a user's manager, not the system's. */
  readonly isUsers: boolean;
}

export interface Inspection {
  /** Null unless the cluster has one to itself. */
  readonly cgroup: SplitCgroup | null;
  /** The unit's cgroups above that one, outermost first, as with DelegateSubgroup=. */
  readonly above: readonly string[];
  readonly problem: BackupError | null;
}

export const THIS_HOST: Host = { procfs: '/proc', sysfs: '/sys', isDelegated: askSystemd };

const SYSTEMCTL_TIMEOUT_MS = 30_000;
const OWN_SERVICE =
  'run this cluster as a systemd service of its own with Delegate=yes; `direct-backup setup DIR` writes the drop-in';

/** Why this host could throttle no service at all, or null. */
export function hostProblem(procfs = '/proc'): BackupError | null {
  const own = findCgroup('self', procfs);
  if (!own) return withoutVersion2();
  const missing = missingControllers(own.mountPoint, ['io', 'cpu']);
  if (missing === '') return null;
  return unavailable(
    `${own.mountPoint} has no ${missing} controller`,
    'in a container, have the runtime delegate io and cpu; on a host, take cgroup_disable= off the kernel command ' +
      'line, and use a kernel with CONFIG_BLK_DEV_THROTTLING and CONFIG_CFS_BANDWIDTH',
  );
}

/** Finds the postmaster's cgroup and what stands in the way of splitting it. Changes nothing. */
export async function inspectCgroup(
  postmaster: number,
  controllers: readonly string[],
  host: Host,
): Promise<Inspection> {
  const refuse = (problem: BackupError): Inspection => ({ cgroup: null, above: [], problem });
  const found = findCgroup(postmaster, host.procfs);
  if (!found) {
    const outside = unavailable(
      "PostgreSQL's cgroup is outside this process's cgroup namespace",
      'run this command where PostgreSQL runs: in the same container, or both on the host',
    );
    return refuse(hostProblem(host.procfs) ?? outside);
  }
  const cgroup = new SplitCgroup(unsplit(found.directory));
  const { directory } = cgroup;
  const unit = unitOf(directory, found);
  // A container's topmost cgroup has this file; only the host's has not.
  if (!existsSync(join(directory, 'cgroup.type'))) {
    return refuse(unavailable('PostgreSQL runs in the root cgroup, with the rest of the host', OWN_SERVICE));
  }
  if (unit && /^(session-.*\.scope|init\.scope|user@\d+\.service)$/.test(unit.name)) {
    return refuse(unavailable(`PostgreSQL runs in ${unit.name}, a login session or systemd's own unit`, OWN_SERVICE));
  }
  const stranger = findStranger([...cgroup.members().keys()], postmaster, host.procfs);
  if (stranger) return refuse(unavailable(`PostgreSQL shares the cgroup ${directory} with ${stranger}`, OWN_SERVICE));

  const above: string[] = [];
  for (let at = directory; unit && at !== unit.directory; at = dirname(at)) above.unshift(dirname(at));
  const problem =
    (unit && (await delegationProblem(unit, host))) ??
    controllerProblem(above[0] ?? directory, controllers, unit) ??
    permissionProblem(cgroup, above, unit);
  return { cgroup, above, problem };
}

export function unavailable(why: string, hint: string, cause?: unknown): BackupError {
  return new BackupError('BACKPRESSURE_UNAVAILABLE', `cannot throttle PostgreSQL: ${why}`, { hint, cause });
}

/** Completes "run this command …". */
export function asOwnerOf(directory: string): string {
  const uid = statSync(directory, { throwIfNoEntry: false })?.uid ?? 0;
  return uid === 0 ? 'as root' : `as ${accountName('user', uid) ?? `user ${uid}`} or root`;
}

function withoutVersion2(): BackupError {
  return unavailable(
    'this host has cgroup v1 or the hybrid layout, or cgroup v2 is not mounted',
    'boot with systemd.unified_cgroup_hierarchy=1 on the kernel command line',
  );
}

function unitOf(directory: string, { mountPoint }: Cgroup): Unit | null {
  for (let at = directory; at.length > mountPoint.length; at = dirname(at)) {
    const name = basename(at);
    if (/\.(service|scope)$/.test(name)) return { name, directory: at, isUsers: /\/user@\d+\.service\//.test(at) };
  }
  return null;
}

async function delegationProblem(unit: Unit, host: Host): Promise<BackupError | null> {
  // The system's manager gives a cgroup away only when it delegates it.
  const isGivenAway = !unit.isUsers && (statSync(unit.directory, { throwIfNoEntry: false })?.uid ?? 0) !== 0;
  const isDelegated = await host.isDelegated(unit);
  if (isDelegated ?? isGivenAway) return null;
  if (isDelegated === null) {
    return unavailable(
      `systemd does not say whether ${unit.name} has Delegate=yes`,
      `run this command as a user for whom \`${systemctl(unit)} show ${unit.name}\` works`,
    );
  }
  return unavailable(
    `${unit.name} lacks Delegate=yes, so the next daemon-reload would silently remove any cap`,
    delegationHint(unit),
  );
}

function delegationHint(unit: Unit): string {
  if (unit.name.endsWith('.scope')) return OWN_SERVICE;
  return (
    `add Delegate=yes under [Service] with \`${systemctl(unit)} edit ${unit.name}\` (\`direct-backup setup DIR\` ` +
    `writes that drop-in), run \`${systemctl(unit)} daemon-reload\`, and restart the unit`
  );
}

function controllerProblem(directory: string, controllers: readonly string[], unit: Unit | null): BackupError | null {
  const missing = missingControllers(directory, controllers);
  if (missing === '') return null;
  const why = `the cgroup ${directory} has no ${missing} controller`;
  if (unit?.isUsers) return unavailable(why, 'add Delegate=io cpu memory to user@.service too, and restart that');
  if (unit) return unavailable(why, `${delegationHint(unit)}; no slice above it may have DisableControllers=`);
  return unavailable(why, 'write "+io +cpu" to cgroup.subtree_control of each cgroup above it, outermost first');
}

function permissionProblem(cgroup: SplitCgroup, above: readonly string[], unit: Unit | null): BackupError | null {
  const { directory } = cgroup;
  const paths = [
    directory,
    join(directory, 'cgroup.procs'),
    ...[...above, directory].map((path) => join(path, 'cgroup.subtree_control')),
  ];
  for (const path of paths) {
    try {
      accessSync(path, constants.W_OK);
    } catch (error) {
      if (hasCode(error, 'EROFS')) {
        const hint =
          "turn off ProtectControlGroups= in this command's unit, or mount the container's cgroup read-write";
        return unavailable(`the cgroup ${directory} is mounted read-only`, hint, error);
      }
      const handover = unit ? `; systemd gives the cgroup to the User= of ${unit.name} when that unit starts` : '';
      return unavailable(`this user may not write ${path}`, `run this command ${asOwnerOf(path)}${handover}`, error);
    }
  }
  if (readKernelFile(join(directory, 'cgroup.type')) === 'domain') return null;
  return unavailable(`the cgroup ${directory} is threaded, so it cannot have io limits below it`, OWN_SERVICE);
}

function missingControllers(directory: string, wanted: readonly string[]): string {
  const available = wordsIn(directory, 'cgroup.controllers');
  return wanted.filter((controller) => !available.includes(controller)).join(' or ');
}

function systemctl({ isUsers }: Unit): string {
  return isUsers ? 'systemctl --user' : 'systemctl';
}

async function askSystemd({ name, isUsers }: Unit): Promise<boolean | null> {
  const args = [isUsers ? '--user' : '--system', 'show', '--property=Delegate,LoadState', '--', name];
  const { stdout } = await promisify(execFile)('systemctl', args, { timeout: SYSTEMCTL_TIMEOUT_MS }).catch(() => ({
    stdout: '',
  }));
  return /^LoadState=(?!not-found)/m.test(stdout) ? /^Delegate=yes$/m.test(stdout) : null;
}
