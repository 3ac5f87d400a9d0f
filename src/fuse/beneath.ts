import { encodePath, isWithin } from '../common/paths.js';

/** A mount point, and a descriptor of the directory that was there before. */
export interface Covered {
  readonly point: string;
  readonly fd: number;
}

/** The way to a file that goes past the mounts, to what lies beneath them. */
export function beneath(covered: readonly Covered[], location: string): string {
  const cover = covered.find(({ point }) => isWithin(location, point));
  return cover ? `/proc/self/fd/${cover.fd}/.${location.slice(cover.point.length)}` : location;
}

export function bytesBeneath(covered: readonly Covered[], location: string): Buffer {
  return encodePath(beneath(covered, location));
}
