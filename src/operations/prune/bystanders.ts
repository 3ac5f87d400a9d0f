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

export class Bystanders {
  readonly #repository: Repository;
  readonly #starts = new Map<string, ReturnType<typeof readStart>>();

  constructor(repository: Repository) {
    this.#repository = repository;
  }

  async leewayBeside(jobs: readonly RecordedJob[]): Promise<Leeway> {
    let walUntilLsn: bigint | null = null;
    for (const job of jobs) {
      const fromLsn = await this.#walNeededBy(job);
      if (fromLsn === undefined) return { allowsPacks: false, walUntilLsn: 0n };
      if (fromLsn !== null && fromLsn < (walUntilLsn ?? fromLsn + 1n)) walUntilLsn = fromLsn;
    }
    return { allowsPacks: true, walUntilLsn };
  }

  /** From where on it may need WAL; null if it needs none, and undefined if it may even take up unused packs. */
  async #walNeededBy(job: RecordedJob): Promise<bigint | null | undefined> {
    if (job.state !== 'live') return undefined;
    if (READERS.includes(job.kind)) return 0n;
    if (job.kind !== 'push' || job.resumes) return undefined;
    if (!this.#starts.has(job.id)) this.#starts.set(job.id, readStart(this.#repository, job));
    const { walFromLsn } = (await this.#starts.get(job.id)) ?? {};
    return typeof walFromLsn === 'string' ? parseLsn(walFromLsn) : walFromLsn;
  }
}
