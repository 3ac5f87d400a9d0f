import { dirname } from 'node:path';
import { usageError } from '../../../common/errors.js';
import type { RestoreResult } from '../../../index.js';
import type { Command } from '../../command.js';
import {
  RECOVERY_OPTIONS,
  type Settings,
  SOURCE_OPTIONS,
  THROTTLE_OPTIONS,
  TUNING_OPTIONS,
} from '../../options/options.js';
import { targetTime } from '../../options/time/parse-time.js';
import { shellWord } from '../../output/escape.js';
import { formatBytes, formatCount, formatDuration, formatTable, formatTime } from '../../output/format.js';

const DATABASES_SHOWN = 10;

type Recovery = NonNullable<RestoreResult['recovery']>;

export const restoreCommand: Command = {
  name: 'restore',
  summary: 'restore a backup, and recover to any point in time',
  description:
    'Restore a backup, checking every byte on the way, and recover it. It picks the backup and the timeline for the ' +
    'target, which is the end of the archived WAL unless an option names another, and checks that the target can be ' +
    'reached before it writes anything. It then replays the WAL with an isolated PostgreSQL, checks where that ' +
    'ended, and leaves a stopped cluster that needs only pg_ctl start. One whose restore did not finish cannot be ' +
    'started. The cluster is a sealed copy, with no archiving and no subscriptions, until `adopt` or unless ' +
    '--keep-archiving is given. Given several repositories, it takes each piece from the first that has it sound.',
  arguments: [{ name: 'DIR', help: 'where to restore: an empty or new directory, or with --delta an earlier copy' }],
  options: [
    ...SOURCE_OPTIONS,
    'backup',
    ...RECOVERY_OPTIONS,
    'database',
    'standby',
    'noRecover',
    'pgBin',
    'delta',
    'discardWal',
    'tablespaceMap',
    'walDir',
    'keepArchiving',
    'dryRun',
    ...TUNING_OPTIONS,
    ...THROTTLE_OPTIONS,
    'lockWait',
  ],
  examples: [
    'restore /pg/restored --repo s3://backups/main',
    "restore /pg/restored --to-time '2026-10-18 02:30:00+08' --dry-run",
    'restore /pg/restored --before-xid 90412',
    'restore /pg/shop --database shop',
    'restore /pg/data --delta --standby',
    'restore /pg/restored --repo /mnt/backups --repo s3://backups/main',
    'restore /pg/restored --backup latest --to-backup-end --tablespace-map /mnt/fast=/mnt/spare',
  ],
  async run([dir = ''], { toTime: typedTime, ...settings }, job, note) {
    const tablespaceMap = toTablespaceMap(settings.tablespaceMap);
    const toTime = targetTime(typedTime, note);
    const { restore } = await import('../../../index.js');
    const result = await restore({ ...settings, ...job, dir, tablespaceMap, toTime });
    const lines = result.dryRun ? describePlan(result, settings) : describeRestore(result, settings);
    return { result, lines, warnings: result.warnings, isSummary: !result.dryRun };
  },
};

export function toTablespaceMap(pairs: Settings['tablespaceMap'] = []): Record<string, string> {
  const repeated = pairs.find(([from], index) => pairs.findIndex(([other]) => other === from) < index);
  if (repeated) throw usageError(`--tablespace-map names ${repeated[0]} twice`, 'give each tablespace one new place');
  return Object.fromEntries(pairs);
}

function describePlan(result: RestoreResult, { delta }: Settings): string[] {
  const { id, dir, files, bytesTotal, tablespaces, recovery } = result;
  return [
    `Would restore backup ${id} into ${dir}`,
    `  ${formatBytes(bytesTotal)} in ${formatCount(files, 'file')}${delta ? ', of which only what differs is written' : ''}`,
    ...tablespaces.map(({ oid, location }) => `  tablespace ${oid} would be in ${location}`),
    ...(result.walDir ? [`  the WAL would be in ${result.walDir}`] : []),
    ...(recovery
      ? ['', headline(recovery, 'It would be recovered:', 'would recover'), ...describeRecovery(recovery)]
      : []),
    ...describeSeal(result),
    '',
    'Nothing was changed. Run it again without --dry-run to restore.',
  ];
}

function describeRestore(result: RestoreResult, { delta }: Settings): string[] {
  const { id, dir, files, bytesTotal, bytesWritten, seconds, postgres, tablespaces, recovery } = result;
  const written = delta ? `${formatBytes(bytesWritten)} of it written` : 'written';
  const lines = [
    `Restored backup ${id} into ${dir}`,
    `  ${formatBytes(bytesTotal)} in ${formatCount(files, 'file')}, checked and ${written} in ${formatDuration(seconds)}`,
    ...describeRepositories(result),
    ...describeDropped(result),
    ...tablespaces.map(({ oid, location }) => `  tablespace ${oid} is in ${location}`),
    ...(result.walDir ? [`  the WAL is in ${result.walDir}`] : []),
  ];
  if (!postgres) return lines;
  return [
    ...lines,
    ...(recovery
      ? ['', headline(recovery, 'Recovered, and shut down cleanly:', 'recovers'), ...describeRecovery(recovery)]
      : []),
    ...describeSeal(result),
    ...describeStart(result, postgres.version),
  ];
}

function describeStart(
  { dir, sealed, debianCluster, debianClusterOnceAdopted }: RestoreResult,
  version: number,
): string[] {
  const byDebian = (cluster: string): string => `  pg_ctlcluster ${shellWord(cluster)} start`;
  const asItIs = debianCluster ? byDebian(debianCluster) : `  pg_ctl -D ${shellWord(dir)} start`;
  const how = `with PostgreSQL ${version}, as the user who owns the directory:`;
  if (!debianClusterOnceAdopted) return ['', `Start the server ${how}`, asItIs];
  const start = byDebian(debianClusterOnceAdopted);
  if (sealed) return ['Then start it:', start, '', `To use it only as a copy, start it without adopt, ${how}`, asItIs];
  return [
    '',
    "Put back the original's configuration, and start the server:",
    `  direct-backup adopt ${shellWord(dir)}`,
    start,
  ];
}

function describeSeal({ adoptCommand, originalConfigFile, recovery, dryRun }: RestoreResult): string[] {
  if (!adoptCommand) return [];
  const is = dryRun ? 'would be' : 'is';
  const text = recovery?.standby
    ? `It ${is} a sealed standby: even if promoted, it runs no subscriptions. If it may have to replace the primary:`
    : `It ${is} a sealed copy, with no archiving and no subscriptions. If it replaces the original:`;
  const config = `Run that before you start it, and it also puts back the configuration that was in ${dirname(originalConfigFile ?? '')}.`;
  return ['', text, `  ${adoptCommand}`, ...(originalConfigFile ? [config] : [])];
}

function describeDropped({ droppedDatabases: names }: RestoreResult): string[] {
  const shown = names.length > DATABASES_SHOWN ? formatCount(names.length, 'database') : names.join(', ');
  return names.length > 0 ? [`  without ${shown}`] : [];
}

function describeRepositories({ repos }: RestoreResult): string[] {
  if (repos.length < 2) return [];
  return repos.map(({ url, bytesRestored, error }) => {
    const share = bytesRestored > 0 ? formatBytes(bytesRestored) : 'nothing';
    return `  ${share} from ${url}${error ? ', which failed' : ''}`;
  });
}

function headline({ leftToServer }: Recovery, byRestore: string, verb: string): string {
  return leftToServer === null
    ? byRestore
    : `Replay is left to the server, because ${leftToServer}. Once started, it ${verb}:`;
}

function describeRecovery(recovery: Recovery): string[] {
  const { target, timeline, newTimeline, segments, reachesTime, standby, restoreCommand, serverNeeds } = recovery;
  const wal = segments > 0 ? `${formatCount(segments, 'segment')} from the archive` : 'none from the archive';
  const facts = formatTable([
    ['target', describeTarget(target)],
    ['timeline', `${timeline}`],
    ['WAL', wal],
    ['reaches', formatTime(reachesTime)],
    [
      'then',
      standby
        ? 'stays in recovery, as a standby'
        : `accepts writes${newTimeline ? `, on timeline ${newTimeline}` : ''}`,
    ],
    ...(restoreCommand ? [['fetches with', restoreCommand]] : []),
    ...serverNeeds.map((need) => ['to run it', need]),
  ]);
  return facts.map((fact) => `  ${fact}`);
}

function describeTarget({ kind, value }: Recovery['target']): string {
  if (kind === 'time') return formatTime(value ?? '');
  return {
    end: 'the end of the archived WAL',
    'backup-end': 'the end of the backup',
    lsn: `WAL position ${value}`,
    name: `restore point "${value}"`,
    xid: `transaction ${value}`,
    'before-xid': `just before transaction ${value}`,
  }[kind];
}
