// Which live jobs a prune may delete beside.
import { parseLsn } from '../../postgres/wal/lsn.js';
import { type RecordedJob, readStart } from '../../repository/leases/records.js';
import type { Repository } from '../../repository/repository.js';

/** They take up nothing but what a manifest names. */
const READERS = ['restore', 'verify', 'export'];

/** What may go while some jobs are at work, provided that it was unused before they began. */
export interface Leeway {
  readonly allowsPacks: boolean;
  /** WAL that ends here or earlier. Null for any. */
  readonly walUntilLsn: bigint | null;
}

export const NO_LEEWAY: Leeway = { allowsPacks: false, walUntilLsn: 0n };

export async function leewayBeside(repository: Repository, jobs: readonly RecordedJob[]): Promise<Leeway> {
  let walUntilLsn: bigint | null = null;
  for (const job of jobs) {
    const fromLsn = await walNeededBy(repository, job);
    if (fromLsn === undefined) return NO_LEEWAY;
    if (fromLsn !== null && fromLsn < (walUntilLsn ?? fromLsn + 1n)) walUntilLsn = fromLsn;
  }
  return { allowsPacks: true, walUntilLsn };
}

/** From where on it may need WAL; null if it needs none, and undefined if it may even take up unused packs. */
async function walNeededBy(repository: Repository, job: RecordedJob): Promise<bigint | null | undefined> {
  if (job.state !== 'live') return undefined;
  if (READERS.includes(job.kind)) return 0n;
  if (job.kind !== 'push' || job.resumes) return undefined;
  const { walFromLsn } = (await readStart(repository, job)) ?? {};
  return typeof walFromLsn === 'string' ? parseLsn(walFromLsn) : walFromLsn;
}
