import { DRILLS_PREFIX, VERIFICATIONS_PREFIX, WAL_PREFIX } from '../../repository/layout.js';
import type { Repository } from '../../repository/repository.js';
import { retiredSources } from '../../repository/retired-sources.js';
import { pickSources } from '../../repository/select-backup.js';
import type { Sized } from '../prune/garbage.js';
import { listSources, PRUNED_PREFIXES } from '../prune/sources.js';
import { onlySource, type Subject } from './subject.js';

const RECORD_PREFIXES = [DRILLS_PREFIX, VERIFICATIONS_PREFIX];

/** All that one source has stored. */
export async function sourceToForget(repository: Repository, name: string): Promise<Subject> {
  const known = await listSources(repository, [...PRUNED_PREFIXES, WAL_PREFIX, ...RECORD_PREFIXES]);
  const retired = [...retiredSources(await repository.listBackups()).keys()];
  const source = onlySource(pickSources(known, name), new Map(retired.map((one) => [one, 'retired'])));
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
    partOf: async (_, ids) => ({
      ids,
      wal: await objectsUnder([WAL_PREFIX]),
      records: await objectsUnder(RECORD_PREFIXES),
    }),
  };
}
