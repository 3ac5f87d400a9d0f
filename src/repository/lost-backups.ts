import { DamageError } from './format/damage.js';
import { manifestName } from './format/layout.js';
import { listMarks } from './records/marks.js';
import type { Repository } from './repository.js';

export interface LostBackup {
  readonly source: string;
  readonly id: string;
  readonly damage: DamageError;
}

/** The backups of `source` that were committed, and whose manifest is gone although no prune took it. */
export async function lostBackups(repository: Repository, source: string): Promise<LostBackup[]> {
  // A mark is set after its manifest and deleted before it, so one that is there both times has met no prune.
  const unlisted = await listMarks(repository, 'committed', source);
  for (const { id } of await repository.listBackups(source)) unlisted.delete(id);
  if (unlisted.size === 0) return [];
  return [...(await listMarks(repository, 'committed', source))]
    .filter((id) => unlisted.has(id))
    .map((id) => ({ source, id, damage: new DamageError(manifestName(source, id), 'it is missing') }));
}
