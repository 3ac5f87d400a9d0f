import { redactSecrets } from '../../secrets.js';
import type { BacklogStatus, SourceStatus, StatusResult } from '../../status/report.js';
import { formatAge } from '../../time-text.js';
import type { Command, Origins } from '../command.js';
import { formatCount, formatDuration, formatTime } from '../format.js';
import { KEY_OPTIONS } from '../options.js';
import { formatTable } from '../table.js';
import { usageError } from '../usage-error.js';

export const statusCommand: Command = {
  name: 'status',
  summary: 'report the health of the backups, for monitoring',
  description:
    'Show, for each repository and source, the age of the last backup, archived WAL and drill, and what can be ' +
    'recovered. It exits 3 when something is unhealthy, and says why and what to do. It writes nothing and needs no ' +
    'database connection.',
  arguments: [
    { name: 'DIR', optional: true, help: 'report only this source, and the WAL that waits in it to be archived' },
  ],
  options: ['repo', ...KEY_OPTIONS, 'source', 'maxAge', 'maxWalAge', 'maxDrillAge', 'maxBacklog', 'prometheus'],
  examples: [
    'status --repo s3://backups/main',
    'status /var/lib/postgresql/17/main --max-wal-age 15min --max-drill-age 8d',
    'status --prometheus',
  ],
  async run([dir], { prometheus, ...settings }, { signal }, _, origins) {
    if (prometheus && (await wantsJson(origins))) {
      throw usageError(
        '--prometheus and --json are two formats for the same output',
        'choose one; --no-json overrides the environment and the configuration file',
      );
    }
    const { status } = await import('../../status/status.js');
    const found = await status({ ...settings, dir, signal });
    const problems = found.problems.map((problem) => ({
      ...problem,
      message: redactSecrets(problem.message),
      hint: redactSecrets(problem.hint),
    }));
    const result = { ...found, problems };
    const lines = prometheus ? (await import('../status-metrics.js')).formatMetrics(result) : describeStatus(result);
    return { result, lines, warnings: result.warnings, isSummary: !prometheus, damaged: !result.ok };
  },
};

async function wantsJson(origins: Origins): Promise<boolean> {
  if (origins.files.length === 0) return origins.given.json === true;
  const { applyConfig } = await import('../config/apply-config.js');
  return applyConfig(statusCommand, origins).settings.json === true;
}

function describeStatus({ repos, backlog, problems }: StatusResult): string[] {
  return [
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

function describeSource({ source, lastBackup, lastWal, lastDrill, recoverable, gaps }: SourceStatus): string[] {
  const ago = ({ ageSeconds }: { ageSeconds: number }): string => `${formatAge(ageSeconds)} ago`;
  const drillTime = formatDuration(lastDrill ? lastDrill.restoreSeconds + lastDrill.recoverySeconds : 0);
  const rows = [
    ['last backup', lastBackup ? `${ago(lastBackup)} (${lastBackup.id})` : 'none'],
    ['last WAL', lastWal ? `${ago(lastWal)} (${lastWal.name})` : 'none'],
    ['last drill', lastDrill ? `${ago(lastDrill)} (${lastDrill.ok ? `recovered in ${drillTime}` : 'FAILED'})` : 'none'],
    ...recoverable.map(({ timeline, from, to }) => [
      'recoverable',
      `${formatTime(from)} ${from === to ? 'only' : `to ${formatTime(to)}`} (timeline ${timeline})`,
    ]),
    ...gaps.map(({ firstMissing, lastMissing }) => ['gap', [...new Set([firstMissing, lastMissing])].join(' to ')]),
  ];
  return [`  Source ${source}`, ...formatTable(rows).map((line) => `    ${line}`)];
}

function describeBacklog({ dir, segments, oldest }: BacklogStatus): string {
  const waited = oldest ? `, the oldest for ${formatAge(oldest.ageSeconds)}` : '';
  return `Backlog in ${dir}: ${formatCount(segments, 'segment')} waiting${waited}`;
}
