import { byOrderTaken } from '../../repository/backup-order.js';
import {
  DAY_MS,
  type Dated,
  isOutOfStep,
  isSince,
  leapsIn,
  newestFirst,
  presentOf,
  readingsOf,
  timeOf,
} from './clocks.js';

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
export interface ArchivedTimeline {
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
 * `pause`: it borders on a recent pause in the backups, which may be a leap of the clock. `parting`: it shows
 * when two histories parted.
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
  | 'pause'
  | 'parting'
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
  readonly timelines: readonly ArchivedTimeline[];
  readonly histories?: readonly UsedHistory[];
  /** The ids of the backups without which the histories would be judged otherwise. */
  readonly partings?: ReadonlySet<string>;
  readonly rules: Rules;
  readonly nowMs: number;
}

/** `wal window` is no reason to stay, but one that stays keeps its WAL. */
type Picked = [id: string, reason: KeepReason | 'wal window'];

const NEEDS_WAL: readonly Picked[1][] = ['newest', 'clean', 'wal', 'timeline', 'wal window'];

/** Which of one source's backups stay, by id. */
export function planRetention(input: RetentionInput): Map<string, Kept> {
  const { backups, timelines, histories = [], partings = [], rules } = input;
  const rivals = histories
    .filter(({ hasRival }) => hasRival)
    .map((history): RetentionInput => {
      const ids = new Set(history.ids);
      const last = history.ids.at(-1) ?? '';
      const own = timelines.filter((timeline) => timeline.backups.has(last));
      return { ...input, backups: backups.filter(({ id }) => ids.has(id)), timelines: own, histories: [history] };
    });
  const picks = new Map<string, Set<Picked[1]>>();
  // A backup that may be of no use must not take the place of a sound one, yet it goes only when it would go anyway.
  for (const group of [input, ...rivals]) {
    const sound = { ...group, backups: group.backups.filter(({ isSound }) => isSound) };
    for (const [id, reason] of [...pick(group), ...pick(sound)])
      picks.set(id, (picks.get(id) ?? new Set()).add(reason));
  }
  for (const id of partings) picks.set(id, (picks.get(id) ?? new Set()).add('parting'));

  const kept = new Map<string, Kept>();
  for (const { id } of backups.toSorted(newestFirst)) {
    const all = [...(picks.get(id) ?? [])];
    const reasons = all.filter((reason) => reason !== 'wal window');
    const needsWal = (reason: Picked[1]): boolean =>
      rules.walMs === undefined ? reason !== 'pinned' && reason !== 'parting' : NEEDS_WAL.includes(reason);
    if (reasons.length > 0) kept.set(id, { reasons, keepsOwnWalOnly: !all.some(needsWal) });
  }
  return kept;
}

/** The timelines that have archived something since the newest backup ended. */
export function isInUse({ activeMs }: { readonly activeMs: number }, backups: readonly Candidate[]): boolean {
  const last = backups.toSorted(byOrderTaken).at(-1);
  return !last || activeMs >= timeOf(last);
}

function pick(input: RetentionInput): Picked[] {
  const { rules, timelines, histories = [], nowMs } = input;
  const { last = 0, daily = 0, weekly = 0, monthly = 0, withinMs } = rules;
  const readings = readingsOf(input.backups, nowMs);
  const [backups = []] = readings;
  // A push takes an id after every one that it finds, so this order holds even where no clock tells the truth.
  const lastTaken = backups.toSorted(byOrderTaken).reverse();
  const newest = [backups[0], lastTaken[0], lastToArrive(backups)];
  const inUse = timelines.filter((timeline) => isInUse(timeline, backups));
  const byId = new Map(backups.map((backup) => [backup.id, backup]));
  /** For each timeline or history in use, the backups that lead there, the best start first. */
  const paths = [
    ...inUse.map((timeline) => backups.filter(({ id }) => timeline.backups.has(id))),
    ...histories.map(({ ids }) => ids.flatMap((id) => byId.get(id) ?? []).reverse()),
  ];
  const bases = paths.map(([base]) => base);
  const clean = [lastTaken, ...paths].map((path) => path.find(({ hasBadPages }) => !hasBadPages));
  const otherBases = bases.filter((base) => !newest.includes(base));
  const otherClean = clean.filter((one) => !newest.includes(one) && !bases.includes(one));
  const pinned = backups.filter(({ isPinned }) => isPinned);
  const running = backups.filter(({ isUnconfirmed }) => isUnconfirmed);
  const hasNoRule = withinMs === undefined && last + daily + weekly + monthly === 0;
  return [
    ...picked('newest', newest),
    ...picked('timeline', otherBases),
    ...picked('clean', otherClean),
    ...picked('last', [...backups.slice(0, last), ...lastTaken.slice(0, last)]),
    ...readings.flatMap((reading) => pickByPeriod(reading, rules)),
    ...picked('no-rule', hasNoRule ? backups : []),
    ...readings.flatMap((reading) => [...pickByWindow(reading, input)]),
    ...picked('pinned', pinned),
    ...picked('running', running),
  ];
}

function pickByPeriod(backups: readonly Candidate[], { daily = 0, weekly = 0, monthly = 0 }: Rules): Picked[] {
  if (daily + weekly + monthly === 0) return [];
  const leaps = leapsIn(backups, DAY_MS).filter(([after, before]) => timeOf(after) - timeOf(before) > MONTH_MS);
  const picks = [backups, ...leaps.map(([, before]) => backups.slice(backups.indexOf(before)))].flatMap((some) => [
    ...picked('daily', newestOfEach(some, dayOf, daily)),
    ...picked('weekly', newestOfEach(some, weekOf, weekly)),
    ...picked('monthly', newestOfEach(some, monthOf, monthly)),
  ]);
  return [...picks, ...picked('pause', leaps.flat())];
}

function* pickByWindow(backups: readonly Candidate[], { rules, timelines, nowMs }: RetentionInput): Generator<Picked> {
  const usedSince = (startMs: number): ArchivedTimeline[] => timelines.filter(({ activeMs }) => activeMs >= startMs);
  const inside = (startMs: number): Candidate[] => backups.filter((backup) => isSince(backup, startMs));
  /** The newest that ended before a window: of all, and on the way to each timeline that was in use during it. */
  const before = (startMs: number): (Candidate | undefined)[] => {
    const older = backups.filter((backup) => !isSince(backup, startMs));
    return [older[0], ...usedSince(startMs).map((timeline) => older.find(({ id }) => timeline.backups.has(id)))];
  };
  const startsOf = (windowMs: number): number[] => {
    const ends = [nowMs, presentOf(backups, nowMs), ...leapsIn(backups, windowMs).map(([, last]) => timeOf(last))];
    return [...new Set(ends)].map((endMs) => endMs - windowMs);
  };

  const { withinMs, walMs } = rules;
  if (withinMs !== undefined) {
    const startMs = Math.min(...startsOf(withinMs));
    yield* picked('within', inside(startMs));
    yield* picked('before-window', before(startMs));
    yield* picked('pause', leapsIn(backups, withinMs).flat());
  }
  if (walMs === undefined) return;
  for (const startMs of startsOf(walMs)) {
    const inWindow = inside(startMs);
    yield* picked('wal window', inWindow);
    // The oldest in the window is the next to be before it. Without it the WAL would be kept from one backup for ever.
    const next = usedSince(startMs).map((timeline) => inWindow.findLast(({ id }) => timeline.backups.has(id)));
    if (timelines.length > 0) yield* picked('wal', [...before(startMs), ...next]);
  }
  if (timelines.length === 0) return;
  const leaps = leapsIn(backups, walMs);
  // Any of them may be where the window truly starts.
  if (leaps.length > 0 || isOutOfStep(backups, nowMs)) yield* picked('wal', inside(Math.min(...startsOf(walMs))));
  // Without these the next run would judge the pause otherwise.
  yield* picked('pause', leaps.flat());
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
