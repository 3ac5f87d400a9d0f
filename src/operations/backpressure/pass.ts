import { readFile, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { hostStatePath, makeStateDirectory } from '../../repository/host-state.js';
import type { Service, Usage } from './cgroups/service.js';
import { AT_REST, type Controller, control, type Observation } from './control/controller.js';
import type { Policy } from './control/policy.js';
import { countSince, readBacklog, type WalBacklog } from './wal-backlog.js';

/** A look that is older than this says nothing about now. A timer may run less often than the interval says. */
const STALE = { intervals: 10, seconds: 600 };
/** A first look goes by the status files of this many intervals. */
const FIRST_LOOK_INTERVALS = 4;

export type ServerState = 'primary' | 'in recovery' | 'stopped';

export function stateOf({ control }: DataDirectory, service: Service | null): ServerState {
  if (!service) return 'stopped';
  return control.state.includes('recovery') ? 'in recovery' : 'primary';
}

/** Looks at the cluster and decides. It changes nothing. */
export async function takePass(
  cluster: DataDirectory,
  service: Service | null,
  saved: SavedState | null,
  policy: Policy,
): Promise<SavedState> {
  const atMs = Date.now();
  const backlog = await readBacklog(cluster);
  const usage = service?.usage() ?? null;
  const now = { atMs, backlog, usage, cgroupDirectory: service?.cgroupDirectory ?? null };
  const ageSeconds = (atMs - (saved?.atMs ?? 0)) / 1000;
  const isFresh = ageSeconds >= 0 && ageSeconds < Math.max(STALE.seconds, STALE.intervals * policy.intervalSeconds);
  const last = isFresh ? saved : null;
  const segmentBytes = cluster.control.walSegmentSize;
  const { made, drained, ...changes } = last ? changesBetween(last, now) : await firstLook(cluster, atMs, policy);
  const seen: Observation = {
    ...changes,
    segmentBytes,
    madeBytes: made * segmentBytes,
    drainedBytes: drained * segmentBytes,
    backlogSegments: backlog.segments,
    roomBytes: backlog.roomBytes,
    reserveBytes: backlog.reserveBytes,
    runningClients: service?.runningClients ?? 0,
    stalledSeconds: service?.stalledSeconds() ?? 0,
  };
  const controller = control(last?.controller ?? atRest(saved?.controller), seen, policy);
  if (stateOf(cluster, service) !== 'in recovery') return { ...now, controller };
  const decision = { ...AT_REST.decision, reason: 'the server is in recovery, where no client writes WAL' };
  return { ...now, controller: { ...atRest(controller), rates: controller.rates, decision } };
}

/** With no cap in force, and only the baseline remembered. */
export function atRest(controller: Controller | undefined): Controller {
  return { ...AT_REST, peakWriteBytesPerSecond: controller?.peakWriteBytesPerSecond ?? 0 };
}

/** `made` and `drained` are in segments. */
type Changes = Pick<Observation, 'seconds' | 'clientCpuSeconds' | 'writtenBytes'> & { made: number; drained: number };

function changesBetween(last: SavedState, now: Omit<SavedState, 'controller'>): Changes {
  // The kernel's counters start again with the service, and the immune group's whenever it is made.
  const growth = (count: (state: Omit<SavedState, 'controller'>) => number | null | undefined): number | null => {
    const [from, to] = [count(last) ?? null, count(now) ?? null];
    return from === null || to === null || to < from ? null : to - from;
  };
  const waiting = now.backlog.segments - last.backlog.segments;
  const made = Math.max(growth(({ backlog }) => backlog.newest) ?? 0, waiting);
  const cpuSeconds = growth(({ usage }) => usage?.cpuSeconds);
  const immuneSeconds = growth(({ usage }) => usage?.immuneCpuSeconds) ?? 0;
  return {
    seconds: (now.atMs - last.atMs) / 1000,
    made,
    drained: made - waiting,
    clientCpuSeconds: cpuSeconds === null ? null : Math.max(0, cpuSeconds - immuneSeconds),
    writtenBytes: growth(({ usage }) => usage?.writeBytes),
  };
}

async function firstLook(cluster: DataDirectory, atMs: number, { intervalSeconds }: Policy): Promise<Changes> {
  const seconds = FIRST_LOOK_INTERVALS * intervalSeconds;
  return { seconds, ...(await countSince(cluster, atMs - seconds * 1000)), clientCpuSeconds: null, writtenBytes: null };
}

// What one pass leaves for the next, which under a timer is another process.

/** Raised whenever the shape changes. What does not match is forgotten, which costs one interval's knowledge. */
const VERSION = 1;

export interface SavedState {
  readonly atMs: number;
  readonly backlog: WalBacklog;
  readonly usage: Usage | null;
  readonly cgroupDirectory: string | null;
  readonly controller: Controller;
}

export async function loadState(dir: string): Promise<SavedState | null> {
  try {
    const { version, memory } = JSON.parse(await readFile(hostStatePath('backpressure', dir), 'utf8'));
    return version === VERSION ? memory : null;
  } catch {
    return null;
  }
}

export async function saveState(dir: string, memory: SavedState): Promise<void> {
  const path = hostStatePath('backpressure', dir);
  await makeStateDirectory(dirname(path));
  await writeFile(`${path}.new`, JSON.stringify({ version: VERSION, dir, memory }), { mode: 0o600 });
  await rename(`${path}.new`, path);
}
