import { stat } from 'node:fs/promises';
import { fileError } from '../errors.js';
import { listMounts } from './mounts.js';
import { encodePath, isWithin } from './path-bytes.js';
import { resolveLinks } from './real-path.js';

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
