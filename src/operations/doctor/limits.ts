// What the kernel would do with the limits that a job can ask for. All of it is optional, so nothing here is a problem.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { drivesUnder } from '../../linux/block-device.js';
import { controllersOf, findCgroup, hasIoCost } from '../../linux/cgroups/cgroup.js';
import { hasSystemd } from '../../linux/cgroups/systemd.js';
import { idleClassGivesWay } from '../../linux/scheduling.js';
import { visiblePid } from '../../postgres/postmaster-pid.js';
import { hostProblem } from '../backpressure/cgroups/requirements.js';
import { Service } from '../backpressure/cgroups/service.js';
import { attempt, type Finding, ok, skipped, warning } from './finding.js';
import type { Place, Subject } from './subject.js';

/** Where the host is asked, and for whom. */
export interface LimitsHost {
  readonly hasSystemd: boolean;
  readonly uid: number;
}

const OWN_CAPS = '--max-read-rate, --max-read-iops and pacing work without it';
const LIMITS_BY_CONTROLLER = {
  memory: 'MemoryHigh',
  cpu: 'CPUWeight',
  io: 'IOWeight, IOReadBandwidthMax, IOReadIOPSMax',
} as const;

export async function checkLimits(
  { dir, cluster, postmaster, places }: Subject,
  signal: AbortSignal,
): Promise<Finding[]> {
  const host = { hasSystemd: hasSystemd(), uid: process.getuid?.() ?? 0 };
  return [
    ...(await attempt('scheduler', signal, () => checkSchedulers(places), warning)),
    ...(postmaster
      ? await attempt('cpu-priority', signal, () => checkCpuPriority(visiblePid(postmaster)), warning)
      : []),
    ...(await attempt('cgroup', signal, () => checkCgroup(places, host), warning)),
    ...(cluster ? await attempt('backpressure', signal, () => checkBackpressure(dir), warning) : []),
  ];
}

export function checkSchedulers(places: readonly Place[]): Finding {
  const drives = drivesUnder(places);
  if (drives.length === 0) {
    const message = 'the data is on no block device, so I/O priorities and weights would do nothing';
    return warning('scheduler', message, 'cap a backup with --max-read-rate or --max-read-iops');
  }
  const others = drives.filter(({ scheduler }) => scheduler !== 'bfq');
  if (others.length === 0) return ok('scheduler', 'every drive uses bfq, which honours I/O priorities and weights');
  const cgroup = findCgroup();
  const hasWeights = cgroup !== null && others.every(({ number }) => hasIoCost(cgroup, number));
  const named = others.map(({ name, scheduler }) => `${name} (${scheduler})`).join(', ');
  const commands = others.map(({ name }) => `echo bfq > /sys/block/${name}/queue/scheduler`).join('; ');
  return warning(
    'scheduler',
    `the idle I/O class ${hasWeights ? '' : 'and IOWeight '}of --confine would do nothing on ${named}`,
    `${OWN_CAPS}; for priorities too, at some cost on fast drives, run as root: modprobe bfq; ${commands}`,
  );
}

export function checkCgroup(places: readonly Place[], { hasSystemd, uid }: LimitsHost): Finding {
  const unavailable = (why: string, fix: string): Finding =>
    warning('cgroup', `--confine cannot work: ${why}`, `${OWN_CAPS}; to have it, ${fix}`);
  const cgroup = findCgroup();
  if (!cgroup) return unavailable('this host does not use cgroup v2', 'boot with systemd.unified_cgroup_hierarchy=1');
  if (!hasSystemd) return unavailable('systemd is not running', 'run the backup on a host with systemd 244 or later');
  const manager = join(cgroup.mountPoint, uid === 0 ? '' : `user.slice/user-${uid}.slice/user@${uid}.service`);
  if (!existsSync(manager)) {
    return unavailable('this user has no systemd manager', `run as root: loginctl enable-linger ${uid}`);
  }
  const present = controllersOf(manager);
  const missing = Object.entries(LIMITS_BY_CONTROLLER).filter(([controller]) => !present.includes(controller));
  if (missing.length > 0) {
    return warning(
      'cgroup',
      `under --confine, ${missing.map(([, limits]) => limits).join(', ')} would do nothing: there is no ${missing.map(([controller]) => controller).join(' or ')} controller`,
      uid === 0
        ? 'remove any cgroup_disable= from the kernel command line; in a container, have its runtime delegate cpu, io and memory'
        : 'run `systemctl edit user@.service` as root, add the lines [Service] and Delegate=cpu io memory, and restart it',
    );
  }
  const loose = places.filter(({ device }) => !device).map(({ path }) => path);
  if (loose.length === 0) return ok('cgroup', '--confine has the cpu, io and memory controllers of cgroup v2');
  const message = `under --confine, ${LIMITS_BY_CONTROLLER.io} would do nothing for ${loose.join(', ')}: no block device`;
  return warning('cgroup', message, 'rely on --max-read-rate and --max-read-iops, which the process also keeps itself');
}

/** A job chooses the class that suits, so neither needs a fix. */
function checkCpuPriority(serverPid: number | null): Finding {
  return ok(
    'cpu-priority',
    idleClassGivesWay(serverPid)
      ? 'started from here, a backup can use the idle CPU class, which gives way to the server at once'
      : 'started from here, the idle CPU class would not give way to the server, so a backup uses the batch class',
  );
}

async function checkBackpressure(dir: string): Promise<Finding> {
  const service = await Service.open(dir, { exemptUsers: [] });
  const obstacle = service ? service.problem : hostProblem();
  if (obstacle) return warning('backpressure', obstacle.message, `only if you want backpressure: ${obstacle.hint}`);
  if (!service) {
    const message = 'the host allows it, but no server process of this cluster can be seen';
    return skipped('backpressure', message, "start the server, and run this on the server's host or in its container");
  }
  if (service.uncappable.length === 0) {
    return ok('backpressure', `it could cap the clients' CPU, and their writes to ${service.devices.join(', ')}`);
  }
  return warning(
    'backpressure',
    `it could cap the clients' CPU, but not their writes to ${service.uncappable.join(', ')}: no block device`,
    'for a write cap too, keep those directories on a local disk with ext4 or XFS',
  );
}
