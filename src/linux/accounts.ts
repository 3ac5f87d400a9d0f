import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { isAbsolute } from 'node:path';
import { readKernelFile } from './kernel-file.js';

const DATABASES = { user: '/etc/passwd', group: '/etc/group' };
type Kind = keyof typeof DATABASES;

/** The local name of a user or group id. An id need not have one. */
export function accountName(kind: Kind, id: number): string | null {
  return accounts(kind).find((fields) => fields[2] === String(id))?.[0] ?? null;
}

export function accountId(kind: Kind, name: string | null): number | null {
  const id = accounts(kind).find((fields) => fields[0] === name)?.[2];
  return id === undefined ? null : Number(id);
}

function accounts(kind: Kind): string[][] {
  return readKernelFile(DATABASES[kind])
    .split('\n')
    .map((line) => line.split(':'));
}

export function accountHome(uid: number): string | null {
  return accounts('user').find((fields) => fields[2] === String(uid))?.[5] ?? null;
}

/** This user's home. Null in a container whose user has neither HOME nor an account, and for a HOME that is relative. */
export function ownHome(): string | null {
  try {
    const home = homedir();
    return isAbsolute(home) ? home : null;
  } catch {
    return null;
  }
}

/** The groups that list this user as a member. */
function groupsOf(uid: number): number[] {
  const name = accountName('user', uid);
  if (!name) return [];
  return accounts('group').flatMap(([, , id, members]) => (members?.split(',').includes(name) ? Number(id) : []));
}

/** util-linux's. BusyBox has one in /bin, which cannot change the user. */
const SETPRIV = '/usr/bin/setpriv';

interface Ids {
  readonly uid: number;
  readonly gid: number;
}

/**
 * What root spawns to run a program as `user`, with that user's other groups, as a service has them. They may be its
 * only way to a key or a repository, and `spawn` drops them all when it is given ids. Null runs it as this user.
 */
export function runAs(
  user: Ids | null,
  program: string,
  args: readonly string[],
): { program: string; args: readonly string[]; ids: Ids | null } {
  const groups = user ? groupsOf(user.uid).filter((gid) => gid !== user.gid) : [];
  if (!user || groups.length === 0 || !existsSync(SETPRIV)) return { program, args, ids: user };
  const become = [`--reuid=${user.uid}`, `--regid=${user.gid}`, `--groups=${groups.join(',')}`];
  return { program: SETPRIV, args: [...become, '--', program, ...args], ids: null };
}
