import { join } from 'node:path';
import { BackupError } from '../../common/errors.js';
import { readIfPresent } from '../../common/optional-file.js';
import { formatLsn, parseLsn } from './lsn.js';
import { isHistoryName } from './segment.js';

/** A timeline in decimal, the position where it was left, and a reason that only people read. */
const ENTRY = /^(\d{1,10})\s+([0-9A-F]{1,8}\/[0-9A-F]{1,8})(?:\s|$)/i;

const NO_REASON = 'no recovery target specified';

export interface Ancestor {
  readonly timeline: number;
  /** Its WAL counts up to, but not including, this. */
  endLsn: bigint;
}

/** The ancestors of the timeline that the history file `name` belongs to, oldest first. */
export function parseHistory(name: string, text: string): Ancestor[] {
  if (!isHistoryName(name)) throw invalidHistory(name, 'its name is not like 00000002.history');
  const child = Number.parseInt(name, 16);
  const ancestors: Ancestor[] = [];
  for (const [index, line] of text.split('\n').entries()) {
    const entry = line.trim();
    if (entry === '' || entry.startsWith('#')) continue;
    const [, digits, lsn] = ENTRY.exec(entry) ?? [];
    if (lsn === undefined) throw invalidHistory(name, `line ${index + 1} is not a timeline and a WAL position`);
    const timeline = Number(digits);
    if (timeline <= (ancestors.at(-1)?.timeline ?? 0) || timeline >= child) {
      throw invalidHistory(name, `timeline ${timeline} on line ${index + 1} is out of order`);
    }
    ancestors.push({ timeline, endLsn: parseLsn(lsn) });
  }
  // A recovery that stops before its target timeline began still names that timeline as the parent, so a later line
  // can end earlier than the ones above it.
  let limitLsn: bigint | undefined;
  for (const ancestor of ancestors.toReversed()) {
    if (limitLsn !== undefined && ancestor.endLsn > limitLsn) ancestor.endLsn = limitLsn;
    limitLsn = ancestor.endLsn;
  }
  return ancestors;
}

/** The same, from a data directory. None when it has no such history file. */
export async function readAncestors(dir: string, timeline: number): Promise<Ancestor[]> {
  const name = historyName(timeline);
  return parseHistory(name, (await readIfPresent(join(dir, 'pg_wal', name))) ?? '');
}

/** The text of a history file. `reason` is for people, and goes with the last line. */
export function formatHistory(ancestors: readonly Ancestor[], reason = NO_REASON): string {
  const reasonAt = (i: number): string => (i + 1 < ancestors.length ? NO_REASON : reason);
  return ancestors.map(({ timeline, endLsn }, i) => `${timeline}\t${formatLsn(endLsn)}\t${reasonAt(i)}\n`).join('');
}

export function historyName(timeline: number): string {
  return `${timeline.toString(16).toUpperCase().padStart(8, '0')}.history`;
}

function invalidHistory(name: string, why: string): BackupError {
  return new BackupError('WAL_INVALID', `${name} is not a timeline history: ${why}`, {
    hint: 'compare it with the copy in pg_wal of a server on that timeline',
  });
}
