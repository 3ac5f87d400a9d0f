import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { BackupError, hasCode, messageOf } from '../../common/errors.js';
import { OWN_SCOPE_PREFIX } from '../resources.js';
import { type Cgroup, findCgroup } from './cgroup.js';
import { type Manager, managerOf } from './systemd.js';

/** A unit's property as busctl takes it. */
export type Property = readonly [name: string, signature: string, ...values: (string | number)[]];

export interface Scope {
  readonly unit: string;
  readonly manager: Manager;
  readonly cgroup: Cgroup;
}

const SYSTEMD = 'org.freedesktop.systemd1';
const SYSTEMD_PATH = '/org/freedesktop/systemd1';
const MOVE_TIMEOUT_MS = 25_000;
const MOVE_POLL_MS = 10;
const WITHOUT = 'leave out --confine: the process keeps its caps by itself';

/**
 * Moves this very process into a new transient scope. With no second process, there are no signals, exit codes or
 * streams to pass on, and systemd never sees the command line or the environment.
 */
export async function enterScope(properties: readonly Property[], signal: AbortSignal | undefined): Promise<Scope> {
  const origin = findCgroup();
  if (!origin) {
    throw failure('this host does not use cgroup v2', `boot with systemd.unified_cgroup_hierarchy=1, or ${WITHOUT}`);
  }
  const unit = `${OWN_SCOPE_PREFIX}${process.pid}-${randomBytes(4).toString('hex')}.scope`;
  const refusals: string[] = [];
  // The system's manager comes first, because a user's seldom has the io controller.
  for (const manager of process.getuid?.() === 0 ? (['system'] as const) : (['system', 'user'] as const)) {
    try {
      await startScope(manager, unit, [...properties, ...(await tiesTo(origin, manager))]);
    } catch (error) {
      signal?.throwIfAborted();
      if (hasCode(error, 'ENOENT')) throw failure('busctl, a part of systemd, is not on the PATH', WITHOUT);
      refusals.push(`the ${manager} manager: ${complaintOf(error)}`);
      continue;
    }
    return { unit, manager, cgroup: await awaitMove(unit, signal) };
  }
  const remedy =
    process.getuid?.() === 0
      ? 'check that systemd 244 or later and D-Bus are running'
      : 'have root start a manager for this user (loginctl enable-linger USER, with dbus-user-session installed)';
  throw failure(`systemd made no unit (${refusals.join('; ')})`, `${remedy}, or ${WITHOUT}`);
}

/** A unit's number or word, as systemd has it now. Empty if it cannot be read. */
export async function unitProperty(manager: Manager, unit: string, name: string): Promise<string> {
  const label = unit.replace(/^\d|[^A-Za-z0-9]/g, (character) => `_${character.charCodeAt(0).toString(16)}`);
  const face = `${SYSTEMD}.${unit.endsWith('.scope') ? 'Scope' : 'Service'}`;
  const reply = await busctl(manager, ['get-property', SYSTEMD, `${SYSTEMD_PATH}/unit/${label}`, face, name]).catch(
    () => '',
  );
  return /^\w "?([^"\n]*)/.exec(reply)?.[1] ?? '';
}

async function startScope(manager: Manager, unit: string, properties: readonly Property[]): Promise<void> {
  const all: Property[] = [['PIDs', 'au', 1, process.pid], ['CollectMode', 's', 'inactive-or-failed'], ...properties];
  const method = [SYSTEMD, SYSTEMD_PATH, `${SYSTEMD}.Manager`, 'StartTransientUnit', 'ssa(sv)a(sa(sv))'];
  await busctl(manager, ['call', ...method, unit, 'fail', all.length, ...all.flat(), 0]);
}

/** Stopping a service that started us, through a script say, must still stop us once we have left its cgroup. */
async function tiesTo({ path }: Cgroup, manager: Manager): Promise<Property[]> {
  const service = basename(path);
  if (!service.endsWith('.service') || managerOf(path) !== manager) return [];
  // cron and sshd leave their children running.
  if (!['control-group', 'mixed'].includes(await unitProperty(manager, service, 'KillMode'))) return [];
  // Units stop in the reverse of their order, so a service's main process is not signalled twice at once.
  return [
    ['PartOf', 'as', 1, service],
    ['Before', 'as', 1, service],
  ];
}

/** The call only queues a job. systemd writes the limits first, and then moves the process. */
async function awaitMove(unit: string, signal: AbortSignal | undefined): Promise<Cgroup> {
  for (const startedAtMs = performance.now(); performance.now() - startedAtMs < MOVE_TIMEOUT_MS; ) {
    const cgroup = findCgroup();
    if (cgroup && basename(cgroup.path) === unit) return cgroup;
    await sleep(MOVE_POLL_MS, undefined, { signal });
  }
  throw failure(`systemd did not move this process into ${unit}`, `see the journal for that unit, or ${WITHOUT}`);
}

async function busctl(manager: Manager, words: readonly (string | number)[]): Promise<string> {
  // cron and sudo do not set XDG_RUNTIME_DIR.
  const { PATH, DBUS_SESSION_BUS_ADDRESS, XDG_RUNTIME_DIR = `/run/user/${process.getuid?.()}` } = process.env;
  const args = [`--${manager}`, '--allow-interactive-authorization=no', '--', ...words.map(String)];
  const env = { PATH, DBUS_SESSION_BUS_ADDRESS, XDG_RUNTIME_DIR };
  return (await promisify(execFile)('busctl', args, { env })).stdout;
}

function complaintOf(error: unknown): string {
  const stderr = error instanceof Error && 'stderr' in error ? String(error.stderr).trim() : '';
  return (stderr || messageOf(error)).replaceAll('\n', ' ');
}

function failure(why: string, hint: string): BackupError {
  return new BackupError('CONFINEMENT_FAILED', `cannot confine the job: ${why}`, { hint });
}
