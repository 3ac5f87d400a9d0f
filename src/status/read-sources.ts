import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, messageOf } from '../errors.js';
import { describeRecovery } from '../maintain/list.js';
import { isSegmentName } from '../postgres/wal-segment.js';
import { chooseTimeline } from '../recovery/choose-timeline.js';
import { isMissing, onlyDamage } from '../repository/damage.js';
import { drillRecords } from '../repository/drill-records.js';
import type { Repository } from '../repository/repository.js';
import { matchSources } from '../repository/source-identity.js';
import { type ClusterHistory, type DescribedBackup, describeBackups, loadHistories } from '../wal/cluster-history.js';
import { describeGap } from '../wal/gaps.js';
import { type ArchivedFile, listArchives, WalArchive } from '../wal/wal-archive.js';
import { secondsSince } from './ages.js';
import type { SourceStatus } from './report.js';

/** An archive that has grown within this time may have uploads under way. */
const BUSY_ARCHIVE_MS = 60_000;
const UPLOAD_GRACE_MS = 2000;

export interface SourceFacts extends Omit<SourceStatus, 'ok'> {
  /** A plain directory has neither WAL nor drills. */
  readonly isCluster: boolean;
  /** The segments for want of which the newest backup cannot be recovered to the end of the archive. */
  readonly missingWal: string | null;
  /** Why a restore with no options would not begin. */
  readonly refusal: string | null;
  /** Why the last drill's record cannot be read. */
  readonly drillDamage: string | null;
}

/** Every source that has a backup or WAL, or those that `wanted` picks. It reads listings and first frames only. */
export async function readSources(
  repository: Repository,
  wanted: string | undefined,
  nowMs: number,
  warn: (warning: string) => void,
): Promise<SourceFacts[]> {
  await repository.mustExist();
  const pick = (found: readonly { readonly source: string }[]): string[] => {
    const ids = [...new Set(found.map(({ source }) => source))].sort();
    return wanted === undefined ? ids : matchSources(ids, wanted);
  };
  const listed = await repository.listBackups();
  // Only a listing of all the WAL shows a source that archives but has no backup.
  const archives = wanted !== undefined && pick(listed).length > 0 ? [] : await listArchives(repository);
  const sources = pick([...listed, ...archives]);
  const unusable = new Map<string, string>();
  const described = await describeBackups(
    repository,
    listed.filter(({ source }) => sources.includes(source)),
    ({ id, name }, error) => {
      if (isMissing(error)) return;
      const message = `the backup ${id} cannot be used: ${error.message}`;
      unusable.set(name, message);
      warn(message);
    },
  );
  const histories = await loadHistories(repository, described, archives);

  const facts: SourceFacts[] = [];
  for (const source of sources) {
    const last = described.findLast((one) => one.source === source);
    const backup = last?.summary;
    const history = histories.find((one) => one.source === source);
    // Older WAL goes by its listing, so that a run costs no more as the archive grows.
    await history?.timelines.examineAll(history.backups.slice(-1).map(({ cluster }) => cluster));
    const archive = history
      ? { version: backup?.postgres?.version ?? 0, files: history.timelines.files }
      : archives.findLast((one) => one.source === source);
    const wal = archive && (await lastArchived(new WalArchive(repository, source, archive.version), archive.files));
    const { drill, drillDamage } = await drillRecords.latest(repository, source).then(
      (drill) => ({ drill, drillDamage: null }),
      (error: unknown) => ({ drill: null, drillDamage: onlyDamage(error).message }),
    );
    facts.push({
      source,
      lastBackup: last ? ageOfBackup(last, nowMs) : null,
      lastWal: wal ? { ...wal, ageSeconds: secondsSince(wal.archivedAt, nowMs) } : null,
      lastDrill: drill && { ...drill, ageSeconds: secondsSince(drill.finishedAt, nowMs) },
      ...(await describeRecovery(history ? [history] : [], warn)),
      isCluster: archive !== undefined,
      missingWal: history ? await missingWal(history, nowMs, repository.signal) : null,
      refusal:
        unusable.get(listed.findLast((one) => one.source === source)?.name ?? '') ?? (await timelineRefusal(history)),
      drillDamage,
    });
  }
  return facts;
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

async function timelineRefusal(history: ClusterHistory | undefined): Promise<string | null> {
  try {
    if (history && history.backups.length > 0) await chooseTimeline(history, undefined, null);
    return null;
  } catch (error) {
    if (hasCode(error, 'TIMELINE_AMBIGUOUS', 'OBJECT_DAMAGED')) return messageOf(error);
    throw error;
  }
}

/** On the way that a restore takes by default: from the newest backup along the highest timeline that it can reach. */
async function missingWal(
  { backups, timelines }: ClusterHistory,
  nowMs: number,
  signal: AbortSignal,
): Promise<string | null> {
  const backup = backups.at(-1)?.cluster;
  if (!backup) return null;
  const [needed] = timelines.missingFor(backup);
  if (needed) return describeGap(needed);
  const lineages = timelines.numbers([backup]).map((timeline) => timelines.lineage(timeline));
  const lineage = lineages.findLast((one) => one.includes(backup));
  const gap = lineage && timelines.route(backup, lineage).gap;
  if (!gap) return timelines.historiesMissingAbove(lineage?.timeline ?? backup.timeline)[0] ?? null;
  // wal-push stores several segments at once, and a listing is no snapshot, so a later one can show up first.
  if (
    gap.cause === 'missing' &&
    timelines.files.some(({ modifiedAt }) => nowMs - modifiedAt.getTime() < BUSY_ARCHIVE_MS)
  ) {
    await sleep(UPLOAD_GRACE_MS, undefined, { signal });
    if (await timelines.findings.archive.readInfo(gap.first.name).catch(onlyDamage)) return null;
  }
  return describeGap(gap);
}

/**
 * By whichever clock makes it older. One from a host whose clock is days ahead would pass for new all that time.
 * That of a standby which may have been behind is as old as its data.
 */
function ageOfBackup(
  { id, summary: { finishedAt, postgres }, committedAt }: DescribedBackup,
  nowMs: number,
): SourceFacts['lastBackup'] {
  const ages = [finishedAt, committedAt.toISOString()].map((time) => secondsSince(time, nowMs));
  if (!postgres?.mayLag) return { id, finishedAt, ageSeconds: Math.max(...ages) };
  const replayedTo = postgres.stopTime;
  return { id, finishedAt, replayedTo, ageSeconds: Math.max(...ages, secondsSince(replayedTo, nowMs)) };
}
