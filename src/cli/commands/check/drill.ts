import { usageError } from '../../../common/errors.js';
import type { DrillResult } from '../../../operations/drill/drill.js';
import type { Command } from '../../command.js';
import { RECOVERY_OPTIONS, SOURCE_OPTIONS, THROTTLE_OPTIONS, TUNING_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';
import { targetTime } from '../../options/time/parse-time.js';
import { formatBytes, formatCount, formatDuration, formatTable, formatTime } from '../../output/format.js';

export const drillCommand: Command = {
  name: 'drill',
  summary: 'prove that a backup restores, recovers and is sound',
  description:
    'Restore a backup into scratch space, recover it with a PostgreSQL server on a private socket, run pg_amcheck ' +
    'and each --query, record the result in the repository, and remove it all again. The server is cut off from the ' +
    'original, and cannot reach its tablespaces, archive, slots or subscriptions. Of --dbname only ' +
    "the database's name is used, for the queries. Exits 3 if the backup fails.",
  arguments: [{ name: 'ID', help: 'the backup to drill, as for --backup', optional: true }],
  options: [
    ...SOURCE_OPTIONS,
    'backup',
    'query',
    'dbname',
    'scratch',
    'pgBin',
    ...RECOVERY_OPTIONS,
    ...TUNING_OPTIONS,
    ...THROTTLE_OPTIONS,
  ],
  defaults: { dbname: 'postgres' },
  inEachRepository: 'alone',
  examples: [
    'drill --repo s3://backups/main --scratch /mnt/spare',
    "drill --dbname shop --query 'SELECT count(*) > 0 FROM orders'",
    'drill 20261018T010000 --to-backup-end --timeout 4h',
  ],
  async run([id], { repo, toTime: typedTime, dbname, ...settings }, job, note) {
    if (id !== undefined && settings.backup !== undefined && id !== settings.backup)
      throw usageError('two backups were named', 'give ID or --backup, not both');
    const toTime = targetTime(typedTime, note);
    const { drill } = await import('../../../operations/drill/drill.js');
    const { parseConninfo } = await import('../../../postgres/client/conninfo.js');
    const database = dbname === undefined ? undefined : parseConninfo(dbname, {}).dbname;
    const result = await drill({
      ...settings,
      ...job,
      repo: onlyRepository(repo),
      backup: id ?? settings.backup,
      database,
      toTime,
    });
    return { result, lines: describe(result), warnings: result.warnings, isSummary: true, damaged: !result.ok };
  },
};

function describe(result: DrillResult): string[] {
  const { backup, problem, bytesTotal, restoreSeconds, recoverySeconds, recovery, amcheck, queries } = result;
  const reached = recovery?.reachesTime ? `, to ${formatTime(recovery.reachesTime)}` : '';
  const replayed = `${formatCount(recovery?.segments ?? 0, 'archived segment')} in ${formatDuration(recoverySeconds)}`;
  const facts = formatTable([
    ...(recovery ? [['restore', `${formatBytes(bytesTotal)} in ${formatDuration(restoreSeconds)}`]] : []),
    ...(recoverySeconds > 0 ? [['recovery', replayed + reached]] : []),
    ['pg_amcheck', amcheck],
    ...queries.map(({ sql, value, problem }) => ['query', `${sql}: ${problem ?? value ?? 'no value'}`]),
  ]);
  const verdict = problem === null ? 'passed the drill' : `FAILED the drill: ${problem}`;
  return [`Backup ${backup} ${verdict}`, ...facts.map((fact) => `  ${fact}`)];
}
