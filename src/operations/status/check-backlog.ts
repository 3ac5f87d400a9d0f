import { toBackupError } from '../../common/errors.js';
import { formatAge } from '../../common/time.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { countSince, oldestWaiting, readBacklog } from '../backpressure/wal-backlog.js';
import type { Thresholds } from './limits.js';
import { type BacklogStatus, type StatusFinding, secondsSince } from './report.js';

/** The archiver tries again every minute, so this is many failures in a row. */
const STALL_SECONDS = 600;
const ARCHIVER_HINT = "look at pg_stat_archiver and the server's log, or run `direct-backup doctor DIR`";

/** `archivedAgesSeconds` are those of the last WAL in each repository. */
export async function checkBacklog(
  cluster: DataDirectory,
  archivedAgesSeconds: readonly number[],
  limits: Thresholds,
  nowMs: number,
): Promise<{ backlog: BacklogStatus | null; findings: StatusFinding[] }> {
  try {
    const { segments } = await readBacklog(cluster);
    const oldest = await readOldest(cluster, nowMs);
    const findings: StatusFinding[] = [];
    if (segments > limits.backlogSegments) {
      const message = `${segments} segments wait to be archived, and the limit is ${limits.backlogSegments}`;
      findings.push({ check: 'backlog', message, hint: `watch the free space of pg_wal; ${ARCHIVER_HINT}` });
    }
    // A checkpoint deletes pg_wal's traces of archiving, so the repositories have a say too.
    const isStalled =
      oldest !== null &&
      [oldest.ageSeconds, ...archivedAgesSeconds].every((age) => age > STALL_SECONDS) &&
      (await countSince(cluster, nowMs - STALL_SECONDS * 1000)).drained === 0;
    if (isStalled) {
      const message = `segment ${oldest.name} has waited for ${formatAge(oldest.ageSeconds)}, and nothing was archived in the last ${formatAge(STALL_SECONDS)}`;
      findings.push({ check: 'archiver-stalled', message, hint: ARCHIVER_HINT });
    }
    return { backlog: { dir: cluster.dir, segments, oldest }, findings };
  } catch (error) {
    const { message, hint } = toBackupError(error);
    return { backlog: null, findings: [{ check: 'backlog', message, hint }] };
  }
}

async function readOldest(cluster: DataDirectory, nowMs: number): Promise<BacklogStatus['oldest']> {
  const waiting = await oldestWaiting(cluster);
  if (!waiting) return null;
  const finishedAt = new Date(waiting.sinceMs).toISOString();
  return { name: waiting.name, finishedAt, ageSeconds: secondsSince(finishedAt, nowMs) };
}
