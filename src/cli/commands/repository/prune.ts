import type { ForgetResult, KeptBackup, PruneResult } from '../../../index.js';
import type { Command } from '../../command.js';
import { RETENTION_OPTIONS, SOURCE_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';
import { formatBytes, formatCount, formatDuration, formatTable } from '../../output/format.js';

const REASONS: Record<KeptBackup['reasons'][number], string> = {
  newest: 'the newest',
  clean: 'the newest with no bad page',
  last: '--keep-last',
  daily: '--keep-daily',
  weekly: '--keep-weekly',
  monthly: '--keep-monthly',
  within: '--keep-within',
  'before-window': 'the last before --keep-within',
  wal: 'a start for --keep-wal',
  timeline: 'the last on the way to a timeline in use',
  pause: 'beside a pause that may be a wrong clock',
  parting: 'shows when two histories parted',
  pinned: 'pinned',
  running: 'its job has not ended',
  'no-rule': 'no rule for backups was given',
};

export const pruneCommand: Command = {
  name: 'prune',
  summary: 'delete the backups and WAL that no rule keeps',
  description:
    'Delete the backups that no --keep rule keeps, the data and WAL that only they needed, the streamed pieces of ' +
    'segments that are archived, and whatever killed jobs ' +
    'left behind. Each source is pruned by itself. The newest backup, the newest with no bad page and pinned ones ' +
    'always stay, and with no rule nothing is deleted. It is safe beside other jobs, on any host.',
  arguments: [],
  options: [...SOURCE_OPTIONS, ...RETENTION_OPTIONS, 'keepUnused', 'dryRun', 'timeout'],
  defaults: { source: 'every source' },
  inEachRepository: 'alone',
  examples: [
    'prune --keep-within 14d --repo s3://backups/main',
    'prune --keep-daily 7 --keep-monthly 12 --keep-wal 7d --dry-run',
  ],
  async run(_, settings, { signal, onWarning }) {
    const repo = onlyRepository(settings.repo);
    const { prune } = await import('../../../index.js');
    const result = await prune({ ...settings, repo, signal, onWarning });
    const lines = [...describeVerdicts(result), describeDeleted(result)];
    if (result.bytesWaiting > 0) lines.push(describeWaiting(result));
    if (result.dryRun) lines.push('Nothing was changed. Run it again without --dry-run to prune.');
    return { result, lines, warnings: result.warnings, isSummary: !result.dryRun };
  },
};

function describeVerdicts({ kept, removed }: PruneResult): string[] {
  const why = ({ reasons, wal }: KeptBackup): string =>
    reasons.map((reason) => REASONS[reason]).join(', ') + (wal === 'own' ? '; with only its own WAL' : '');
  const rows = [
    ...kept.map((backup) => [backup.source, backup.id, 'keep', why(backup)]),
    ...removed.map(({ source, id }) => [source, id, 'delete', 'no rule keeps it']),
  ].sort((a, b) => (a.join(' ') < b.join(' ') ? -1 : 1));
  return rows.length === 0 ? [] : [...formatTable([['SOURCE', 'ID', 'ACTION', 'WHY'], ...rows]), ''];
}

function describeWaiting({ bytesWaiting, busySources }: PruneResult): string {
  const left = `${formatBytes(bytesWaiting)} that no backup needs are left to a later prune`;
  if (busySources.length > 0) return `${left}, since another job may still use them`;
  return `${left}, in case a restore with read-only keys is using them; to free them now, add --keep-unused 0`;
}

export function describeDeleted(result: PruneResult | ForgetResult): string {
  const { dryRun, removed, packs, walFiles, pieces, leftovers, bytesFreed, bytesRetained, seconds } = result;
  const counts = {
    backup: removed.length,
    pack: packs,
    'WAL file': walFiles,
    'streamed piece': pieces,
    leftover: leftovers,
  };
  const parts = Object.entries(counts).flatMap(([noun, count]) => (count > 0 ? [formatCount(count, noun)] : []));
  if (parts.length === 0) return dryRun ? 'Would delete nothing' : 'Deleted nothing';
  const what = parts.join(', ').replace(/, ([^,]*)$/, ' and $1');
  if (bytesRetained > 0) {
    const kept = `the bucket keeps the ${formatBytes(bytesRetained)} as old versions until its own rules remove them`;
    return dryRun ? `Would delete ${what}; ${kept}` : `Deleted ${what} in ${formatDuration(seconds)}; ${kept}`;
  }
  const bytes = formatBytes(bytesFreed);
  return dryRun
    ? `Would delete ${what}, freeing ${bytes}`
    : `Deleted ${what}, freeing ${bytes}, in ${formatDuration(seconds)}`;
}
