import pLimit from 'p-limit';
import { type DamageError, isMissing, onlyDamage } from '../repository/damage.js';
import { drillRecords } from '../repository/drill-records.js';
import { isJobRecord, readNote } from '../repository/job-records.js';
import { JOBS_PREFIX, MARK_KINDS } from '../repository/layout.js';
import { type LostBackup, lostBackups } from '../repository/lost-backups.js';
import { checkMark } from '../repository/marks.js';
import type { Repository } from '../repository/repository.js';
import { verifications } from '../repository/verifications.js';

/** A job's note has up to 8 MiB. */
const READS_AT_ONCE = 4;
const MARK_NAME = /^[a-z]+\/[\w.-]+\/[\w.-]+$/;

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
