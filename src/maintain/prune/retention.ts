const DAY_MS = 24 * 3600_000;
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

export interface Candidate {
  readonly id: string;
  /** By the clock of the host that took it. */
  readonly finishedMs: number;
  /** By the store's clock. */
  readonly committedMs: number;
  /** Null for a plain directory. */
  readonly end: { readonly timeline: number; readonly lsn: bigint } | null;
  readonly isPinned: boolean;
  /** Its push or copy may yet mark it as committed, and that mark must not outlast it. */
  readonly isUnconfirmed?: boolean;
  /** It has all that it needs, and its push cannot take it back. */
  readonly isSound: boolean;
}

/** A timeline in the archive. */
export interface Branch {
  /** When it last archived a file, by the store's clock. */
  readonly activeMs: number;
  /** The backups from which replay gets there. */
  readonly backups: ReadonlySet<string>;
}

/**
 * Why a backup stays. `before-window`: recovery to the start of `keepWithin` needs it. `wal`: the same for `keepWal`,
 * now or next. `timeline`: no later backup leads to a timeline that is in use. `no-rule`: only WAL is being pruned.
 * `running`: the push or copy that stored it has not ended.
 */
export type KeepReason =
  | 'newest'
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
  readonly rules: Rules;
  readonly nowMs: number;
}

/** Which of one source's backups stay, by id. */
export function planRetention(input: RetentionInput): Map<string, Kept> {
  const { backups, rules, nowMs } = input;
  const newestFirst = backups.toSorted((a, b) => timeOf(b) - timeOf(a) || (a.id < b.id ? 1 : -1));
  // A backup that may be of no use must not take the place of a sound one, yet it goes only when it would go anyway.
  const picks = [newestFirst, newestFirst.filter(({ isSound }) => isSound)].flatMap((some) => [...pick(some, input)]);

  const kept = new Map<string, Kept>();
  for (const backup of newestFirst) {
    const reasons = [...new Set(picks.filter(([picked]) => picked === backup).map(([, reason]) => reason))];
    if (reasons.length === 0) continue;
    const keepsAllWal =
      rules.walMs === undefined
        ? reasons.some((reason) => reason !== 'pinned')
        : isSince(backup, nowMs - rules.walMs) || reasons.some((reason) => NEEDS_WAL.includes(reason));
    kept.set(backup.id, { reasons, keepsOwnWalOnly: !keepsAllWal });
  }
  return kept;
}

const NEEDS_WAL: readonly KeepReason[] = ['newest', 'wal', 'timeline'];

/** The timelines that have archived something since the newest backup ended. */
export function isInUse({ activeMs }: Pick<Branch, 'activeMs'>, backups: readonly Candidate[]): boolean {
  return backups.every((backup) => activeMs >= timeOf(backup));
}

function* pick(backups: readonly Candidate[], input: RetentionInput): Generator<[Candidate, KeepReason]> {
  const { rules, branches, nowMs } = input;
  function* all(some: readonly (Candidate | undefined)[], reason: KeepReason): Generator<[Candidate, KeepReason]> {
    for (const backup of some) if (backup) yield [backup, reason];
  }
  /** The newest that ended before a window: of all, and on the way to each timeline that was in use during it. */
  const before = (startMs: number): (Candidate | undefined)[] => {
    const older = backups.filter((backup) => !isSince(backup, startMs));
    const used = branches.filter(({ activeMs }) => activeMs >= startMs);
    return [older[0], ...used.map((branch) => older.find(({ id }) => branch.backups.has(id)))];
  };

  // A push takes an id after every one that it finds, so this order holds even where no clock tells the truth.
  const lastTaken = backups.toSorted((a, b) => (a.id < b.id ? 1 : -1));
  const newest = [backups[0], lastTaken[0], lastToArrive(backups)];
  yield* all(newest, 'newest');
  const inUse = branches.filter((branch) => isInUse(branch, backups));
  const bases = inUse.map((branch) => backups.find(({ id }) => branch.backups.has(id)));
  yield* all(
    bases.filter((base) => !newest.includes(base)),
    'timeline',
  );

  const { last = 0, daily = 0, weekly = 0, monthly = 0, withinMs, walMs } = rules;
  yield* all([...backups.slice(0, last), ...lastTaken.slice(0, last)], 'last');
  yield* all(newestOfEach(backups, dayOf, daily), 'daily');
  yield* all(newestOfEach(backups, weekOf, weekly), 'weekly');
  yield* all(newestOfEach(backups, monthOf, monthly), 'monthly');
  if (withinMs !== undefined) {
    const inside = backups.filter((backup) => isSince(backup, nowMs - withinMs));
    yield* all(inside, 'within');
    yield* all(before(nowMs - withinMs), 'before-window');
  } else if (last + daily + weekly + monthly === 0) yield* all(backups, 'no-rule');
  if (walMs !== undefined) {
    // The oldest in the window is the next to be before it. Without it the WAL would be kept from one backup for ever.
    const inside = backups.filter((backup) => isSince(backup, nowMs - walMs));
    const used = branches.filter(({ activeMs }) => activeMs >= nowMs - walMs);
    const next = used.map((branch) => inside.findLast(({ id }) => branch.backups.has(id)));
    if (branches.length > 0) yield* all([...before(nowMs - walMs), ...next], 'wal');
  }
  const pinned = backups.filter(({ isPinned }) => isPinned);
  yield* all(pinned, 'pinned');
  const unconfirmed = backups.filter(({ isUnconfirmed }) => isUnconfirmed);
  yield* all(unconfirmed, 'running');
}

/** A host whose clock is ahead cannot make its backup the newest for ever, and copying a repository changes no order. */
function timeOf({ finishedMs, committedMs }: Candidate): number {
  return Math.min(finishedMs, committedMs);
}

/** A backup is too old only when both clocks say so. */
function isSince({ finishedMs, committedMs }: Candidate, startMs: number): boolean {
  return Math.max(finishedMs, committedMs) >= startMs;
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
