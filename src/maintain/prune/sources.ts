import { BACKUPS_PREFIX, JOBS_PREFIX, MARK_KINDS, PACK_KINDS } from '../../repository/layout.js';
import type { Repository } from '../../repository/repository.js';

/** Where a source has backups or leftovers. One that has only WAL has nothing to prune. */
export const PRUNED_PREFIXES = [
  BACKUPS_PREFIX,
  JOBS_PREFIX,
  ...[...PACK_KINDS, ...MARK_KINDS].map((kind) => `${kind}/`),
];

/** The sources that have an object under one of these top-level names. */
export async function listSources({ storage, signal }: Repository, prefixes: readonly string[]): Promise<string[]> {
  const sources = new Set<string>();
  for (const prefix of prefixes) {
    for await (const { name } of storage.list(prefix, { signal })) {
      const source = /^[^/]+\/((?:\d+|dir-[0-9a-f]+)(?:\.[\w.-]+)?)\//.exec(name)?.[1];
      if (source) sources.add(source);
    }
  }
  return [...sources].sort();
}
