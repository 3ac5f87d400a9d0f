// POSIX ACLs, as Linux keeps them in extended attributes: a version, then for each entry a tag, its rights and an id.
import { constants } from 'node:os';
import { getSystemErrorName } from 'node:util';
import { addon } from '../common/addon.js';
import { fileError } from '../common/errors.js';
import { encodePath } from '../common/paths.js';

const NAMES = { access: 'system.posix_acl_access', default: 'system.posix_acl_default' } as const;
const KINDS = ['access', 'default'] as const;
const HEADER_BYTES = 4;
const ENTRY_BYTES = 8;
const TAG = { user: 0x02, owningGroup: 0x04, group: 0x08, mask: 0x10, other: 0x20 };
const { ENODATA, ENOTSUP, ENOENT, ENOTDIR, EINVAL } = constants.errno;

interface Calls {
  getAttribute(path: Buffer, name: string): Buffer | number;
  setAttribute(fd: number, name: string, value: Buffer): number;
  removeAttribute(fd: number, name: string): number;
}

/** Each in hex. `default` is what a directory hands down to new files. */
export interface Acl {
  readonly access?: string | undefined;
  readonly default?: string | undefined;
}

/** Undefined where there is none, or the file has gone. */
export function readAcl(location: string, kind: keyof Acl): string | undefined {
  const value = addon<Calls>().getAttribute(encodePath(location), NAMES[kind]);
  if (typeof value !== 'number') return value.toString('hex');
  if ([ENODATA, ENOTSUP, ENOENT, ENOTDIR].includes(-value)) return undefined;
  throw fileError(systemError(value, 'getxattr'), `read the ACL of ${location}`);
}

/** The widest mode that without the ACL gives nobody more than they have with it. With one, the group's bits are its mask. */
export function modeWithout(access: string | undefined, mode: number): number {
  if (access === undefined) return mode;
  const value = Buffer.from(access, 'hex');
  const least = new Map<number, number>();
  for (let at = HEADER_BYTES; at + ENTRY_BYTES <= value.length; at += ENTRY_BYTES) {
    const tag = value.readUInt16LE(at);
    least.set(tag, (least.get(tag) ?? 0o7) & value.readUInt16LE(at + 2));
  }
  const mask = least.get(TAG.mask) ?? 0o7;
  const leastOf = (tag: number): number => (least.has(tag) ? (least.get(tag) as number) & mask : 0o7);
  // A named user may be in the file's group, and anyone who is named would count among the others.
  const group = leastOf(TAG.owningGroup) & leastOf(TAG.user);
  const other = (least.get(TAG.other) ?? 0) & leastOf(TAG.user) & leastOf(TAG.group);
  return (mode & ~0o77) | (group << 3) | other;
}

/** Takes away what an open file has inherited, or had before. */
export function removeAcl(fd: number, kind: keyof Acl): void {
  const outcome = addon<Calls>().removeAttribute(fd, NAMES[kind]);
  if (![0, ENODATA, ENOTSUP].includes(-outcome)) throw systemError(outcome, 'fremovexattr');
}

/** Sets the mode's permission bits too. Where the file system has no ACLs, or not these ids, the file stays as it is. */
export function writeAcl(fd: number, acl: Acl): void {
  for (const kind of KINDS) {
    const value = acl[kind];
    const outcome = value === undefined ? 0 : addon<Calls>().setAttribute(fd, NAMES[kind], Buffer.from(value, 'hex'));
    if (![0, ENOTSUP, EINVAL].includes(-outcome)) throw systemError(outcome, 'fsetxattr');
  }
}

function systemError(negatedErrno: number, syscall: string): Error {
  const code = getSystemErrorName(negatedErrno);
  return Object.assign(new Error(`${code}, ${syscall}`), { code, syscall });
}
