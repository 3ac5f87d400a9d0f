import { redactSecrets } from '../secrets.js';
import { type SourceStatus, STATUS_CHECKS, type StatusResult } from '../status/report.js';
import { placeOf } from '../storage/storage-url.js';
import { distinctLabels, formatGauges, type Gauge } from './prometheus.js';

type Value = Gauge['samples'][number][1];

export function formatMetrics({ ok, checkedAt, restores, repos, backlog, problems }: StatusResult): string[] {
  const repoLabel = distinctLabels();
  const labelled = repos.map((repo) => ({ ...repo, labels: { repo: repoLabel(redactSecrets(placeOf(repo.url))) } }));
  const sources = labelled.flatMap(({ labels, sources }) => {
    const sourceLabel = distinctLabels();
    return sources.map((one) => ({ ...one, labels: { ...labels, source: sourceLabel(one.source) } }));
  });
  const gauge = (name: string, help: string, samples: Gauge['samples']): Gauge => ({
    name: `direct_backup_${name}`,
    help,
    samples,
  });
  const ofSources = (name: string, help: string, read: (source: SourceStatus) => Value): Gauge =>
    gauge(
      name,
      help,
      sources.map((one) => [one.labels, read(one)]),
    );
  const restoreLabel = distinctLabels();
  const outlooks = restores.map((one) => ({ ...one, labels: { source: restoreLabel(one.source) } }));
  const ofBacklog = (name: string, help: string, value: Value): Gauge =>
    gauge(name, help, backlog ? [[{ dir: redactSecrets(backlog.dir) }, value]] : []);

  return formatGauges([
    gauge('healthy', 'Whether every check passed.', [[{}, ok]]),
    gauge('status_timestamp_seconds', 'When these metrics were taken.', [[{}, unixTime(checkedAt)]]),
    gauge(
      'problems',
      'How many problems each check found.',
      STATUS_CHECKS.map((check) => [{ check }, problems.filter((problem) => problem.check === check).length]),
    ),
    gauge(
      'restore_possible',
      'Whether a restore with no options would begin.',
      outlooks.map(({ labels, refusal }) => [labels, refusal === null]),
    ),
    gauge(
      'loss_window_seconds',
      'How far back from now the changes go that such a restore may lack.',
      outlooks.map(({ labels, lossSeconds }) => [labels, lossSeconds]),
    ),
    gauge(
      'repository_up',
      'Whether the repository could be read.',
      labelled.map(({ labels, readable }) => [labels, readable]),
    ),
    ofSources('source_healthy', 'Whether the source passed its checks in this repository.', (one) => one.ok),
    ofSources('source_retired', 'Whether a newer cluster has taken over its name.', (one) => one.retiredBy !== null),
    ofSources('repository_size_bytes', "The source's backups and WAL, as stored.", (one) => one.bytesStored),
    ofSources('last_backup_timestamp_seconds', 'When the last backup finished.', ({ lastBackup }) =>
      unixTime(lastBackup?.finishedAt),
    ),
    ofSources('last_backup_duration_seconds', 'How long it took.', (one) => one.lastBackup?.durationSeconds),
    ofSources('last_backup_size_bytes', 'The size of its files.', (one) => one.lastBackup?.bytesTotal),
    ofSources('last_backup_stored_bytes', 'What it added to the repository.', (one) => one.lastBackup?.bytesStored),
    ofSources('last_verify_timestamp_seconds', 'When the last verify finished.', ({ lastVerify }) =>
      unixTime(lastVerify?.finishedAt),
    ),
    ofSources('last_verify_success', 'Whether the last verify found no damage.', ({ lastVerify }) => lastVerify?.ok),
    ofSources('last_wal_timestamp_seconds', 'When the last WAL segment was archived.', ({ lastWal }) =>
      unixTime(lastWal?.archivedAt),
    ),
    ofSources('last_drill_timestamp_seconds', 'When the last drill finished.', ({ lastDrill }) =>
      unixTime(lastDrill?.finishedAt),
    ),
    ofSources('last_drill_success', 'Whether the last drill passed.', ({ lastDrill }) => lastDrill?.ok),
    ofSources(
      'last_drill_duration_seconds',
      'How long the last drill took to restore and recover.',
      ({ lastDrill }) => lastDrill && lastDrill.restoreSeconds + lastDrill.recoverySeconds,
    ),
    ofSources('recoverable_from_timestamp_seconds', 'The earliest moment that can be recovered.', ({ recoverable }) =>
      unixTime(recoverable.map(({ from }) => from).sort()[0]),
    ),
    ofSources('recoverable_to_timestamp_seconds', 'The latest moment that can be recovered.', ({ recoverable }) =>
      unixTime(
        recoverable
          .map(({ to }) => to)
          .sort()
          .at(-1),
      ),
    ),
    ofSources('wal_gaps', 'Gaps in the archived WAL, those before the newest backup too.', ({ gaps }) => gaps.length),
    ofBacklog('backlog_segments', 'WAL segments that wait to be archived.', backlog?.segments),
    ofBacklog(
      'backlog_oldest_timestamp_seconds',
      'When the oldest waiting segment was finished.',
      unixTime(backlog?.oldest?.finishedAt),
    ),
  ]);
}

function unixTime(time: string | undefined): number | undefined {
  return time === undefined ? undefined : Date.parse(time) / 1000;
}
