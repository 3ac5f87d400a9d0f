// When a timeline was written to.
import { CONTROL_TIME_RESOLUTION_MS } from '../postgres/control-file.js';
import { historyName } from '../postgres/timeline-history.js';
import { WalRecordList, walkSegment } from '../postgres/wal-record-list.js';
import { onlyDamage } from '../repository/damage.js';
import type { ClusterBackup, ClusterHistory } from '../wal/cluster-history.js';
import type { NamedSegment } from '../wal/gaps.js';
import type { Lineage } from '../wal/lineage.js';
import { momentOf } from '../wal/moments.js';

/** Infinite where the repository shows no such thing. */
export interface Beginning {
  /** It existed by then. */
  readonly bornUs: number;
  readonly firstCommitUs: number;
}

export async function beginningOf(history: ClusterHistory, lineage: Lineage): Promise<Beginning> {
  const { timelines, backups } = history;
  const { timeline, forkLsn } = lineage;
  const { version, walSegmentSize } = (backups.at(-1) as ClusterBackup).cluster;
  const name = historyName(timeline);
  const archivedAt = timelines.has(name) ? (await timelines.findings.infoIfSound(name))?.archivedAt : undefined;
  const own = backups.filter(({ cluster }) => cluster.timeline === timeline).map(({ cluster }) => cluster.stopTime);
  let bornUs = Math.min(...[...own, ...(archivedAt ? [archivedAt] : [])].map(momentOf));

  const [first, ...later] = timelines.segmentsOf(lineage, walSegmentSize).filter((one) => one.timeline === timeline);
  const content = first && (await timelines.contentOf(first).catch((error: unknown) => void onlyDamage(error)));
  const records = content && (await WalRecordList.of(walkSegment(content, first.startLsn), async () => null));
  for (const record of records?.forwards() ?? []) {
    const event = record.lsn >= forkLsn && record.event(version);
    if (!event || !('timeUs' in event)) continue;
    bornUs = Math.min(bornUs, event.timeUs + (event.kind === 'checkpoint' ? CONTROL_TIME_RESOLUTION_MS * 1000 : 0));
    if (event.kind === 'transaction-end') return { bornUs, firstCommitUs: event.timeUs };
  }
  for (const segment of later) {
    const summary = (await timelines.findings.infoIfSound(segment.name))?.summary;
    const firstCommitUs = summary?.firstCommitUs ?? summary?.lastCommitUs;
    if (firstCommitUs) return { bornUs: Math.min(bornUs, firstCommitUs), firstCommitUs };
  }
  return { bornUs, firstCommitUs: Number.POSITIVE_INFINITY };
}

/** The time of the last of those segments and backups that are on `timeline`; 0 when none is. */
export async function lastSignOfLife(
  { timelines }: ClusterHistory,
  timeline: number,
  segments: readonly NamedSegment[],
  backups: readonly ClusterBackup[],
): Promise<number> {
  const name = segments.findLast((segment) => segment.timeline === timeline)?.name;
  const last = timelines.files.find((file) => file.name === name);
  const info = last && (await timelines.findings.infoIfSound(last.name));
  const walUs = info?.summary?.lastActivityUs ?? (last?.modifiedAt.getTime() ?? 0) * 1000;
  return backups.reduce(
    (latest, { cluster }) => (cluster.timeline === timeline ? Math.max(latest, momentOf(cluster.stopTime)) : latest),
    walUs,
  );
}
