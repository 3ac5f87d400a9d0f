import { readdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { fileError } from '../common/errors.js';
import { encodePath, isWithin, resolveLinks } from '../common/paths.js';
import { kernelRoots, readKernelFile } from './kernel-file.js';
import { listMounts } from './mounts.js';

/** A whole disk, array or volume; never a partition, whose number `io.max` refuses. */
export interface BlockDevice {
  /** The kernel's name, such as `md0`. */
  readonly name: string;
  /** `MAJOR:MINOR`. */
  readonly number: string;
  /** Such as `bfq`. Arrays and volumes have `none`: the one that matters is on their drives. */
  readonly scheduler: string;
  /** The kernel may split a longer read into several requests. */
  readonly requestBytes: number;
  /** The devices that it is made of. */
  readonly members: readonly BlockDevice[];
}

const STACK_DEPTH_MAX = 16;
const PAGE_BYTES = 4096;
/** One bio holds 256 pages. */
const BIO_BYTES = 256 * PAGE_BYTES;

/** The device that holds `path`. Null where there is none, as on NFS, ZFS or tmpfs. */
export async function blockDeviceOf(path: string): Promise<BlockDevice | null> {
  return describe(join(kernelRoots.sys, 'dev/block', await deviceNumberOf(path)), 0);
}

/** The drives at the bottom of a device, which for a plain disk is itself. */
export function drivesOf(device: BlockDevice): BlockDevice[] {
  return device.members.length === 0 ? [device] : distinctDevices(device.members.flatMap(drivesOf));
}

/** The drives under all of these places, each once. */
export function drivesUnder(places: readonly { readonly device: BlockDevice | null }[]): BlockDevice[] {
  return distinctDevices(places.flatMap(({ device }) => (device ? drivesOf(device) : [])));
}

/** The device, and those below it through which all of its I/O passes. A cap on any of them holds for it. */
export function carriersOf(device: BlockDevice): BlockDevice[] {
  const [only, ...others] = device.members;
  return only && others.length === 0 ? [device, ...carriersOf(only)] : [device];
}

export function distinctDevices(devices: readonly BlockDevice[]): BlockDevice[] {
  return [...new Map(devices.map((device) => [device.number, device])).values()];
}

async function describe(link: string, depth: number): Promise<BlockDevice | null> {
  const target = await realpath(link).catch(() => null);
  if (target === null || depth > STACK_DEPTH_MAX) return null;
  const directory = readKernelFile(join(target, 'partition')) ? dirname(target) : target;
  const read = (name: string): string => readKernelFile(join(directory, name));
  const names = await readdir(join(directory, 'slaves')).catch(() => []);
  const members = await Promise.all(names.map((name) => describe(join(directory, 'slaves', name), depth + 1)));
  const requestLimits = [
    Number(read('queue/max_sectors_kb')) * 1024,
    Number(read('queue/max_segments')) * PAGE_BYTES,
    // A striped device cuts a read at every chunk.
    names.length > 1 && Number(read('queue/minimum_io_size')) > PAGE_BYTES ? Number(read('queue/minimum_io_size')) : 0,
  ];
  return {
    name: basename(directory),
    number: read('dev'),
    scheduler: /\[(.+)\]/.exec(read('queue/scheduler'))?.[1] ?? 'none',
    requestBytes: Math.min(BIO_BYTES, ...requestLimits.filter((bytes) => bytes > 0)),
    members: distinctDevices(members.filter((member) => member !== null)),
  };
}

/** `MAJOR:MINOR` of the device that holds `path`. The major is 0 where there is no block device. */
export async function deviceNumberOf(path: string): Promise<string> {
  try {
    const { major, minor } = splitDevice(await deviceOf(path));
    return `${major}:${minor}`;
  } catch (error) {
    throw fileError(error, `find the device of ${path}`);
  }
}

/** By the bit layout of major(3) and minor(3). */
export function splitDevice(device: bigint): { major: number; minor: number } {
  return {
    major: Number(((device >> 8n) & 0xfffn) | ((device >> 32n) & 0xfffff000n)),
    minor: Number((device & 0xffn) | ((device >> 12n) & 0xffffff00n)),
  };
}

async function deviceOf(path: string): Promise<bigint> {
  const { dev } = await stat(encodePath(path), { bigint: true });
  if (splitDevice(dev).major !== 0) return dev;
  // btrfs gives its files an anonymous device number, and only the mount names the real one.
  const real = await resolveLinks(path);
  const mounts = listMounts().filter(({ point }) => isWithin(real, point));
  const source = mounts.sort((a, b) => a.point.length - b.point.length).at(-1)?.source;
  const node = source?.startsWith('/dev/') ? await stat(source, { bigint: true }).catch(() => null) : null;
  return node?.isBlockDevice() ? node.rdev : dev;
}
