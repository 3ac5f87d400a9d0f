import { setTimeout as sleep } from 'node:timers/promises';
import { listArchives, WalArchive } from '../../archive/archive.js';
import type { DescribedBackup } from '../../archive/cluster-history.js';
import type { ArchiveListing } from '../../archive/listing.js';
import { firstOf } from '../../common/iterate.js';
import { formatAge } from '../../common/time.js';
import type { Job } from '../../job/job.js';
import { isSegmentName } from '../../postgres/wal/segment.js';
import { onlyDamage } from '../../repository/format/damage.js';
import { matchSources } from '../../repository/format/source-identity.js';
import type { OpenedRepository } from '../../repository/open.js';
import { drillRecords } from '../../repository/records/results.js';
import { retiredSources } from '../../repository/retired-sources.js';
import { restoreFaults } from '../list/restore-faults.js';
import { type SourceScan, scanSource } from '../list/scan.js';
import { describeStream } from './check-streaming.js';
import type { Thresholds } from './limits.js';
import { type SourceStatus, type StatusFinding, secondsSince } from './report.js';

/** An archive that has grown within this time may have uploads under way. */
const BUSY_ARCHIVE_MS = 60_000;
const UPLOAD_GRACE_MS = 2000;

export interface SourceChoice {
  /** A name or an identifier; every source without it. */
  readonly wanted: string | undefined;
  /** Whoever asks about a directory still uses it, so its source does not count as retired. */
  readonly isOfDirectory: boolean;
}

export interface SourceFacts {
  readonly shown: Omit<SourceStatus, 'ok'>;
  readonly scan: SourceScan;
  /** The source that its name now means, if that is another. */
  readonly successor: string | null;
  /** Why the last drill's record cannot be read. */
  readonly drillDamage: string | null;
}

/** Every source that has a backup or WAL, or those that `wanted` picks. */
export async function readSources(
  job: Job,
  opened: OpenedRepository,
  { wanted, isOfDirectory }: SourceChoice,
  nowMs: number,
  warn: (warning: string) => void,
): Promise<SourceFacts[]> {
  const { repository } = opened;
  await repository.mustExist();
  const pick = (found: readonly { readonly source: string }[]): string[] => {
    const ids = [...new Set(found.map(({ source }) => source))].sort();
    return wanted === undefined ? ids : matchSources(ids, wanted);
  };
  const listed = await repository.listBackups();
  // A source may archive and have no backup, as one does right after pg_upgrade.
  const known = listed.map(({ source }) => source);
  const archives = known.includes(wanted ?? '') ? [] : await listArchives(repository, known);

  const retired = retiredSources(listed);
  const facts: SourceFacts[] = [];
  for (const source of pick([...listed, ...archives])) {
    const scope = { source, listed, archives, isThorough: false, nowMs, warn };
    let scan = await scanSource(job, opened, scope);
    if (mayBeUploading(scan, nowMs)) {
      await sleep(UPLOAD_GRACE_MS, undefined, { signal: job.signal });
      scan = await scanSource(job, opened, scope);
    }
    const { latest, archive, outlook, bytesStored, recoverable, gaps } = scan;
    const wal = archive && (await lastArchived(new WalArchive(repository, source, archive.version), archive.listing));
    const { drill, drillDamage } = await drillRecords.latest(repository, source).then(
      (drill) => ({ drill, drillDamage: null }),
      (error: unknown) => ({ drill: null, drillDamage: onlyDamage(error).message }),
    );
    const successor = retired.get(source)?.successor ?? null;
    const shown = {
      source,
      retiredBy: isOfDirectory ? null : successor,
      restore: outlook,
      bytesStored,
      lastBackup: latest && describeBackup(latest, nowMs),
      lastWal: wal ? { ...wal, ageSeconds: secondsSince(wal.archivedAt, nowMs) } : null,
      stream: await describeStream(scan, nowMs),
      lastDrill: drill && { ...drill, ageSeconds: secondsSince(drill.finishedAt, nowMs) },
      lastVerify: describeVerify(scan, nowMs),
      recoverable,
      gaps,
    };
    facts.push({ shown, scan, drillDamage, successor });
  }
  return facts;
}

/** wal-push stores several segments at once, and a listing is no snapshot, so a later one can show up first. */
function mayBeUploading({ outlook, archive }: SourceScan, nowMs: number): boolean {
  const isBusy = archive !== null && firstOf(archive.listing.files(nowMs - BUSY_ARCHIVE_MS)) !== undefined;
  return isBusy && outlook.refusal?.code === 'WAL_GAP';
}

/** By the time noted in the object: in a copy, the store's own time would make old WAL look fresh. */
async function lastArchived(
  archive: WalArchive,
  listing: ArchiveListing,
): Promise<{ name: string; archivedAt: string } | null> {
  const highest = listing.file(firstOf(listing.namesBackwards(), isSegmentName) ?? '');
  if (!highest) return null;
  // These differ when an abandoned timeline has a higher number than the one in use.
  let storedLast = highest;
  for (const folder of listing.folders().sort((a, b) => b.newestMs - a.newestMs)) {
    if (folder.newestMs <= storedLast.modifiedAt.getTime()) break;
    for (const file of folder.files())
      if (isSegmentName(file.name) && file.modifiedAt > storedLast.modifiedAt) storedLast = file;
  }
  let last: { name: string; archivedAt: string } | null = null;
  for (const file of new Set([highest, storedLast])) {
    const { name, modifiedAt } = file;
    const info = await archive.readInfo(name, file).catch((error: unknown) => void onlyDamage(error));
    const archivedAt = info?.archivedAt ?? modifiedAt.toISOString();
    if (!last || Date.parse(archivedAt) > Date.parse(last.archivedAt)) last = { name, archivedAt };
  }
  return last;
}

/**
 * Its age is by whichever clock makes it older. One from a host whose clock is days ahead would pass for new all that
 * time. That of a standby which may have been behind is as old as its data.
 */
function describeBackup({ id, summary, committedAt }: DescribedBackup, nowMs: number): SourceStatus['lastBackup'] {
  const { startedAt, finishedAt, bytesTotal, bytesStored, postgres } = summary;
  const replayedTo = postgres?.mayLag ? [postgres.stopTime] : [];
  const ages = [finishedAt, committedAt.toISOString(), ...replayedTo].map((time) => secondsSince(time, nowMs));
  return {
    id,
    finishedAt,
    ...(replayedTo[0] && { replayedTo: replayedTo[0] }),
    ageSeconds: Math.max(...ages),
    durationSeconds: secondsSince(startedAt, Date.parse(finishedAt)),
    bytesTotal,
    bytesStored,
  };
}

function describeVerify({ lastVerify }: SourceScan, nowMs: number): SourceStatus['lastVerify'] {
  if (!lastVerify) return null;
  const { damagedWal: _, ...shown } = lastVerify;
  return { ...shown, ageSeconds: secondsSince(shown.finishedAt, nowMs) };
}

export function judgeSource(
  { shown, scan, drillDamage, successor }: SourceFacts,
  limits: Thresholds,
  nowMs: number,
): StatusFinding[] {
  const { lastBackup, lastWal, lastDrill, restore, retiredBy } = shown;
  if (retiredBy !== null) return [];
  const findings: StatusFinding[] = [];
  const checkAge = (
    check: StatusFinding['check'],
    what: string,
    last: { readonly ageSeconds: number } | null,
    limitSeconds: number | null,
    hint: string,
  ): void => {
    if (limitSeconds === null || (last && last.ageSeconds <= limitSeconds)) return;
    const message = last
      ? `the last ${what} is ${formatAge(last.ageSeconds)} old, and the limit is ${formatAge(limitSeconds)}`
      : `there is no ${what}`;
    findings.push({ check, message, hint });
  };

  const pushHint = 'take one with `direct-backup push DIR`, and read the log of the job that should have';
  if (lastBackup?.replayedTo) {
    const hint = `it is of a standby, so check that this follows its primary; then ${pushHint}`;
    checkAge('backup-age', "backup's data", lastBackup, limits.backupSeconds, hint);
  } else {
    checkAge('backup-age', 'backup', lastBackup, limits.backupSeconds, pushHint);
  }
  const { refusal } = restore;
  if (refusal && refusal.code !== 'BACKUP_NOT_FOUND' && refusal.code !== 'SOURCE_NOT_FOUND') {
    const isGap = !refusal.code.endsWith('_AMBIGUOUS') && lacksWal(scan);
    findings.push({
      check: isGap ? 'wal-gap' : 'restore-refused',
      message: `a plain restore would be refused: ${refusal.message}`,
      hint: isGap ? 'take a backup now, which needs none of that WAL' : refusal.hint,
    });
  }
  if (successor !== null) {
    findings.push({
      check: 'other-history',
      message: `its name now means ${successor}, so a plain restore gives that cluster`,
      hint: `if this one is still in use, run \`direct-backup forget --source ${successor}\`, and push the other under a name of its own`,
    });
  }
  for (const { kind, message, hint } of restoreFaults(scan, nowMs)) findings.push({ check: kind, message, hint });
  if (scan.archive) {
    const walHint = "look at pg_stat_archiver and the server's log; a quiet server needs archive_timeout";
    checkAge('wal-age', 'archived WAL', lastWal, limits.walSeconds, walHint);
    const drillHint = 'run `direct-backup drill`, and check its timer';
    if (drillDamage === null) checkAge('drill-age', 'drill', lastDrill, limits.drillSeconds, drillHint);
  }
  if (lastDrill?.ok === false || drillDamage !== null) {
    findings.push({
      check: 'drill-failed',
      message: lastDrill
        ? `the last drill, of the backup ${lastDrill.backup}, failed: ${lastDrill.problem ?? 'no reason was recorded'}`
        : `the result of the last drill cannot be read: ${drillDamage}`,
      hint: 'mend the cause (`direct-backup verify` finds damage), then run `direct-backup drill` again',
    });
  }
  return findings;
}

/** Whether WAL that the newest backup needs, or that follows it, has a gap. */
function lacksWal({ history, latest, gaps }: SourceScan): boolean {
  const newest = latest?.summary.postgres;
  return gaps.some(({ to }) => to === null) || Boolean(newest && history?.timelines.missingFor(newest).length);
}
