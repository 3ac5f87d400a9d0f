import { existsSync } from 'node:fs';
import { groupsOf } from './accounts.js';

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
