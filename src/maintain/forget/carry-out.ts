import { BackupError } from '../../errors.js';
import { shellWord } from '../../io/shell-word.js';
import type { Job } from '../../pipeline/job.js';
import { byOrderTaken } from '../../repository/backup-order.js';
import type { DamageError } from '../../repository/damage.js';
import { manifestName } from '../../repository/layout.js';
import { markObject } from '../../repository/marks.js';
import type { Repository } from '../../repository/repository.js';
import type { Deletion } from '../prune/deletion.js';
import { Needs } from '../prune/garbage.js';
import type { Stock, StockedBackup } from '../prune/stock.js';
import type { Part, Subject } from './subject.js';

/** Returns the ids of the backups that went. */
export async function carryOut(
  job: Job,
  repository: Repository,
  deletion: Deletion,
  subject: Subject,
): Promise<readonly string[]> {
  let removed: readonly string[] = [];
  const isClaimed = await deletion.claiming(async () => {
    const unreadable = new Map<string, DamageError>();
    const stock = await deletion.takeStock((id, damage) => unreadable.set(id, damage));
    const all = [...stock.backups, ...[...unreadable.keys()].map((id) => ({ id }))].sort(byOrderTaken);
    const part = await subject.partOf(
      stock,
      all.map(({ id }) => id),
    );
    const going = new Set(part.ids);
    const [unknown] = [...unreadable].filter(([id]) => !going.has(id));
    if (unknown && subject.kind === 'timeline') throw unknown[1];
    // `unpin` cannot name a backup whose manifest is lost.
    const pinnable = part.ids.filter((id) => !unreadable.get(id)?.why.startsWith('it is missing'));
    refusePinned(pinnable, stock.marks.pinned);
    if (subject.kind !== 'source') refuseLastSound(stock, going);
    await refuseBusy(deletion, stock, subject, going);

    const staying = stock.backups.filter(({ id }) => !going.has(id));
    const needs = new Needs(repository);
    await needs.add(staying);
    const sizes = new Map(stock.backups.map(({ id, bytes }) => [id, bytes]));
    await deletion.removeBackups(stock, part.ids, (pins) => {
      refusePinned(pinnable, pins);
      return part.ids.map((id) => ({ id, name: manifestName(stock.source, id), bytes: sizes.get(id) ?? 0 }));
    });
    removed = part.ids;
    if (unknown)
      return job.warn(`no pack is deleted while the backup ${unknown[0]} cannot be read: ${unknown[1].message}`);
    await sweep(deletion, stock, subject, part, needs, staying);
  });
  if (!isClaimed) throw busy(`a prune is at work on ${subject.source}`);
  return removed;
}

async function sweep(
  deletion: Deletion,
  stock: Stock,
  { kind, source }: Subject,
  part: Part,
  needs: Needs,
  staying: readonly StockedBackup[],
): Promise<void> {
  await deletion.sweep(
    staying.map(({ id }) => id),
    needs,
    () => {
      if (kind !== 'backup' && needs.backups > staying.length) throw busy(`a backup of ${source} has just been stored`);
      const { packs, marks } = needs.unusedIn(stock);
      const ofTimelines = [...(kind === 'source' ? stock.marks.trimmed : [])].map((one) =>
        markObject('trimmed', source, one),
      );
      const leftovers = new Map([...marks, ...ofTimelines, ...part.records].map((one) => [one.name, one]));
      return {
        packs,
        wal: part.wal,
        cutOff: part.trimmed ?? [],
        marks: [...leftovers.values()],
      };
    },
  );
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

function refuseLastSound({ source, backups }: Stock, going: ReadonlySet<string>): void {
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
  stock: Stock,
  { kind, source }: Subject,
  going: ReadonlySet<string>,
): Promise<void> {
  const unconfirmed = stock.backups.find(({ id, isUnconfirmed }) => isUnconfirmed && going.has(id));
  if (unconfirmed) throw busy(`the job that stored ${unconfirmed.id} has not ended`);
  const [live] = kind === 'backup' ? [] : await deletion.liveJobs();
  if (live) throw busy(`a ${live.kind} may still be at work on ${source} (last seen ${live.lastSeenAt.toISOString()})`);
}

function busy(message: string): BackupError {
  return new BackupError('LOCKED', message, {
    hint: 'run this again when that has ended; a job that was killed on another host counts for 15 minutes, or a day if it was committing',
  });
}
