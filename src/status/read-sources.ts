import { setTimeout as sleep } from 'node:timers/promises';
import { type Survey, surveySource } from '../maintain/survey.js';
import type { Job } from '../pipeline/job.js';
import type { OpenedRepository } from '../pipeline/open-repository.js';
import { isSegmentName } from '../postgres/wal-segment.js';
import { onlyDamage } from '../repository/damage.js';
import { drillRecords } from '../repository/drill-records.js';
import { retiredSources } from '../repository/retired-sources.js';
import { matchSources } from '../repository/source-identity.js';
import type { DescribedBackup } from '../wal/cluster-history.js';
import { type ArchivedFile, listArchives, WalArchive } from '../wal/wal-archive.js';
import { secondsSince } from './ages.js';
import type { SourceStatus } from './report.js';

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
  readonly survey: Survey;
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
  // Only a listing of all the WAL shows a source that archives but has no backup, as one does right after pg_upgrade.
  const isKnown = listed.some(({ source }) => source === wanted);
  const archives = isKnown ? undefined : await listArchives(repository);

  const retired = retiredSources(listed);
  const facts: SourceFacts[] = [];
  for (const source of pick([...listed, ...(archives ?? [])])) {
    const scope = { source, listed, isThorough: false, nowMs, warn };
    let survey = await surveySource(job, opened, { ...scope, archives });
    if (mayBeUploading(survey, nowMs)) {
      await sleep(UPLOAD_GRACE_MS, undefined, { signal: job.signal });
      survey = await surveySource(job, opened, scope);
    }
    const { latest, archive, outlook, bytesStored, recoverable, gaps } = survey;
    const wal = archive && (await lastArchived(new WalArchive(repository, source, archive.version), archive.files));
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
      lastDrill: drill && { ...drill, ageSeconds: secondsSince(drill.finishedAt, nowMs) },
      lastVerify: describeVerify(survey, nowMs),
      recoverable,
      gaps,
    };
    facts.push({ shown, survey, drillDamage, successor });
  }
  return facts;
}

/** wal-push stores several segments at once, and a listing is no snapshot, so a later one can show up first. */
function mayBeUploading({ outlook, archive }: Survey, nowMs: number): boolean {
  const isBusy = archive?.files.some(({ modifiedAt }) => nowMs - modifiedAt.getTime() < BUSY_ARCHIVE_MS) ?? false;
  return isBusy && outlook.refusal?.code === 'WAL_GAP';
}

/** By the time noted in the object: in a copy, the store's own time would make old WAL look fresh. */
async function lastArchived(
  archive: WalArchive,
  files: readonly ArchivedFile[],
): Promise<{ name: string; archivedAt: string } | null> {
  const segments = files.filter(({ name }) => isSegmentName(name));
  const highest = segments.at(-1);
  if (!highest) return null;
  // These differ when an abandoned timeline has a higher number than the one in use.
  const storedLast = segments.reduce((last, file) => (file.modifiedAt >= last.modifiedAt ? file : last));
  let last: { name: string; archivedAt: string } | null = null;
  for (const { name, modifiedAt } of new Set([highest, storedLast])) {
    const info = await archive.readInfo(name).catch((error: unknown) => void onlyDamage(error));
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

function describeVerify({ lastVerify }: Survey, nowMs: number): SourceStatus['lastVerify'] {
  if (!lastVerify) return null;
  const { damagedWal: _, ...shown } = lastVerify;
  return { ...shown, ageSeconds: secondsSince(shown.finishedAt, nowMs) };
}
