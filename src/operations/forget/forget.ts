import { BackupError, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { shellWord } from '../../common/text.js';
import { type Job, runJob } from '../../job/job.js';
import { checkTarget } from '../../recovery/target.js';
import { byOrderTaken } from '../../repository/backup-order.js';
import type { DamageError } from '../../repository/format/damage.js';
import { manifestName } from '../../repository/format/layout.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { type OpenedRepository, openRepository } from '../../repository/open.js';
import { markObject } from '../../repository/records/marks.js';
import type { Repository } from '../../repository/repository.js';
import { Deletion, type DeletionTotals, totalsOf } from '../prune/deletion.js';
import { type Garbage, Needs } from '../prune/garbage.js';
import type { Inventory, InventoryBackup } from '../prune/inventory.js';
import { backupToForget, type Part, type Selection, sourceToForget } from './selection.js';
import { timelineToForget } from './timeline.js';

/** What `forget` deletes: `backup`, or `timeline`, or with neither all of `source`. */
export interface ForgetOptions extends JobOptions, KeyOptions {
  readonly repo?: RepositoryInput | undefined;
  /** A source's name or identifier. By itself, the source to delete; otherwise, where to look. */
  readonly source?: string | undefined;
  /** An id, a unique start of one, or `latest`. */
  readonly backup?: string | undefined;
  /** Its backups and WAL go, except for the part that other timelines descend from. */
  readonly timeline?: number | undefined;
  /** Say what would go, and write nothing. */
  readonly dryRun?: boolean | undefined;
}

/** What `forget` deleted, or would in a dry run. */
export interface ForgetResult extends DeletionTotals {
  readonly dryRun: boolean;
  readonly source: string;
  /** Oldest first. */
  readonly removed: readonly { readonly id: string; readonly source: string }[];
  readonly seconds: number;
  readonly warnings: readonly string[];
}

/** Deletes one backup, a stray timeline or a whole source. Like `prune`, it is safe to kill, and beside other jobs. */
export function forget(options: ForgetOptions): Promise<ForgetResult> {
  return runJob(options, async (job) => {
    checkOptions(options);
    const { dryRun = false } = options;
    const opened = await openRepository(job, options.repo, options);
    const { repository } = opened;
    await repository.mustExist();
    const selection = await select(job, opened, options);
    const { source } = selection;
    const deletion = new Deletion(job, repository, source, dryRun);
    const ids = await carryOut(job, repository, deletion, selection);
    const removed = ids.map((id) => ({ id, source }));
    const totals = await totalsOf(repository, [deletion]);
    return { dryRun, source, removed, ...totals, seconds: job.seconds, warnings: job.warnings };
  });
}

function select(job: Job, opened: OpenedRepository, { source, backup, timeline }: ForgetOptions): Promise<Selection> {
  if (backup !== undefined) return backupToForget(job, opened, backup, source);
  if (timeline !== undefined) return timelineToForget(job, opened, timeline, source);
  return sourceToForget(opened.repository, source ?? '');
}

function checkOptions({ source, backup, timeline }: ForgetOptions): void {
  checkTarget({ timeline });
  if (backup !== undefined && timeline !== undefined)
    throw usageError('both a backup and a timeline were given', 'forget one at a time');
  if (backup === undefined && timeline === undefined && !source) {
    throw usageError(
      'nothing to forget was given',
      'give the id of a backup, --timeline N, or --source NAME on the command line for a whole source',
    );
  }
}

/** Returns the ids of the backups that went. */
async function carryOut(
  job: Job,
  repository: Repository,
  deletion: Deletion,
  selection: Selection,
): Promise<readonly string[]> {
  let removed: readonly string[] = [];
  const hasLease = await deletion.underLease(async () => {
    const unreadable = new Map<string, DamageError>();
    const inventory = await deletion.takeInventory((id, damage) => unreadable.set(id, damage));
    const all = [...inventory.backups, ...[...unreadable.keys()].map((id) => ({ id }))].sort(byOrderTaken);
    const ids = all.map(({ id }) => id);
    const part = await selection.partOf(inventory, ids);
    const going = new Set(part.ids);
    const [unknown] = [...unreadable].filter(([id]) => !going.has(id));
    if (unknown && selection.kind === 'timeline') throw unknown[1];
    // `unpin` cannot name a backup whose manifest is lost.
    const pinnable = part.ids.filter((id) => !unreadable.get(id)?.why.startsWith('it is missing'));
    refusePinned(pinnable, inventory.marks.pinned);
    if (selection.kind !== 'source') refuseLastSound(inventory, going);
    await refuseBusy(deletion, inventory, selection, going);

    const staying = inventory.backups.filter(({ id }) => !going.has(id));
    const needs = new Needs(repository, inventory);
    await needs.add(staying);
    const sizes = new Map(inventory.backups.map(({ id, bytes }) => [id, bytes]));
    await deletion.removeBackups(inventory, part.ids, (pins) => {
      refusePinned(pinnable, pins);
      return part.ids.map((id) => ({ id, name: manifestName(inventory.source, id), bytes: sizes.get(id) ?? 0 }));
    });
    removed = part.ids;
    if (unknown)
      return job.warn(`no pack is deleted while the backup ${unknown[0]} cannot be read: ${unknown[1].message}`);
    await sweep(deletion, inventory, selection, part, needs, staying);
  });
  if (!hasLease) throw busy(`a prune is at work on ${selection.source}`);
  return removed;
}

async function sweep(
  deletion: Deletion,
  inventory: Inventory,
  { kind, source }: Selection,
  part: Part,
  needs: Needs,
  staying: readonly InventoryBackup[],
): Promise<void> {
  const ids = staying.map(({ id }) => id);
  const garbage = (): Garbage => {
    if (kind !== 'backup' && needs.backups > staying.length) throw busy(`a backup of ${source} has just been stored`);
    const { packs, marks } = needs.unused();
    const trimmed = kind === 'source' ? [...inventory.marks.trimmed] : [];
    const ofTimelines = trimmed.map((one) => markObject('trimmed', source, one));
    const leftovers = new Map([...marks, ...ofTimelines, ...part.records].map((one) => [one.name, one]));
    return { packs, wal: part.wal, pieces: part.pieces, cutOff: part.trimmed ?? [], marks: [...leftovers.values()] };
  };
  await deletion.sweep(ids, needs, garbage, { ms: 0, isForAll: kind === 'source' });
  // A prune would free the packs of one backup, but knows nothing of the rest.
  if (deletion.isPutOff && kind !== 'backup')
    throw busy(`another job came to ${source} before all of that ${kind} had gone`);
}

function refusePinned(going: readonly string[], pins: ReadonlySet<string>): void {
  const pinned = going.find((id) => pins.has(id));
  if (pinned === undefined) return;
  throw new BackupError('BACKUP_NEEDED', `the backup ${pinned} is pinned, so nothing is deleted`, {
    hint: `run \`direct-backup unpin ${pinned}\` first`,
  });
}

function refuseLastSound({ source, backups }: Inventory, going: ReadonlySet<string>): void {
  const sound = backups.filter(({ isSound }) => isSound);
  const clean = sound.filter(({ hasBadPages }) => !hasBadPages);
  const best = clean.length > 0 ? clean : sound;
  const last = best.at(-1);
  if (!last || best.some(({ id }) => !going.has(id))) return;
  throw new BackupError('BACKUP_NEEDED', `${last.id} is the last sound backup of ${source}, so nothing is deleted`, {
    hint: `push a new one first, or delete the whole source with \`direct-backup forget --source ${shellWord(source)}\``,
  });
}

async function refuseBusy(
  deletion: Deletion,
  inventory: Inventory,
  { kind, source }: Selection,
  going: ReadonlySet<string>,
): Promise<void> {
  const unconfirmed = inventory.backups.find(({ id, isUnconfirmed }) => isUnconfirmed && going.has(id));
  if (unconfirmed) throw busy(`the job that stored ${unconfirmed.id} has not ended`);
  const [live] = kind === 'backup' ? [] : await deletion.liveJobs();
  if (live) throw busy(`a ${live.kind} may still be at work on ${source} (last seen ${live.lastSeenAt.toISOString()})`);
}

function busy(message: string): BackupError {
  return new BackupError('LOCKED', message, {
    hint: 'run this again when that has ended; a job that was killed on another host counts for 15 minutes, or a day if it was committing',
  });
}
