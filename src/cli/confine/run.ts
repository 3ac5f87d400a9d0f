import { totalmem } from 'node:os';
import { join } from 'node:path';
import { toBackupError } from '../../common/errors.js';
import { isWithin, resolveExisting } from '../../common/paths.js';
import type { JobOptions } from '../../common/progress.js';
import { startTimeout } from '../../job/job.js';
import { blockDeviceOf } from '../../linux/block-device.js';
import type { Limit } from '../../linux/cgroups/cgroup-limits.js';
import { type ConfineOptions, confine } from '../../linux/cgroups/confine.js';
import { JOB_WEIGHT } from '../../linux/cgroups/systemd.js';
import { listMounts } from '../../linux/mounts.js';
import { detectStripe, type Stripe } from '../../linux/stripe.js';
import { linkedTablespaces } from '../../postgres/tablespace-links.js';
import { defaultRepositoryPath } from '../../repository/host-state.js';
import { locationOf } from '../../repository/input.js';
import {
  bytesNeeded,
  COPIED_OBJECTS,
  DEFAULT_SHARE_OF_MEMORY,
  FETCHES,
  MEMORY_USE,
  type MemoryUse,
  readsFor,
} from '../../workers/memory-plan.js';
import type { Outcome } from '../command.js';
import type { Settings } from '../options/options.js';
import { formatBytes, formatDuration, formatTable } from '../output/format.js';

/** Few hosts can give these, and nobody asked for them by name, so their absence is no warning. */
const OFTEN_ABSENT = ['IOWeight', 'IOSchedulingClass'];

/** Runs a command with this process inside a transient unit, and adds to its outcome what held there. */
export async function runConfined(
  command: ConfinedCommand,
  job: JobOptions,
  run: () => Promise<Outcome>,
): Promise<Outcome> {
  const plan = await planConfinement(command);
  const { unit, manager, limits, finish } = await confine({ ...plan, signal: job.signal }).catch((error: unknown) => {
    throw toBackupError(error, job.signal);
  });
  const gaps = limits
    .filter(({ name, inForce }) => !inForce && !OFTEN_ABSENT.includes(name))
    .map((limit) => `${titleOf(limit)} is not in force: ${limit.note}`);
  for (const gap of gaps) job.onWarning?.(gap);

  const outcome = await untilTheKill(run(), plan);
  const peak = finish();
  const warnings = [...gaps, ...(outcome.warnings ?? [])];
  const confinement = { unit, manager, limits, memoryPeak: peak };
  const rows = limits.map((limit) => [titleOf(limit), describeLimit(limit)]);
  if (peak) rows.push(['peak memory', `${formatBytes(peak.bytes)}, from ${peak.from}`]);
  return {
    ...outcome,
    result: { ...outcome.result, warnings, confinement },
    lines: [...outcome.lines, '', `Confined in ${unit} (${manager})`, ...formatTable(rows).map((row) => `  ${row}`)],
    warnings,
  };
}

/** A job that is stuck in its clean-up still gets to report, which after systemd's SIGKILL it could not. */
function untilTheKill(running: Promise<Outcome>, { runtimeMaxSeconds, stopSeconds }: ConfineOptions): Promise<Outcome> {
  if (runtimeMaxSeconds === undefined) return running;
  return new Promise((resolve, reject) => {
    const hint = 'it could not clean up either; check the disk and the repository, and run it again';
    const afterMs = (runtimeMaxSeconds + stopSeconds / 2) * 1000;
    running.then(resolve, reject).finally(startTimeout(afterMs, { startedAtMs: performance.now(), hint }, reject));
  });
}

function titleOf({ name, device }: Limit): string {
  return device === undefined ? name : `${name} on ${device}`;
}

function describeLimit({ name, inForce, value, note }: Limit): string {
  if (!inForce) return `not in force: ${note}`;
  const spelled: Record<string, string> = {
    MemoryHigh: formatBytes(Number(value)),
    IOReadBandwidthMax: `${formatBytes(Number(value))}/s`,
    IOReadIOPSMax: `${value} requests/s, as the kernel splits the reads`,
    RuntimeMaxSec: formatDuration(Number(value)),
  };
  return `${spelled[name] ?? value}${note ? `, ${note}` : ''}`;
}

export interface ConfinedCommand {
  readonly commandName: string;
  readonly args: readonly string[];
  readonly settings: Settings;
}

const MIB = 2 ** 20;
const NICE = 19;
/** After --timeout, so that the job's own clean stop comes first. */
const CLEAN_STOP_SECONDS = 60;
const SIGTERM_TO_SIGKILL_SECONDS = 90;
/** Under less, the kernel would stall the process before it could refuse a --max-memory that is too small. */
const MEMORY_HIGH_BYTES_MIN = 128 * MIB;
/** The default budget is a plan and no promise, and a process above memory.high with no swap all but stops. */
const DEFAULT_HEADROOM = 1.5;

/** The kernel's limits for a command. They stand behind those that the process keeps, and should not bind first. */
export async function planConfinement(command: ConfinedCommand): Promise<ConfineOptions> {
  const { commandName, settings } = command;
  const { maxReadRate, maxReadIops, timeout } = settings;
  const isPush = commandName === 'push';
  const paths = isPush ? await sourcePaths(command.args[0] ?? '') : await repositoryPaths(command);
  const places = await Promise.all(
    paths.map(async (path) => ({
      path,
      device: await blockDeviceOf(path),
      stripe: await detectStripe(path),
    })),
  );
  const fetchBytes = (commandName === 'copy' ? COPIED_OBJECTS : FETCHES).bufferBytes;
  // The kernel counts every piece that it cuts a read into, and one more where the read starts inside a chunk.
  const requestsPerRead = places.map(({ device, stripe }) => {
    const readBytes = isPush ? readsFor({ readSize: settings.readSize }, stripe).readSize : fetchBytes;
    return device ? Math.ceil(readBytes / device.requestBytes) + 1 : 1;
  });
  const stripes = places.map(({ stripe }) => stripe);
  return {
    description: `direct-backup ${commandName}`,
    places,
    memoryHighBytes: memoryHighOf(command, stripes),
    readBytesPerSecond: maxReadRate && Math.ceil(maxReadRate),
    readIops: maxReadIops && maxReadIops * Math.max(1, ...requestsPerRead),
    cpuWeight: JOB_WEIGHT,
    ioWeight: JOB_WEIGHT,
    nice: NICE,
    runtimeMaxSeconds: timeout && Math.ceil(timeout / 1000) + CLEAN_STOP_SECONDS,
    stopSeconds: SIGTERM_TO_SIGKILL_SECONDS,
  };
}

/** DIR, its tablespaces and WAL, and the disks that are mounted inside them. */
async function sourcePaths(dir: string): Promise<string[]> {
  const { existing, real } = await resolveExisting(dir);
  // The push itself says what is wrong with DIR.
  if (existing !== real) return [existing];
  const roots = [real, ...linkedTablespaces(real), (await resolveExisting(join(real, 'pg_wal'))).existing];
  const inside = listMounts().filter(
    ({ point, source }) => source.startsWith('/dev/') && roots.some((root) => isWithin(point, root)),
  );
  return [...new Set([...roots, ...inside.map(({ point }) => point)])];
}

async function repositoryPaths({ commandName, settings: { repo = [], to } }: ConfinedCommand): Promise<string[]> {
  const urls = repo.length > 0 ? [...repo] : [defaultRepositoryPath()];
  if (commandName === 'copy' && to) urls.push(to);
  const locations = urls.map(locationOf);
  const paths = locations.flatMap((location) => (location.kind === 'directory' ? location.path : []));
  // One that cannot be reached is not read either, and must not keep the others from their turn.
  const found = await Promise.all(paths.map((path) => resolveExisting(path).catch(() => null)));
  return found.flatMap((place) => place?.existing ?? []);
}

function memoryHighOf(command: ConfinedCommand, stripes: readonly (Stripe | null)[]): number {
  const { maxMemory, readers = 1 } = command.settings;
  if (maxMemory !== undefined) return Math.max(Math.ceil(maxMemory), MEMORY_HIGH_BYTES_MIN);
  // The default budget gives way to what one worker, or each of --readers, needs.
  const needs = memoryUsesOf(command, stripes).map((use) => Math.min(bytesNeeded(use, readers), totalmem()));
  // Of all the memory, because a limit on the cgroup that the process is about to leave will not bound its budget.
  const bytes = Math.max(totalmem() * DEFAULT_SHARE_OF_MEMORY, MEMORY_HIGH_BYTES_MIN, ...needs);
  return Math.ceil((bytes * DEFAULT_HEADROOM) / MIB) * MIB;
}

function memoryUsesOf({ commandName, settings }: ConfinedCommand, stripes: readonly (Stripe | null)[]): MemoryUse[] {
  const { readSize, repo } = settings;
  if (commandName === 'push')
    return stripes.map((stripe) => MEMORY_USE.push(readsFor({ readSize }, stripe), repo?.length));
  return [
    commandName === 'verify' || commandName === 'copy' ? MEMORY_USE[commandName]() : MEMORY_USE.restore(repo?.length),
  ];
}
