import { readdir, realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { deviceNumberOf } from '../io/device-number.js';
import { readKernelFile } from '../io/kernel-file.js';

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
export async function blockDeviceOf(path: string, sysfs = '/sys'): Promise<BlockDevice | null> {
  return describe(join(sysfs, 'dev/block', await deviceNumberOf(path)), 0);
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
