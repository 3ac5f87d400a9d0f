import { redactSecrets, usageError } from '../../../common/errors.js';
import type { Command, Origins } from '../../command.js';
import { SOURCE_OPTIONS } from '../../options/options.js';
import { describeStatus, redactOutlook } from '../../output/status-text.js';

export const statusCommand: Command = {
  name: 'status',
  summary: 'say what a restore would give now, and whether the backups are healthy',
  description:
    'Say what a plain restore would give if the host died now, and how much would be lost. Then show, for each ' +
    'repository and source, the last backup, archived WAL, verify and drill. It exits 3 when something is unhealthy, ' +
    'and says why and what to do. It writes only a cache on this host, and needs no database connection.',
  arguments: [
    { name: 'DIR', optional: true, help: 'report only this source, and compare its server with what is stored' },
  ],
  options: [...SOURCE_OPTIONS, 'maxAge', 'maxWalAge', 'maxDrillAge', 'maxBacklog', 'prometheus'],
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
    const { status } = await import('../../../operations/status/status.js');
    const found = await status({ ...settings, dir, signal });
    const problems = found.problems.map((problem) => ({
      ...problem,
      message: redactSecrets(problem.message),
      hint: redactSecrets(problem.hint),
    }));
    const repos = found.repos.map((repo) => ({
      ...repo,
      sources: repo.sources.map((source) => ({ ...source, restore: redactOutlook(source.restore) })),
    }));
    const result = { ...found, restores: found.restores.map(redactOutlook), repos, problems };
    const lines = prometheus
      ? (await import('../../output/status-metrics.js')).formatMetrics(result)
      : describeStatus(result);
    const { warnings, ok } = result;
    return { result, lines, verbatim: prometheus, warnings, isSummary: !prometheus, damaged: !ok };
  },
};

async function wantsJson(origins: Origins): Promise<boolean> {
  if (origins.files.length === 0) return origins.given.json === true;
  const { applyConfig } = await import('../../config/apply-config.js');
  return applyConfig(statusCommand, origins).settings.json === true;
}
