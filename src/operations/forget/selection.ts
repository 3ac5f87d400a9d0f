import { BackupError } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { resolveBackup } from '../../recovery/latest-backup.js';
import { byOrderTaken } from '../../repository/backup-order.js';
import { DRILLS_PREFIX, VERIFICATIONS_PREFIX, WAL_PREFIX } from '../../repository/format/layout.js';
import { lostBackups } from '../../repository/lost-backups.js';
import type { OpenedRepository } from '../../repository/open.js';
import type { ListedBackup, Repository } from '../../repository/repository.js';
import { retiredSources } from '../../repository/retired-sources.js';
import { ofSource, pickSources } from '../../repository/select-backup.js';
import type { Sized } from '../prune/garbage.js';
import { type Inventory, listSources, PRUNED_PREFIXES } from '../prune/inventory.js';
import type { PieceFolder } from '../prune/pieces.js';

/** What is to be forgotten. */
export interface Selection {
  readonly source: string;
  readonly kind: 'backup' | 'timeline' | 'source';
  /** `ids` has every backup of the source, also those whose manifest is damaged or lost, and so not in `inventory`. */
  partOf(inventory: Inventory, ids: readonly string[]): Promise<Part>;
}

/** What goes, besides the packs and marks that only these backups need. */
export interface Part {
  readonly ids: readonly string[];
  readonly wal: readonly Sized[];
  readonly pieces: readonly PieceFolder[];
  readonly records: readonly Sized[];
  /** The history files, or the numbers of timelines, that get the `trimmed` mark. */
  readonly trimmed?: readonly string[];
}

const RECORD_PREFIXES = [DRILLS_PREFIX, VERIFICATIONS_PREFIX];

/** All that one source has stored. */
export async function sourceToForget(repository: Repository, name: string): Promise<Selection> {
  const known = await listSources(repository, [...PRUNED_PREFIXES, WAL_PREFIX, ...RECORD_PREFIXES]);
  const backups = await repository.listBackups();
  const source = onlySource(pickSources(known, name), backups);
  const objectsUnder = async (prefixes: readonly string[]): Promise<Sized[]> => {
    const { storage, signal } = repository;
    const objects: Sized[] = [];
    for (const prefix of prefixes)
      for await (const { name, bytes } of storage.list(`${prefix}${source}/`, { signal }))
        objects.push({ name, bytes });
    return objects;
  };
  return {
    source,
    kind: 'source',
    partOf: async ({ streamed }, ids) => ({
      ids,
      pieces: streamed,
      wal: await objectsUnder([WAL_PREFIX]),
      records: await objectsUnder(RECORD_PREFIXES),
    }),
  };
}

/** One backup, which may have a damaged manifest, or none any more. The WAL is left to `prune`. */
export async function backupToForget(
  job: Job,
  opened: OpenedRepository,
  wanted: string,
  ofName: string | undefined,
): Promise<Selection> {
  const { repository } = opened;
  const known: ListedBackup[] = await repository.listBackups();
  if (wanted !== 'latest') {
    for (const one of await listSources(repository, ['committed/'])) {
      for (const { source, id, damage } of await lostBackups(repository, one))
        known.push({ source, id, name: damage.object, bytes: 0, committedAt: new Date(0) });
    }
  }
  const { source, id } = await resolveBackup(job, opened, ofSource(known.sort(byOrderTaken), ofName), wanted);
  return {
    source,
    kind: 'backup',
    partOf: async (_, ids) => ({ ids: ids.filter((one) => one === id), wal: [], pieces: [], records: [] }),
  };
}

/** A name may cover a cluster before and after an upgrade, and an identifier several names. */
export function onlySource(sources: readonly string[], backups: readonly ListedBackup[]): string {
  const [source] = sources;
  if (source !== undefined && sources.length === 1) return source;
  if (source === undefined)
    throw new BackupError('SOURCE_NOT_FOUND', 'the repository holds no such source', {
      hint: 'check --repo and --source',
    });
  const retired = retiredSources(backups);
  const named = sources.map((one) => (retired.has(one) ? `${one} (retired)` : one));
  throw new BackupError('SOURCE_AMBIGUOUS', `that could mean ${sources.length} sources: ${named.join(', ')}`, {
    hint: 'give one of them in full with --source; `direct-backup list` shows where each came from',
  });
}
