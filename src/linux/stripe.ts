import { readdir, realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { deviceNumberOf } from './block-device.js';
import { kernelRoots, readKernelFile } from './kernel-file.js';

/** How an array spreads data. A read of `chunkSize * dataDrives` bytes keeps every drive busy. */
export interface Stripe {
  /** Bytes on one drive before the next takes over. */
  readonly chunkSize: number;
  /** Drives that hold different data in one stripe, so without mirrors and parity. */
  readonly dataDrives: number;
  /** The kernel's name for the striped device, such as `md0`. */
  readonly device?: string;
  /** The md level, such as `raid0`; `striped` for LVM and hardware arrays, which only report their sizes. */
  readonly layout?: string;
}

const MAX_STACK_DEPTH = 16;
// Single drives report preferred sizes too, such as 4 KiB and 128 KiB. Only these look like an array's.
const MIN_HARDWARE_CHUNK_BYTES = 32 * 1024;
// A controller stripes over no more. A Ceph volume's 64 KiB and 4 MiB, passed on by a hypervisor say, would make 64.
const MAX_HARDWARE_DRIVES = 32;
/** Its sizes are those of an allocation and of an object, and say nothing of drives. */
const CEPH_VOLUME = /^rbd\d+$/;

/** The stripe of the device that holds `path`. Null for one disk, a mirror, no block device, or no sysfs. */
export async function detectStripe(path: string, options: { readonly sysfs?: string } = {}): Promise<Stripe | null> {
  const device = await deviceNumberOf(path);
  return stripeOf(join(options.sysfs ?? kernelRoots.sys, 'dev/block', device), 0);
}

async function stripeOf(link: string, depth: number): Promise<Stripe | null> {
  const target = await realpath(link).catch(() => null);
  if (target === null || depth > MAX_STACK_DEPTH) return null;
  // A partition has no md/, queue/ or slaves/ of its own.
  const device = readKernelFile(join(target, 'partition')) ? dirname(target) : target;
  if (CEPH_VOLUME.test(basename(device))) return null;
  const array = mdStripe(device);
  if (array) return array;

  const members = await readdir(join(device, 'slaves')).catch(() => []);
  const below = await Promise.all(members.map((name) => stripeOf(join(device, 'slaves', name), depth + 1)));
  const inherited = below.find((stripe) => stripe !== null) ?? null;
  const reported = reportedStripe(device, members.length);
  // A device on one other, such as a linear or encrypted volume, only passes on that one's stripe.
  return members.length === 1 ? (inherited ?? reported) : (reported ?? inherited);
}

function mdStripe(device: string): Stripe | null {
  // During a reshape these files read "new (old)".
  const read = (name: string): number => Number.parseInt(readKernelFile(join(device, 'md', name)), 10);
  const layout = readKernelFile(join(device, 'md/level'));
  const chunkSize = read('chunk_size');
  const dataDrives = mdDataDrives(layout, read('raid_disks'), read('layout'));
  return chunkSize > 0 && dataDrives > 1 ? { chunkSize, dataDrives, device: basename(device), layout } : null;
}

function mdDataDrives(level: string, drives: number, layoutCode: number): number {
  switch (level) {
    case 'raid0':
      return drives;
    case 'raid4':
    case 'raid5':
      return drives - 1;
    case 'raid6':
      return drives - 2;
    case 'raid10': {
      // Near copies share a stripe. Far copies, and near ones that do not divide the drives, leave data on all.
      const nearCopies = layoutCode & 0xff;
      return drives % nearCopies === 0 ? drives / nearCopies : drives;
    }
    default:
      return 1;
  }
}

function reportedStripe(device: string, memberCount: number): Stripe | null {
  const chunkSize = Number(readKernelFile(join(device, 'queue/minimum_io_size')));
  const dataDrives = Number(readKernelFile(join(device, 'queue/optimal_io_size'))) / chunkSize;
  if (!Number.isInteger(dataDrives) || dataDrives < 2) return null;
  // A device with members repeats their sizes, and each member has been judged for itself.
  const looksLikeHardwareArray =
    memberCount === 0 && chunkSize >= MIN_HARDWARE_CHUNK_BYTES && dataDrives <= MAX_HARDWARE_DRIVES;
  if (dataDrives > memberCount && !looksLikeHardwareArray) return null;
  return { chunkSize, dataDrives, device: basename(device), layout: 'striped' };
}
