import type { ClusterHistory } from '../../archive/cluster-history.js';
import { formatTime } from '../../common/time.js';
import type { Job } from '../../job/job.js';
import { branchesOf, type HistoryBranch } from '../../recovery/histories/branches.js';
import { whichHistory } from '../../recovery/histories/choose-history.js';
import type { CarriedBy } from '../../recovery/histories/evidence.js';
import { backupsOf, type JudgedBranch, judgeHistories, liveBranches } from '../../recovery/histories/histories.js';
import { carriedIn } from '../../recovery/latest-backup.js';
import { directoryOf, type OpenedRepository } from '../../repository/open.js';
import { sharesItsName } from '../../repository/retired-sources.js';
import { isAhead } from './clocks.js';
import type { Deletion } from './deletion.js';
import { Needs } from './garbage.js';
import type { Inventory, InventoryBackup } from './inventory.js';
import { type Kept, planRetention, type RetentionInput, type Rules, type UsedHistory } from './retention.js';
import type { Hold } from './waiting.js';

/** A restore that may not write announces itself nowhere, so it is given the time that a slow one would take. */
const READER = { bytesPerMs: 5000, msMin: 60_000, msMax: 24 * 3600_000 };

export type PruneRules = Rules & { readonly keepUnusedMs: number | undefined };

/** Null for a backup that goes. */
export type Verdict = [InventoryBackup, Kept | null];

/** Prunes the source of `deletion`. The verdicts come oldest first. */
export async function pruneSource(
  job: Job,
  opened: OpenedRepository,
  deletion: Deletion,
  { keepUnusedMs, ...rules }: PruneRules,
): Promise<Verdict[]> {
  let verdicts: Verdict[] = [];
  const hasLease = await deletion.underLease(async () => {
    const inventory = await deletion.takeInventory();
    warnOfDoubts(job, inventory);
    const input = await inputFor(job, opened, inventory, { rules, nowMs: nowMsOf(deletion, inventory) });
    let kept = planRetention(input);
    const needs = new Needs(opened.repository, inventory);
    await needs.add(inventory.backups.filter(({ id }) => kept.has(id)));
    await needs.findArchived();

    const expired = (): InventoryBackup[] => inventory.backups.filter(({ id }) => !kept.has(id));
    const ids = expired().map(({ id }) => id);
    await deletion.removeBackups(inventory, ids, (pins) => {
      const backups = inventory.backups.map((backup) => ({
        ...backup,
        isPinned: backup.isPinned || pins.has(backup.id),
      }));
      kept = planRetention({ ...input, backups });
      return expired();
    });
    verdicts = inventory.backups.map((backup) => [backup, kept.get(backup.id) ?? null]);
    await deletion.sweep(kept.keys(), needs, () => needs.garbage(kept), holdOf(opened, inventory, keepUnusedMs));
  });
  if (!hasLease) job.warn(`another prune is at work on ${deletion.source}, so this one left that source alone`);
  return verdicts;
}

/** A directory's disk may be about to fill, and a restore of a small backup is soon repeated. */
function holdOf(opened: OpenedRepository, { backups }: Inventory, givenMs: number | undefined): Hold {
  if (givenMs !== undefined) return { ms: givenMs, isForAll: true };
  const ms = backups.reduce((most, { summary }) => Math.max(most, summary.bytesTotal), 0) / READER.bytesPerMs;
  const isRemote = opened.description !== null && directoryOf(opened).length === 0;
  return { ms: isRemote && ms >= READER.msMin ? Math.min(ms, READER.msMax) : 0, isForAll: false };
}

async function inputFor(
  job: Job,
  opened: OpenedRepository,
  inventory: Inventory,
  given: Pick<RetentionInput, 'rules' | 'nowMs'>,
): Promise<RetentionInput> {
  const { history, backups, archivedTimelines } = inventory;
  const plain = { backups, timelines: archivedTimelines, ...given };
  if (!history) return plain;
  const carriedBy = carriedIn(job, opened);
  const judged = await judgeHistories(history, await branchesOf(history, carriedBy));
  const live = liveBranches(judged);
  if (live.length > 1) {
    const { message, hint } = await whichHistory(history, live);
    job.warn(`${message}. The rules hold for each; for a restore, ${hint}`);
  }
  const input = { ...plain, histories: usedHistories(history, judged) };
  const partings = await partingBackups(history, judged, planRetention(input), carriedBy);
  // Without its first backup, it would seem to have come by its name through an upgrade.
  const [first] = backups;
  if (first?.summary.source.name && sharesItsName(await opened.repository.listBackups(), inventory.source))
    partings.add(first.id);
  return { ...input, partings };
}

/** The earlier of this host's time and the store's, so that one clock which is ahead shortens no window. */
function nowMsOf({ dryRun, startedAt }: Deletion, { backups }: Inventory): number {
  const known = dryRun ? Date.now() : Math.max(0, ...backups.map(({ committedMs }) => committedMs));
  return Math.min(Date.now(), startedAt?.getTime() ?? known);
}

function warnOfDoubts(job: Job, { backups, history }: Inventory): void {
  for (const backup of backups) {
    const { id, doubt, summary } = backup;
    if (doubt) job.warn(`the backup ${id} does not count towards the rules: ${doubt}`);
    if (isAhead(backup, Date.now())) {
      const date = formatTime(summary.finishedAt);
      job.warn(`the backup ${id} is dated in the future, ${date}, so it takes no other's place; check the clocks`);
    }
  }
  for (const { message } of history?.timelines.damagedHistories ?? [])
    job.warn(`${message}; that timeline's WAL stays`);
}

/** Those that may be in use. */
function usedHistories({ backups }: ClusterHistory, judged: readonly JudgedBranch[]): UsedHistory[] {
  const rivals = judged.filter(({ state }) => state !== 'replaced');
  return rivals
    .filter(({ state }) => state !== 'idle')
    .map(({ branch }) => {
      const own = new Set(backupsOf(branch));
      const shared = new Set(judged.flatMap((other) => (other.branch === branch ? [] : backupsOf(other.branch))));
      const first = backups.findIndex((backup) => own.has(backup) && !shared.has(backup));
      // What it replaced may still be pushed, though nobody writes to it.
      const isInterleaved = first >= 0 && backups.slice(first).some((backup) => !own.has(backup));
      return { ids: [...own].map(({ id }) => id), hasRival: rivals.length > 1 || isInterleaved };
    });
}

/** The backups that show how the histories parted, if with only those that are `kept` others would seem to be live. */
async function partingBackups(
  history: ClusterHistory,
  judged: readonly JudgedBranch[],
  kept: { has(id: string): boolean },
  carriedBy: CarriedBy,
): Promise<Set<string>> {
  const left = { ...history, backups: history.backups.filter(({ id }) => kept.has(id)) };
  if (judged.length === 1 || left.backups.length === history.backups.length) return new Set();
  const outline = (histories: readonly JudgedBranch[]): string =>
    liveBranches(histories)
      .map((branch) => `${branch.lineage.timeline} ${backupsOf(branch).at(-1)?.id}`)
      .join();
  if (outline(await judgeHistories(left, await branchesOf(left, carriedBy))) === outline(judged)) return new Set();
  const branches = judged.map(({ branch }) => branch);
  return new Set(
    branches.flatMap((branch) => branches.flatMap((other) => (other === branch ? [] : turningPoints(branch, other)))),
  );
}

/** The last backup that two branches share, the first that only `branch` has, and the first that has all its commits. */
function turningPoints({ evidence }: HistoryBranch, other: HistoryBranch): string[] {
  const shared = new Set(other.evidence);
  const own = evidence.filter((one) => !shared.has(one));
  if (own.length === 0) return [];
  const complete = own.find(({ nextXid }) => nextXid === own.at(-1)?.nextXid);
  return [evidence.findLast((one) => shared.has(one)), own[0], complete].flatMap((one) => one?.backup.id ?? []);
}
