// What `status` prints for people, and the parts of it that `list` shares.

import { redactSecrets } from '../../common/errors.js';
import { formatAge } from '../../common/time.js';
import type { RestoreOutlook } from '../../operations/list/outlook.js';
import type { BacklogStatus, SourceStatus, StatusResult, StreamStatus } from '../../operations/status/report.js';
import { formatBytes, formatCount, formatDuration, formatStretch, formatTable, formatTime } from './format.js';

/** The checks whose failure makes the planned restore worth less than it seems. */
const DOUBTS = ['damage', 'offline', 'bad-pages', 'stale-standby', 'future-date', 'other-history'];

export function describeStatus({ restores, repos, backlog, problems }: StatusResult): string[] {
  const isDoubted = ({ source, refusal }: RestoreOutlook): boolean =>
    !refusal && problems.some((one) => DOUBTS.includes(one.check) && (one.source ?? source) === source);
  const answers = restores.flatMap((one) => [
    ...describeOutlook(one),
    ...(isDoubted(one) ? ['  BUT SEE THE PROBLEMS BELOW before you rely on it.'] : []),
  ]);
  return [
    ...(answers.length > 0 ? answers : ['A restore now would give NOTHING.']),
    '',
    ...repos.flatMap(({ url, readable, sources }) => [
      `Repository ${url}`,
      ...(sources.length === 0 ? [readable ? '  no backups' : '  CANNOT BE READ'] : sources.flatMap(describeSource)),
      '',
    ]),
    ...(backlog ? [describeBacklog(backlog), ''] : []),
    problems.length === 0 ? 'Healthy' : `UNHEALTHY: ${formatCount(problems.length, 'problem')}`,
    ...problems.flatMap(({ repo, source, message, hint }) => {
      const where = [repos.length > 1 ? repo : null, source].flatMap((part) => (part === null ? [] : `${part}: `));
      return [`  ${where.join('')}${message}`, `    ${hint}`];
    }),
  ];
}

export function describeOutlook({ source, backup, timeline, reaches, lossSeconds, refusal }: RestoreOutlook): string[] {
  if (refusal || reaches === null) return [`A restore of ${source} now would be REFUSED:`, `  ${refusal?.message}`];
  const loss = lossSeconds ? `at most the changes of the last ${formatAge(Math.ceil(lossSeconds))}` : 'no commit';
  return [
    `A restore of ${source} now would reach ${formatTime(reaches)},`,
    `  from backup ${backup}${timeline === null ? '' : ` on timeline ${timeline}`},`,
    `  and lose ${loss}.`,
  ];
}

export function redactOutlook({ refusal, ...outlook }: RestoreOutlook): RestoreOutlook {
  return {
    ...outlook,
    refusal: refusal && { ...refusal, message: redactSecrets(refusal.message), hint: redactSecrets(refusal.hint) },
  };
}

function describeSource(status: SourceStatus): string[] {
  const { source, retiredBy, lastBackup, lastWal, stream, lastVerify, lastDrill, bytesStored, recoverable, gaps } =
    status;
  const ago = ({ ageSeconds }: { ageSeconds: number }): string => `${formatAge(ageSeconds)} ago`;
  const drillTime = formatDuration(lastDrill ? lastDrill.restoreSeconds + lastDrill.recoverySeconds : 0);
  const extent = `${lastVerify?.quick ? 'quick, ' : ''}${lastVerify?.backup ? 'one backup, ' : ''}`;
  const rows = [
    ['last backup', lastBackup ? `${ago(lastBackup)} (${lastBackup.id})` : 'none'],
    ['last WAL', lastWal ? `${ago(lastWal)} (${lastWal.name})` : 'none'],
    ...(stream ? [['last streamed', `${ago(stream)} (${describeStream(stream)})`]] : []),
    ['last verify', lastVerify ? `${ago(lastVerify)} (${extent}${lastVerify.ok ? 'ok' : 'FOUND DAMAGE'})` : 'none'],
    ['last drill', lastDrill ? `${ago(lastDrill)} (${lastDrill.ok ? `recovered in ${drillTime}` : 'FAILED'})` : 'none'],
    ['stored', formatBytes(bytesStored)],
    ...recoverable.map(({ timeline, from, to }) => [
      'recoverable',
      `${formatTime(from)} ${from === to ? 'only' : `to ${formatTime(to)}`} (timeline ${timeline})`,
    ]),
    ...gaps.map((gap) => ['gap', `${formatStretch(gap)} (timeline ${gap.timeline})`]),
  ];
  const title = `  Source ${source}${retiredBy ? `, retired by ${retiredBy}` : ''}`;
  return [title, ...formatTable(rows).map((line) => `    ${line}`)];
}

function describeStream({ state, intervalSeconds }: StreamStatus): string {
  if (state !== 'streaming') return state === 'stopped' ? 'STOPPED' : 'retired';
  return intervalSeconds ? `every ${intervalSeconds}s while there is new WAL` : 'synchronous';
}

function describeBacklog({ dir, segments, oldest }: BacklogStatus): string {
  const waited = oldest ? `, the oldest for ${formatAge(oldest.ageSeconds)}` : '';
  return `Backlog in ${dir}: ${formatCount(segments, 'segment')} waiting${waited}`;
}
