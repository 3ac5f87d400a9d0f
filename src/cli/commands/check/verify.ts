import type { Problem, VerifyResult } from '../../../index.js';
import {
  BACKUPS_PREFIX,
  DRILLS_PREFIX,
  JOBS_PREFIX,
  KEYS_PREFIX,
  MARK_KINDS,
  MARKER_NAME,
  STREAM_PREFIX,
  VERIFICATIONS_PREFIX,
} from '../../../repository/format/layout.js';
import type { Command } from '../../command.js';
import { SOURCE_OPTIONS, THROTTLE_OPTIONS, TUNING_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';
import {
  formatBytes,
  formatCount,
  formatDuration,
  formatSome,
  formatStretch,
  formatTable,
} from '../../output/format.js';

const RECORD_PREFIXES = [DRILLS_PREFIX, VERIFICATIONS_PREFIX, JOBS_PREFIX, ...MARK_KINDS.map((kind) => `${kind}/`)];

export const verifyCommand: Command = {
  name: 'verify',
  summary: 'check that the stored backups and WAL are intact',
  description:
    'Read the backups and the archived WAL and check them against their hashes, without restoring anything. ' +
    'For each fault it names the backups, and the times, that can no longer be recovered.',
  arguments: [
    { name: 'ID', optional: true, help: 'an id, a unique prefix of one, or latest; every backup without it' },
  ],
  options: [...SOURCE_OPTIONS, 'quick', ...TUNING_OPTIONS, ...THROTTLE_OPTIONS],
  inEachRepository: 'alone',
  examples: ['verify --repo s3://backups/main', 'verify latest --quick'],
  async run([id], settings, job) {
    const repo = onlyRepository(settings.repo);
    const { verify } = await import('../../../index.js');
    const result = await verify({ ...settings, ...job, repo, backup: id });
    const lines = describeCheck(result, settings.quick ?? false);
    return { result, lines, warnings: result.warnings, isSummary: true, damaged: !result.ok };
  },
};

function describeCheck(result: VerifyResult, quick: boolean): string[] {
  const { ok, backups, walFiles, pieces, problems, bytesChecked, seconds } = result;
  const wal = walFiles > 0 ? ` and ${formatCount(walFiles, 'WAL file')}` : '';
  const streamed = pieces > 0 ? `, with ${formatCount(pieces, 'streamed piece')}` : '';
  const extent = quick ? 'presence and size only' : formatBytes(bytesChecked);
  const checked = `Checked ${formatCount(backups.length, 'backup')}${wal}${streamed} (${extent}) in ${formatDuration(seconds)}`;
  const states = formatTable(backups.map((backup) => [backup.id, backup.source, backup.ok ? 'ok' : 'DAMAGED']));
  if (ok) return [...states, `${checked}: no damage found`];
  return [
    ...states,
    '',
    ...problems.flatMap((problem) => [
      problem.message,
      `  object: ${problem.object}`,
      ...(problem.backups.length > 0 ? [`  backups: ${formatSome(problem.backups)}`] : []),
      ...(problem.files.length > 0 ? [`  files: ${formatSome(problem.files)}`] : []),
      ...problem.times.map(describeLostTime),
    ]),
    '',
    `${checked}: ${formatCount(problems.length, 'problem')}`,
    ...adviseOn(problems),
  ];
}

function adviseOn(problems: readonly Problem[]): string[] {
  if (problems.every(({ object }) => object === MARKER_NAME)) {
    return [
      'Move that object away if it is there, and run direct-backup init with the same --repo and key to write it again.',
    ];
  }
  if (problems.every(({ object }) => object.startsWith(KEYS_PREFIX))) {
    return ['With a key that still works, add the lost one again (direct-backup key add) and remove its damaged slot.'];
  }
  if (problems.every(({ object }) => RECORD_PREFIXES.some((prefix) => object.startsWith(prefix)))) {
    return [
      'No backup needs those objects, but check the storage.',
      'Delete a damaged record. A damaged mark still counts, so overwrite it by hand rather than delete it.',
    ];
  }
  if (problems.every(({ object, message }) => object.startsWith(BACKUPS_PREFIX) && message.endsWith('is missing'))) {
    return [
      'Find out what deleted it, and put it back from a copy. Until then prune deletes nothing of that source.',
      'To give the backup up instead, run: direct-backup forget ID',
    ];
  }
  if (problems.every(({ object }) => object.startsWith(STREAM_PREFIX))) {
    return [
      'Every backup and all archived WAL are whole. Only the newest commits, in a segment that is not archived, are at risk.',
      'Run SELECT pg_switch_wal() on the primary to have it archived. Check the storage, and that only one server streams as this source.',
    ];
  }
  const isPast = ({ backups, times }: Problem): boolean =>
    backups.length === 0 && times.length > 0 && times.every(({ to }) => to !== null);
  if (problems.every(isPast)) {
    return [
      'Every backup is whole, and only those times are lost. This ends when prune deletes the backups before them.',
      'Unless the server archived nothing then, as before `direct-backup adopt`, check the storage.',
    ];
  }
  const cures = problems.map(({ cure }) => cure);
  if (cures.includes('full push')) {
    return [
      'The damage could not be marked in the repository, so later backups would inherit it.',
      'Take a full backup now (direct-backup push DIR --full), and check the storage.',
    ];
  }
  return cures.includes('push')
    ? ['The next push will store those pages again. Run it now (direct-backup push DIR), and check the storage.']
    : ['Take a new backup now (direct-backup push DIR --full), and check the storage.'];
}

function describeLostTime({ source, timeline, from, to }: Problem['times'][number]): string {
  return `  not recoverable: ${source}, timeline ${timeline}, ${formatStretch({ from, to })}`;
}
