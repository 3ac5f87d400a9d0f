import { parseLsn } from '../../../src/postgres/wal/lsn.js';

export const SEGMENT_BYTES = 2n ** 20n;

/** What the cluster should hold. No part is ever modified. */
export interface Holdings {
  /** The numbers in each table. */
  readonly tables: Readonly<Record<string, readonly number[]>>;
  readonly tablespaces: readonly string[];
}

interface Event {
  /** What came just before it in the life of its server. */
  readonly parent: Moment | null;
  readonly holdings: Holdings;
  readonly timeline: number;
  /** As the server dated it. */
  readonly timeUs: number;
  /** All its WAL lies before this. */
  readonly untilLsn: bigint;
  /** Its WAL was skipped, since the archive had another history's under the same name. */
  isLost?: boolean;
}

/** It is followed at once by a restore point, and by a commit that changes nothing. */
export interface Commit extends Event {
  readonly kind: 'commit';
  readonly xid: string;
  readonly name: string;
  /** These two lie between the commit and its restore point. */
  readonly afterLsn: string;
  readonly afterUs: number;
  /** The location of the tablespace that it creates. */
  readonly creates?: string;
}

export interface Backup extends Event {
  readonly kind: 'backup';
  readonly id: string;
  readonly startLsn: bigint;
}

export type Moment = Commit | Backup;

interface Timeline {
  /** The last moment that it inherits. */
  readonly base: Moment | null;
  /** Where each of its ancestors ends, oldest first. */
  readonly forks: readonly { timeline: number; lsn: bigint }[];
}

/** All that has happened on every timeline, and what the archive has lost. It follows from this what can be restored. */
export class Past {
  /** In the order of time. */
  readonly moments: Moment[] = [];
  readonly timelines = new Map<number, Timeline>([[1, { base: null, forks: [] }]]);
  /** The names of the segments that are torn, deleted or emptied. */
  readonly spoiled = new Set<string>();

  /** `history` is the file that PostgreSQL wrote for it. */
  addTimeline(timeline: number, base: Moment, history: string): void {
    const forks = [...history.matchAll(/^(\d+)\t(\S+)/gm)].map(([, its, lsn]) => ({
      timeline: Number(its),
      lsn: parseLsn(lsn),
    }));
    this.timelines.set(timeline, { base, forks });
  }

  get backups(): Backup[] {
    return this.moments.filter((moment) => moment.kind === 'backup');
  }

  /** After a snapshot was rolled back, these are of more than one history. */
  on(timeline: number): Moment[] {
    const own = this.moments.filter((moment) => moment.timeline === timeline);
    return [...pathTo(this.timelines.get(timeline).base), ...own];
  }

  /** Whether transaction ids and LSNs may have been used twice on a timeline or its ancestors. */
  wasRolledBack(timeline: number): boolean {
    const numbers = [timeline, ...this.timelines.get(timeline).forks.map((fork) => fork.timeline)];
    return this.moments.some((moment) => moment.isLost && numbers.includes(moment.timeline));
  }

  /** The backup, and what followed it on a timeline, as far as that was archived as one history. */
  after(backup: Backup, timeline: number): Moment[] {
    return this.on(timeline).filter((moment) => {
      const way = wayBetween(backup, moment);
      return way.length > 0 && !way.some(({ isLost }) => isLost);
    });
  }

  /** Whether the archive has all the WAL from a backup to a moment, as a timeline has it. */
  leadsTo(backup: Backup, goal: Moment, timeline: number): boolean {
    if (!this.after(backup, timeline).includes(goal)) return false;
    const { forks } = this.timelines.get(timeline);
    for (let position = backup.startLsn / SEGMENT_BYTES; position * SEGMENT_BYTES < goal.untilLsn; position++) {
      const owner = forks.find(({ lsn }) => position < lsn / SEGMENT_BYTES)?.timeline ?? timeline;
      if (this.spoiled.has(segmentAt(owner, position * SEGMENT_BYTES))) return false;
    }
    return true;
  }
}

/** From the first of all. */
export function pathTo(moment: Moment | null): Moment[] {
  const path: Moment[] = [];
  for (let each = moment; each; each = each.parent) path.push(each);
  return path.reverse();
}

/** With both ends. Empty if the one does not lead to the other. */
export function wayBetween(from: Moment, to: Moment): Moment[] {
  const path = pathTo(to);
  return path.includes(from) ? path.slice(path.indexOf(from)) : [];
}

export function segmentAt(timeline: number, lsn: bigint): string {
  const parts = [timeline, lsn >> 32n, (lsn % 2n ** 32n) / SEGMENT_BYTES];
  return parts.map((part) => part.toString(16).toUpperCase().padStart(8, '0')).join('');
}

/** Of a time in UTC. */
export function microsecondsOf(iso: string): number {
  const [, seconds, fraction = ''] = /^(.{19})(?:\.(\d+))?Z$/.exec(iso);
  return Date.parse(`${seconds}Z`) * 1000 + Number(fraction.padEnd(6, '0'));
}

export function isoOf(timeUs: number): string {
  return `${new Date(Math.floor(timeUs / 1000)).toISOString().slice(0, 19)}.${String(timeUs % 1e6).padStart(6, '0')}Z`;
}
