import { type Stats, statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { encodePath } from '../../../common/paths.js';
import { accountId } from '../../../linux/accounts.js';
import type { Summary } from '../../../repository/format/manifest.js';
import type { Entry } from '../../../repository/spans/file-list.js';
import type { Attributes } from '../worker/file-writer.js';

type Recorded = Pick<Entry, 'type' | 'mode' | 'uid' | 'gid' | 'mtimeNs' | 'acl'>;

export type AttributePolicy = (entry: Recorded) => Attributes;

const GROUP_ACCESS = 0o050;
const SET_GROUP_ID = 0o2000;

/**
 * A plain directory gets back what was recorded. A cluster gets the one owner and the modes that PostgreSQL insists
 * on. Neither is opened to anyone who could not read the original. `root` is the backup's entry for the directory itself.
 */
export function attributePolicy(summary: Summary, root: Entry, dir: string): AttributePolicy {
  const uid = process.geteuid?.() ?? 0;
  if (!summary.postgres) return plainPolicy(uid);
  const owner = uid === 0 ? clusterOwner(summary, root, dir) : null;
  const gid = accountId('group', summary.owner.group) ?? root.gid;
  const hasItsGroup = (owner ? [owner.gid] : groupsOfNewFiles(dir)).every((one) => one === gid);
  return (entry) => ({ mode: clusterMode(entry, root, hasItsGroup), owner, mtime: mtimeOf(entry) });
}

/** `hasItsGroup`: the cluster goes to the group that its directory had. */
export function clusterMode(entry: Pick<Recorded, 'type' | 'mode' | 'gid'>, root: Entry, hasItsGroup: boolean): number {
  const modeOf = ({ mode, gid }: typeof entry): number => (hasItsGroup && gid === root.gid ? mode : inAnyGroup(mode));
  const widest = (modeOf(root) & GROUP_ACCESS) === GROUP_ACCESS ? 0o750 : 0o700;
  return (modeOf(entry) & widest) | (entry.type === 'directory' ? 0o700 : 0o600);
}

/** Any user but root keeps the files, and can give them only to a group of their own. */
function plainPolicy(uid: number): AttributePolicy {
  const groups = new Set(process.getgroups?.());
  return (entry) => {
    const { mode, gid, acl } = entry;
    const mtime = mtimeOf(entry);
    if (uid === 0 || groups.has(gid)) return { mode, owner: { uid: uid === 0 ? entry.uid : uid, gid }, acl, mtime };
    return { mode: inAnyGroup(mode), owner: null, mtime };
  };
}

/** For a file that changes its group: only what both the group and the others had is safe for either. */
function inAnyGroup(mode: number): number {
  const shared = (mode >> 3) & mode & 0o7;
  return (mode & ~0o77) | (shared << 3) | shared;
}

/** This process's group, and any that the directory has already or would be handed down. */
function groupsOfNewFiles(dir: string): (number | undefined)[] {
  const statusOf = (path: string): Stats | undefined => statSync(encodePath(path), { throwIfNoEntry: false });
  let nearest = resolve(dir);
  while (!statusOf(nearest)) nearest = dirname(nearest);
  const { mode, gid } = statusOf(nearest) as Stats;
  return [process.getegid?.(), ...(nearest === resolve(dir) || mode & SET_GROUP_ID ? [gid] : [])];
}

// libuv cuts a time down to microseconds, so aim for the middle of one.
function mtimeOf({ mtimeNs }: Recorded): string {
  return String((Number(BigInt(mtimeNs) / 1000n) + 0.5) / 1e6);
}

// Whoever was given the empty directory; else the user of the same name, whose id differs from host to host.
function clusterOwner({ owner }: Summary, root: Entry, dir: string): Attributes['owner'] {
  const existing = statSync(encodePath(dir), { throwIfNoEntry: false });
  if (existing && existing.uid !== 0) return { uid: existing.uid, gid: existing.gid };
  return { uid: accountId('user', owner.user) ?? root.uid, gid: accountId('group', owner.group) ?? root.gid };
}
