import type { RestoreOptions } from '../../../src/index.js';
import type { Estate } from './estate.js';
import { type Backup, type Commit, isoOf, type Moment, pathTo } from './past.js';

export const TARGETS = ['time', 'xid', 'before xid', 'name', 'LSN', 'end', 'backup end', 'end or gap'] as const;
export type TargetKind = (typeof TARGETS)[number];

/** What a user asks of `restore`, and what the model expects of that. */
export interface Request {
  readonly options: Partial<RestoreOptions>;
  /** The one that has to be followed. */
  readonly timeline: number;
  /** Where the restore has to end. With `allowGap` it may go further. */
  readonly goal: Moment;
  /** The newest from which the archive leads there. Without one, the restore may be refused. */
  readonly backup: Backup | undefined;
}

/** Every request of one kind that has a single meaning, on live and on abandoned timelines. */
export function requestsFor(estate: Estate, kind: TargetKind): Request[] {
  const { past } = estate;
  if (kind === 'backup end') {
    return past.backups.map((backup) => {
      return { options: { backup: backup.id, toBackupEnd: true }, timeline: backup.timeline, goal: backup, backup };
    });
  }
  if (kind === 'end' || kind === 'end or gap')
    return [...past.timelines.keys()].map((timeline) => toEnd(estate, timeline, kind === 'end or gap'));
  return past.moments.flatMap((moment) => (moment.kind === 'commit' && toCommit(estate, moment, kind)) || []);
}

export function toEnd({ past, timeline: live }: Estate, timeline: number, allowGap: boolean): Request {
  const moments = past.on(timeline);
  const newest = moments.findLast((moment) => moment.kind === 'backup');
  const reached = moments.findLast((moment) => past.leadsTo(newest, moment, timeline));
  const goal = allowGap ? reached : moments.at(-1);
  const options = { allowGap, ...(timeline !== live && { timeline }) };
  return { options, timeline, goal, backup: goal === reached ? newest : undefined };
}

export function toCommit(estate: Estate, commit: Commit, kind: TargetKind): Request | null {
  const { past, dice } = estate;
  const path = pathTo(estate.head);
  // A later timeline that begins with the commit may lack the restore point that followed it.
  const isInherited = path.includes(commit) && path[path.indexOf(commit) + 1]?.timeline === commit.timeline;
  const isImplied = kind === 'time' || isInherited || commit.timeline === estate.timeline;
  const timeline = kind !== 'time' && isInherited ? estate.timeline : commit.timeline;
  const backup = past.backups.findLast((each) => past.leadsTo(each, commit, timeline));
  const isEquivocal = kind !== 'time' && kind !== 'name' && past.wasRolledBack(timeline);
  if ((isEquivocal && !backup) || !commit.parent) return null;
  const target = {
    time: { toTime: isoOf(dice.pick([commit.timeUs, commit.afterUs])) },
    xid: { toXid: commit.xid },
    'before xid': { beforeXid: commit.xid },
    name: { toName: commit.name },
    LSN: { toLsn: commit.afterLsn },
  }[kind];
  const options = { ...target, ...(!isImplied && { timeline }), ...(isEquivocal && { backup: backup.id }) };
  return { options, timeline, goal: kind === 'before xid' ? commit.parent : commit, backup };
}
