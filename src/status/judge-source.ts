import { restoreFaults } from '../maintain/restore-faults.js';
import type { Survey } from '../maintain/survey.js';
import { formatAge } from '../time-text.js';
import type { Limits } from './limits.js';
import type { SourceFacts } from './read-sources.js';
import type { Finding } from './report.js';

export function judgeSource(
  { shown, survey, drillDamage, successor }: SourceFacts,
  limits: Limits,
  nowMs: number,
): Finding[] {
  const { lastBackup, lastWal, lastDrill, restore, retiredBy } = shown;
  if (retiredBy !== null) return [];
  const findings: Finding[] = [];
  const checkAge = (
    check: Finding['check'],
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
    const isGap = !refusal.code.endsWith('_AMBIGUOUS') && lacksWal(survey);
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
  for (const { kind, message, hint } of restoreFaults(survey, nowMs)) findings.push({ check: kind, message, hint });
  if (survey.archive) {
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
function lacksWal({ history, latest, gaps }: Survey): boolean {
  const newest = latest?.summary.postgres;
  return gaps.some(({ to }) => to === null) || Boolean(newest && history?.timelines.missingFor(newest).length);
}
