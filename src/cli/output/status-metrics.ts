import { redactSecrets } from '../../common/errors.js';
import { type SourceStatus, STATUS_CHECKS, type StatusResult } from '../../operations/status/report.js';
import { placeOf } from '../../storage/drivers.js';
import { printable } from './escape.js';

export function formatMetrics({ ok, checkedAt, restores, repos, backlog, problems }: StatusResult): string[] {
  const repoLabel = distinctLabels();
  const labelled = repos.map((repo) => ({ ...repo, labels: { repo: repoLabel(redactSecrets(placeOf(repo.url))) } }));
  const sources = labelled.flatMap(({ labels, sources }) => {
    const sourceLabel = distinctLabels();
    return sources.map((one) => ({ ...one, labels: { ...labels, source: sourceLabel(one.source) } }));
  });
  const ofSources = (name: string, help: string, read: (source: SourceStatus) => Value): string[] =>
    gauge(
      name,
      help,
      sources.map((one) => [one.labels, read(one)]),
    );
  const restoreLabel = distinctLabels();
  const outlooks = restores.map((one) => ({ ...one, labels: { source: restoreLabel(one.source) } }));
  const ofBacklog = (name: string, help: string, value: Value): string[] =>
    gauge(name, help, backlog ? [[{ dir: redactSecrets(backlog.dir) }, value]] : []);

  return [
    gauge('healthy', 'Whether every check passed.', [[{}, ok]]),
    gauge('status_timestamp_seconds', 'When these metrics were taken.', [[{}, checkedAt]]),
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
    ofSources('last_backup_timestamp_seconds', 'When the last backup finished.', (one) => one.lastBackup?.finishedAt),
    ofSources('last_backup_duration_seconds', 'How long it took.', (one) => one.lastBackup?.durationSeconds),
    ofSources('last_backup_size_bytes', 'The size of its files.', (one) => one.lastBackup?.bytesTotal),
    ofSources('last_backup_stored_bytes', 'What it added to the repository.', (one) => one.lastBackup?.bytesStored),
    ofSources('last_verify_timestamp_seconds', 'When the last verify finished.', (one) => one.lastVerify?.finishedAt),
    ofSources('last_verify_success', 'Whether the last verify found no damage.', ({ lastVerify }) => lastVerify?.ok),
    ofSources(
      'last_wal_timestamp_seconds',
      'When the last WAL segment was archived.',
      (one) => one.lastWal?.archivedAt,
    ),
    ofSources('last_stream_timestamp_seconds', 'When wal-stream last stored a piece.', (one) => one.stream?.storedAt),
    ofSources('last_drill_timestamp_seconds', 'When the last drill finished.', (one) => one.lastDrill?.finishedAt),
    ofSources('last_drill_success', 'Whether the last drill passed.', ({ lastDrill }) => lastDrill?.ok),
    ofSources(
      'last_drill_duration_seconds',
      'How long the last drill took to restore and recover.',
      ({ lastDrill }) => lastDrill && lastDrill.restoreSeconds + lastDrill.recoverySeconds,
    ),
    ofSources(
      'recoverable_from_timestamp_seconds',
      'The earliest moment that can be recovered.',
      ({ recoverable }) => recoverable.map(({ from }) => from).sort()[0],
    ),
    ofSources('recoverable_to_timestamp_seconds', 'The latest moment that can be recovered.', ({ recoverable }) =>
      recoverable
        .map(({ to }) => to)
        .sort()
        .at(-1),
    ),
    ofSources('wal_gaps', 'Gaps in the archived WAL, those before the newest backup too.', ({ gaps }) => gaps.length),
    ofBacklog('backlog_segments', 'WAL segments that wait to be archived.', backlog?.segments),
    ofBacklog(
      'backlog_oldest_timestamp_seconds',
      'When the oldest waiting segment was finished.',
      backlog?.oldest?.finishedAt,
    ),
  ].flat();
}

/** Text is a time in ISO 8601, and is given as seconds since 1970. */
type Value = number | boolean | string | null | undefined;
/** One without a value is left out. */
type Sample = readonly [labels: Readonly<Record<string, string>>, value: Value];

/** In Prometheus's text format. The samples carry no timestamps, which the textfile collector refuses. */
function gauge(shortName: string, help: string, samples: readonly Sample[]): string[] {
  const name = `direct_backup_${shortName}`;
  const lines = samples.flatMap(([labels, value]) => {
    if (value === null || value === undefined) return [];
    const number = typeof value === 'string' ? Date.parse(value) / 1000 : Number(value);
    const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escapeLabel(text)}"`);
    return `${name}${pairs.length > 0 ? `{${pairs.join(',')}}` : ''} ${number}`;
  });
  return lines.length > 0 ? [`# HELP ${name} ${help}`, `# TYPE ${name} gauge`, ...lines] : [];
}

/** Gives a label value for each text, numbering those that would print alike: one repeated series spoils the file. */
function distinctLabels(): (text: string) => string {
  const taken = new Set<string>();
  return (text) => {
    let label = text;
    for (let count = 2; taken.has(escapeLabel(label)); count++) label = `${text} (${count})`;
    taken.add(escapeLabel(label));
    return label;
  };
}

// The format knows only \\, \" and \n. What `printable` would add on the way out, such as \t, has to be text by then.
function escapeLabel(text: string): string {
  return text
    .split('\n')
    .map((line) => printable(line).replace(/["\\]/g, '\\$&'))
    .join('\\n');
}
