import { BackupError } from '../common/errors.js';
import { matchSources } from './format/source-identity.js';
import type { ListedBackup } from './repository.js';
import { retiredSources } from './retired-sources.js';

/** The backups of the sources that `source` picks by name or identifier; all of them without it. */
export function ofSource(backups: readonly ListedBackup[], source: string | undefined): readonly ListedBackup[] {
  if (source === undefined) return backups;
  const picked = pickSources(sourcesOf(backups), source);
  return backups.filter((backup) => picked.includes(backup.source));
}

/** The same, among these sources. */
export function pickSources(known: readonly string[], source: string | undefined): readonly string[] {
  if (source === undefined) return known;
  const picked = matchSources(known, source);
  if (picked.length > 0) return picked;
  throw new BackupError('SOURCE_NOT_FOUND', `the repository holds no backup of the source ${JSON.stringify(source)}`, {
    hint: known.length > 0 ? `its sources are ${known.join(', ')}` : 'it holds no backup at all; check --repo',
  });
}

/**
 * The one backup that an id, a unique start of an id, or `latest` names. `backups` is oldest first. Of a cluster that
 * was upgraded, `latest` is in the source that had the name at `timeMs`, or else has it now.
 */
export function selectBackup(backups: readonly ListedBackup[], wanted = 'latest', timeMs = Infinity): ListedBackup {
  const matches =
    wanted === 'latest' ? liveAt(backups, timeMs) : backups.filter(({ id }) => wanted !== '' && id.startsWith(wanted));
  const newest = matches.at(-1);
  if (!newest) {
    const what = wanted === 'latest' ? 'no backup' : `no backup whose id starts with ${JSON.stringify(wanted)}`;
    throw new BackupError('BACKUP_NOT_FOUND', `the repository holds ${what}`, {
      hint: '`direct-backup list` shows the backups, and `direct-backup push` takes one',
    });
  }
  if (wanted !== 'latest' && matches.length > 1) {
    throw new BackupError('BACKUP_AMBIGUOUS', `${matches.length} backups have an id that starts with ${wanted}`, {
      hint: `give more of the id; the newest of them is ${newest.id}`,
    });
  }
  const sources = sourcesOf(matches);
  if (sources.length > 1) {
    throw new BackupError('SOURCE_AMBIGUOUS', `the repository holds ${sources.length} sources: ${sources.join(', ')}`, {
      hint: 'choose one with --source, in full if they share a name; `direct-backup list` shows where each came from',
    });
  }
  return newest;
}

function liveAt(backups: readonly ListedBackup[], timeMs: number): readonly ListedBackup[] {
  const passedOver = new Set(
    [...retiredSources(backups)].map(([source, { successor, sinceMs }]) => (sinceMs <= timeMs ? source : successor)),
  );
  return backups.filter(({ source }) => !passedOver.has(source));
}

function sourcesOf(backups: readonly ListedBackup[]): string[] {
  return [...new Set(backups.map((backup) => backup.source))].sort();
}
