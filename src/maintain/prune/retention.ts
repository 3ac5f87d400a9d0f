import { byOrderTaken } from '../../repository/backup-order.js';
import { DAY_MS, type Dated, isSince, leapIn, presentOf, readingsOf, timeOf } from './clocks.js';

const MONTH_MS = 31 * DAY_MS;
/** A backup that arrived this much later than another was not merely beside it in a copy of the repository. */
const CLEARLY_LATER_MS = 60_000;

export interface Rules {
  readonly last?: number | undefined;
  readonly daily?: number | undefined;
  readonly weekly?: number | undefined;
  readonly monthly?: number | undefined;
  readonly withinMs?: number | undefined;
  readonly walMs?: number | undefined;
}

export interface Candidate extends Dated {
  /** Null for a plain directory. */
  readonly end: { readonly timeline: number; readonly lsn: bigint } | null;
  readonly isPinned: boolean;
  /** Its push or copy may yet mark it as committed, and that mark must not outlast it. */
  readonly isUnconfirmed?: boolean;
  /** It has all that it needs, and its push cannot take it back. */
  readonly isSound: boolean;
  /** Some of its pages failed their checksums when it was taken. */
  readonly hasBadPages?: boolean;
}

/** A timeline in the archive. */
export interface Branch {
  /** When it last archived a file, by the store's clock. */
  readonly activeMs: number;
  /** The backups from which replay gets there. */
  readonly backups: ReadonlySet<string>;
}

/** A history that may be in use, archived or not. */
export interface UsedHistory {
  /** The backups on the way, the one that reaches furthest last. */
  readonly ids: readonly string[];
  /** Another copy's backups could take their places, so the rules hold for it by itself too. */
  readonly hasRival: boolean;
}

/**
 * Why a backup stays. `before-window`: recovery to the start of `keepWithin` needs it. `wal`: the same for `keepWal`,
 * now or next. `timeline`: no later backup leads to a timeline that is in use. `no-rule`: only WAL is being pruned.
 * `running`: the push or copy that stored it has not ended. `clean`: the later ones have bad pages.
 */
export type KeepReason =
  | 'newest'
  | 'clean'
  | 'last'
  | 'daily'
  | 'weekly'
  | 'monthly'
  | 'within'
  | 'before-window'
  | 'wal'
  | 'timeline'
  | 'pinned'
  | 'running'
  | 'no-rule';

export interface Kept {
  readonly reasons: readonly KeepReason[];
  /** It keeps the WAL that makes it consistent, and none that follows. */
  readonly keepsOwnWalOnly: boolean;
}

export interface RetentionInput {
  readonly backups: readonly Candidate[];
  readonly branches: readonly Branch[];
  readonly histories?: readonly UsedHistory[];
  readonly rules: Rules;
  readonly nowMs: number;
}

/** `wal window` is no reason to stay, but one that stays keeps its WAL. */
type Picked = [id: string, reason: KeepReason | 'wal window'];

const NEEDS_WAL: readonly Picked[1][] = ['newest', 'clean', 'wal', 'timeline', 'wal window'];

/** Which of one source's backups stay, by id, the last taken first. */
export function planRetention(input: RetentionInput): Map<string, Kept> {
  const { backups, histories = [], rules } = input;
  const rivals = histories.flatMap(({ ids, hasRival }) => (hasRival ? new Set(ids) : []));
  const groups = [backups, ...rivals.map((ids) => backups.filter(({ id }) => ids.has(id)))];
  const picks = new Map<string, Set<Picked[1]>>();
  // A backup that may be of no use must not take the place of a sound one, yet it goes only when it would go anyway.
  for (const group of groups.flatMap((all) => [all, all.filter(({ isSound }) => isSound)]))
    for (const [id, reason] of pick(group, input)) picks.set(id, (picks.get(id) ?? new Set()).add(reason));

  const kept = new Map<string, Kept>();
  for (const { id } of backups.toSorted(byOrderTaken).reverse()) {
    const all = [...(picks.get(id) ?? [])];
    const reasons = all.filter((reason) => reason !== 'wal window');
    const needsWal = (reason: Picked[1]): boolean =>
      rules.walMs === undefined ? reason !== 'pinned' : NEEDS_WAL.includes(reason);
    if (reasons.length > 0) kept.set(id, { reasons, keepsOwnWalOnly: !all.some(needsWal) });
  }
  return kept;
}

/** The timelines that have archived something since the newest backup ended. */
export function isInUse({ activeMs }: { readonly activeMs: number }, backups: readonly Candidate[]): boolean {
  const last = backups.toSorted(byOrderTaken).at(-1);
  return !last || activeMs >= timeOf(last);
}

function pick(group: readonly Candidate[], input: RetentionInput): Picked[] {
  const { rules, branches, histories = [], nowMs } = input;
  const { last = 0, daily = 0, weekly = 0, monthly = 0, withinMs } = rules;
  const readings = readingsOf(group, nowMs);
  const [backups = []] = readings;
  // A push takes an id after every one that it finds, so this order holds even where no clock tells the truth.
  const lastTaken = backups.toSorted(byOrderTaken).reverse();
  const newest = [backups[0], lastTaken[0], lastToArrive(backups)];
  const inUse = branches.filter((branch) => isInUse(branch, backups));
  const byId = new Map(backups.map((backup) => [backup.id, backup]));
  /** For each timeline or history in use, the backups that lead there, the best start first. */
  const ways = [
    ...inUse.map((branch) => backups.filter(({ id }) => branch.backups.has(id))),
    ...histories.map(({ ids }) => ids.flatMap((id) => byId.get(id) ?? []).reverse()),
  ];
  const bases = ways.map(([base]) => base);
  const clean = [lastTaken, ...ways].map((way) => way.find(({ hasBadPages }) => !hasBadPages));
  const hasNoRule = withinMs === undefined && last + daily + weekly + monthly === 0;
  return [
    ...picked('newest', newest),
    ...picked(
      'timeline',
      bases.filter((base) => !newest.includes(base)),
    ),
    ...picked(
      'clean',
      clean.filter((one) => !newest.includes(one) && !bases.includes(one)),
    ),
    ...picked('last', [...backups.slice(0, last), ...lastTaken.slice(0, last)]),
    ...readings.flatMap((reading) => pickByPeriod(reading, rules)),
    ...picked('no-rule', hasNoRule ? backups : []),
    ...readings.flatMap((reading) => [...pickByWindow(reading, input)]),
    ...picked(
      'pinned',
      backups.filter(({ isPinned }) => isPinned),
    ),
    ...picked(
      'running',
      backups.filter(({ isUnconfirmed }) => isUnconfirmed),
    ),
  ];
}

function pickByPeriod(backups: readonly Candidate[], { daily = 0, weekly = 0, monthly = 0 }: Rules): Picked[] {
  const leap = leapIn(backups, DAY_MS);
  const isFar = leap && timeOf(leap.after) - timeOf(leap.before) > MONTH_MS;
  return [backups, isFar ? backups.slice(backups.indexOf(leap.before)) : []].flatMap((some) => [
    ...picked('daily', newestOfEach(some, dayOf, daily)),
    ...picked('weekly', newestOfEach(some, weekOf, weekly)),
    ...picked('monthly', newestOfEach(some, monthOf, monthly)),
  ]);
}

function* pickByWindow(backups: readonly Candidate[], { rules, branches, nowMs }: RetentionInput): Generator<Picked> {
  const usedSince = (startMs: number): Branch[] => branches.filter(({ activeMs }) => activeMs >= startMs);
  const inside = (startMs: number): Candidate[] => backups.filter((backup) => isSince(backup, startMs));
  /** The newest that ended before a window: of all, and on the way to each timeline that was in use during it. */
  const before = (startMs: number): (Candidate | undefined)[] => {
    const older = backups.filter((backup) => !isSince(backup, startMs));
    return [older[0], ...usedSince(startMs).map((branch) => older.find(({ id }) => branch.backups.has(id)))];
  };
  const startsOf = (windowMs: number): number[] => {
    const leap = leapIn(backups, windowMs);
    return [presentOf(backups, nowMs), ...(leap ? [timeOf(leap.before)] : [])].map((endMs) => endMs - windowMs);
  };

  const { withinMs, walMs } = rules;
  for (const startMs of withinMs === undefined ? [] : [Math.min(...startsOf(withinMs))]) {
    yield* picked('within', inside(startMs));
    yield* picked('before-window', before(startMs));
  }
  if (walMs === undefined) return;
  for (const startMs of startsOf(walMs)) {
    const inWindow = inside(startMs);
    yield* picked('wal window', inWindow);
    // The oldest in the window is the next to be before it. Without it the WAL would be kept from one backup for ever.
    const next = usedSince(startMs).map((branch) => inWindow.findLast(({ id }) => branch.backups.has(id)));
    // And without the first after a leap, the leap would never grow old.
    if (branches.length > 0) yield* picked('wal', [...before(startMs), ...next, leapIn(backups, walMs)?.after]);
  }
}

function picked(reason: Picked[1], backups: readonly (Candidate | undefined)[]): Picked[] {
  return backups.flatMap((backup): Picked[] => (backup ? [[backup.id, reason]] : []));
}

/** The true newest, where a host whose clock is behind has made it look older. */
function lastToArrive(backups: readonly Candidate[]): Candidate | undefined {
  const [newest] = backups;
  if (!newest) return undefined;
  const last = backups.reduce((latest, backup) => (backup.committedMs > latest.committedMs ? backup : latest));
  const isFurther = last.end && newest.end && last.end.timeline >= newest.end.timeline && last.end.lsn > newest.end.lsn;
  return isFurther || last.committedMs - newest.committedMs > CLEARLY_LATER_MS ? last : undefined;
}

/** Only periods that have a backup count, so a pause in the backups empties nothing. */
function newestOfEach(backups: readonly Candidate[], periodOf: (ms: number) => number, count: number): Candidate[] {
  const periods = backups.map((backup) => periodOf(timeOf(backup)));
  return backups.filter((_, i) => periods[i] !== periods[i - 1]).slice(0, count);
}

function dayOf(ms: number): number {
  return Math.floor(ms / DAY_MS);
}

/** Weeks begin on Monday, and day 0 was a Thursday. */
function weekOf(ms: number): number {
  return Math.floor((dayOf(ms) + 3) / 7);
}

function monthOf(ms: number): number {
  const date = new Date(ms);
  return date.getUTCFullYear() * 12 + date.getUTCMonth();
}
