// What a plain `restore` would give now. It is that command's own plan, so the two cannot disagree.
import { type BackupError, hasCode, toBackupError } from '../../common/errors.js';
import { formatTimestamp, timestampOf } from '../../common/time.js';
import { type Job, runJob } from '../../job/job.js';
import { Repositories } from '../../mirrors/first-answer.js';
import { planRecovery, type RecoveryPlan } from '../../recovery/plan-recovery.js';
import { isClusterSource } from '../../repository/format/source-identity.js';
import type { OpenedRepository } from '../../repository/open.js';
import type { ListedBackup } from '../../repository/repository.js';
import { retiredSources } from '../../repository/retired-sources.js';

/** What a `restore` of one source with no options would give. */
export interface RestoreOutlook {
  readonly source: string;
  /** The one that it would start from. Null if it would be refused. */
  readonly backup: string | null;
  /** Null also for a plain directory. */
  readonly timeline: number | null;
  /** The time of the last commit that it would have, or else of the backup. */
  readonly reaches: string | null;
  /** It would lack at most what was changed in this time before now. */
  readonly lossSeconds: number | null;
  readonly refusal: Pick<BackupError, 'code' | 'message' | 'hint'> | null;
}

export interface Forecast {
  readonly outlook: RestoreOutlook;
  readonly plan: RecoveryPlan | null;
}

export interface SourceArgument {
  readonly source: string;
  /** What a user would give as --source. */
  readonly askedAs: string;
}

/** A cluster in use is asked for by its name, if it has one, and that can be refused where its identifier is not. */
export function sourceArgument(source: string, listed: readonly ListedBackup[]): SourceArgument {
  const isByName =
    isClusterSource(source) && listed.some((one) => one.source === source) && !retiredSources(listed).has(source);
  return { source, askedAs: isByName ? source.slice(source.indexOf('.') + 1) : source };
}

/** Of repositories that have answered. A refusal is a result, and only an outage rejects. */
export async function forecastRestore(
  { signal }: Job,
  opened: readonly OpenedRepository[],
  { source, askedAs }: SourceArgument,
  nowMs: number,
): Promise<Forecast> {
  try {
    // In a job of its own, since its warnings are about a restore that is not happening.
    return await runJob({ signal }, async (job) => {
      const repositories = Repositories.answered(job, opened);
      const options = { source: askedAs, dryRun: true };
      const plan = await planRecovery(job, repositories, { kind: 'end', value: null }, options);
      return { plan, outlook: await outlookOf(plan, nowMs) };
    });
  } catch (error) {
    if (hasCode(error, 'STORAGE_UNAVAILABLE', 'ABORTED', 'TIMEOUT', 'FORMAT_UNSUPPORTED', 'INTERNAL')) throw error;
    return { plan: null, outlook: refusedOutlook(source, toBackupError(error)) };
  }
}

export function refusedOutlook(source: string, why: NonNullable<RestoreOutlook['refusal']>): RestoreOutlook {
  const refusal = { code: why.code, message: why.message, hint: why.hint };
  return { source, backup: null, timeline: null, reaches: null, lossSeconds: null, refusal };
}

async function outlookOf({ backup, stored, replay }: RecoveryPlan, nowMs: number): Promise<RestoreOutlook> {
  const reachesUs = replay?.reachesUs ?? timestampOf(stored.summary.startedAt);
  // A checkpoint shows that an idle server had committed nothing more by then.
  const activeUs = replay && (await replay.walPath.digest(replay.end.index)).lastActivityUs;
  replay?.walPath.forgetContents();
  return {
    source: backup.source,
    backup: backup.id,
    timeline: replay?.timeline ?? null,
    reaches: formatTimestamp(reachesUs),
    lossSeconds: Math.max(0, Math.round(nowMs - Math.max(reachesUs, activeUs ?? 0) / 1000) / 1000),
    refusal: null,
  };
}
