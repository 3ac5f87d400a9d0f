import { formatAge } from '../time-text.js';
import type { Limits } from './limits.js';
import type { SourceFacts } from './read-sources.js';
import type { Finding } from './report.js';

export function judgeSource(facts: SourceFacts, limits: Limits): Finding[] {
  const { lastBackup, lastWal, lastDrill, isCluster, missingWal, refusal, drillDamage } = facts;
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
  if (refusal !== null) {
    findings.push({
      check: 'restore-refused',
      message: `a restore would not begin without more options: ${refusal}`,
      hint: 'see what `direct-backup restore DIR --dry-run` advises',
    });
  }
  if (missingWal !== null) {
    findings.push({
      check: 'wal-gap',
      message: `the archive lacks ${missingWal}, so recovery from the newest backup cannot reach the end of the WAL`,
      hint: 'take a backup now, or archive what is missing with `direct-backup wal-push`',
    });
  }
  if (isCluster) {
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
