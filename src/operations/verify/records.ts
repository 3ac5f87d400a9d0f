// The repository's records: those that a verify checks, and the one that it leaves for `status` and `list`.
import pLimit from 'p-limit';
import type { ArchivedFile } from '../../archive/folder.js';
import type { ArchiveListing } from '../../archive/listing.js';
import type { Timelines } from '../../archive/timelines.js';
import { toBackupError } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { type DamageError, isMissing, onlyDamage } from '../../repository/format/damage.js';
import { JOBS_PREFIX, MARK_KINDS } from '../../repository/format/layout.js';
import { isJobRecord, readNote } from '../../repository/leases/records.js';
import { type LostBackup, lostBackups } from '../../repository/lost-backups.js';
import { checkMark } from '../../repository/records/marks.js';
import { drillRecords, type VerifyRecord, verifications } from '../../repository/records/results.js';
import type { Repository } from '../../repository/repository.js';

/** A job's note has up to 8 MiB. */
const READS_AT_ONCE = 4;
const MARK_NAME = /^[a-z]+\/[\w.-]+\/[\w.-]+$/;
/** The latest are kept, since those are the ones that a restore of the newest backup can meet. */
const DAMAGED_WAL_MAX = 500;

interface RecordKind {
  readonly prefix: string;
  readonly isOne: (name: string) => boolean;
  readonly check: (repository: Repository, name: string) => Promise<unknown>;
}

const KINDS: readonly RecordKind[] = [
  ...[drillRecords, verifications].map(({ prefix, isOne, read }) => ({ prefix, isOne, check: read })),
  { prefix: JOBS_PREFIX, isOne: isJobRecord, check: readNote },
  ...MARK_KINDS.map(
    (kind): RecordKind => ({
      prefix: `${kind}/`,
      isOne: (name) => MARK_NAME.test(name),
      check: (repository, name) => checkMark(repository, kind, name),
    }),
  ),
];

/** Reads the results, job records and marks of `sources`, or of all. No backup needs them, but they show a failing store. */
export async function damagedRecords(
  repository: Repository,
  sources: readonly string[] | null,
): Promise<DamageError[]> {
  const damage: DamageError[] = [];
  for (const { prefix, isOne, check } of KINDS) {
    const names = (await namesUnder(repository, prefix, sources)).filter(isOne);
    const faults = await pLimit(READS_AT_ONCE).map(names, (name) =>
      check(repository, name).then(() => null, onlyDamage),
    );
    // Jobs and marks come and go.
    for (const fault of faults) if (fault && !isMissing(fault)) damage.push(fault);
  }
  return damage;
}

/** Those of `sources`, or of all. */
export async function allLostBackups(repository: Repository, sources: readonly string[] | null): Promise<LostBackup[]> {
  const marks = (await namesUnder(repository, 'committed/', sources)).filter((name) => MARK_NAME.test(name));
  const lost: LostBackup[] = [];
  for (const source of new Set(marks.map((name) => name.split('/')[1] as string)))
    lost.push(...(await lostBackups(repository, source)));
  return lost;
}

async function namesUnder(
  { storage, signal }: Repository,
  prefix: string,
  sources: readonly string[] | null,
): Promise<string[]> {
  const names: string[] = [];
  for (const below of sources?.map((source) => `${prefix}${source}/`) ?? [prefix])
    for await (const { name } of storage.list(below, { signal })) names.push(name);
  return names.sort();
}

interface Checked extends Pick<VerifyRecord, 'ok' | 'quick' | 'backup'> {
  readonly source: string;
  readonly timelines: Timelines | undefined;
}

/** Needs no right to write. Without it, only damage that goes unrecorded is worth a warning. */
export async function recordVerify(job: Job, repository: Repository, checked: Checked): Promise<void> {
  const { source, timelines, ok, quick, backup } = checked;
  try {
    const hasReadAll = !quick && backup === null;
    const previous = hasReadAll
      ? null
      : await verifications.latest(repository, source).catch((error: unknown) => void onlyDamage(error));
    const known = stillDamaged(previous ?? null, timelines?.listing).map(({ name }) => name);
    const found = [...(timelines?.findings.damage().keys() ?? [])].filter(
      (name) => !timelines?.listing.file(name)?.fault,
    );
    const damagedWal = [...new Set([...known, ...found])]
      .sort()
      .flatMap((name) => timelines?.listing.file(name) ?? [])
      .slice(-DAMAGED_WAL_MAX)
      .map(({ name, modifiedAt }) => ({ name, storedAtMs: modifiedAt.getTime() }));
    const finishedAt = new Date().toISOString();
    await verifications.add(repository, source, { finishedAt, ok, quick, backup, damagedWal });
  } catch (error) {
    job.signal.throwIfAborted();
    if (!ok) job.warn(`the result cannot be recorded, so \`status\` will not show it: ${toBackupError(error).message}`);
  }
}

/** The files in which a verify found damage, and that have not been stored again since. */
export function stillDamaged(record: VerifyRecord | null, listing: ArchiveListing | undefined): ArchivedFile[] {
  return (record?.damagedWal ?? []).flatMap(({ name, storedAtMs }) => {
    const file = listing?.file(name);
    return file?.modifiedAt.getTime() === storedAtMs ? file : [];
  });
}
