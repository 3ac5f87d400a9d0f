import { totalmem } from 'node:os';
import { join } from 'node:path';
import { hasCode } from '../errors.js';
import { blockDeviceOf } from '../host/block-device.js';
import type { ConfineOptions } from '../host/confine.js';
import { resolveExisting } from '../host/resolve-existing.js';
import { JOB_WEIGHT } from '../host/systemd.js';
import { listMounts } from '../io/mounts.js';
import { isWithin } from '../io/path-bytes.js';
import { detectStripe, type Stripe } from '../io/stripe.js';
import {
  COPIED_OBJECTS,
  DEFAULT_SHARE_OF_MEMORY,
  FETCHES,
  planCopyLanes,
  planLanes,
  planRestoreLanes,
  planVerifyLanes,
} from '../pipeline/budget.js';
import { locationOf } from '../pipeline/repository-input.js';
import { linkedTablespaces } from '../postgres/tablespace-links.js';
import { defaultRepositoryPath } from '../repository/host-state.js';
import type { Settings } from './options.js';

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
const NEED_SEARCH_STEP = 1.1;

/** The kernel's limits for a command. They stand behind those that the process keeps, and should not bind first. */
export async function planConfinement(command: ConfinedCommand, sysfs = '/sys'): Promise<ConfineOptions> {
  const { commandName, settings } = command;
  const { maxReadRate, maxReadIops, timeout } = settings;
  const isPush = commandName === 'push';
  const paths = isPush ? await sourcePaths(command.args[0] ?? '') : await repositoryPaths(command);
  const places = await Promise.all(
    paths.map(async (path) => ({
      path,
      device: await blockDeviceOf(path, sysfs),
      stripe: await detectStripe(path, { sysfs }),
    })),
  );
  const fetchBytes = (commandName === 'copy' ? COPIED_OBJECTS : FETCHES).bufferBytes;
  // The kernel counts every piece that it cuts a read into, and one more where the read starts inside a chunk.
  const requestsPerRead = places.map(({ device, stripe }) => {
    const readBytes = isPush ? planLanes({ readSize: settings.readSize }, stripe).readSize : fetchBytes;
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

function memoryHighOf({ commandName, settings }: ConfinedCommand, stripes: readonly (Stripe | null)[]): number {
  if (settings.maxMemory !== undefined) return Math.max(Math.ceil(settings.maxMemory), MEMORY_HIGH_BYTES_MIN);
  // Of all the memory, because a limit on the cgroup that the process is about to leave will not bound its budget.
  let bytes = Math.max(totalmem() * DEFAULT_SHARE_OF_MEMORY, MEMORY_HIGH_BYTES_MIN);
  while (bytes < totalmem() && !isEnough(commandName, { ...settings, maxMemory: Math.ceil(bytes) }, stripes)) {
    bytes *= NEED_SEARCH_STEP;
  }
  return Math.ceil((bytes * DEFAULT_HEADROOM) / MIB) * MIB;
}

/** The default budget gives way to what one lane, or each of --readers, needs. The planners know how much that is. */
function isEnough(commandName: string, settings: Settings, stripes: readonly (Stripe | null)[]): boolean {
  try {
    const repositories = settings.repo?.length;
    if (commandName === 'push') for (const stripe of stripes) planLanes(settings, stripe, 'direct', repositories);
    else if (commandName === 'verify') planVerifyLanes(settings);
    else if (commandName === 'copy') planCopyLanes(settings);
    else planRestoreLanes(settings, 0, repositories);
    return true;
  } catch (error) {
    if (hasCode(error, 'USAGE')) return false;
    throw error;
  }
}
