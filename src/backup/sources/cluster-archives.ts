import { BackupError } from '../../errors.js';
import { onEach } from '../../pipeline/branches.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import type { WalSegment } from '../../postgres/wal-segment.js';
import type { WalArchive } from '../../wal/wal-archive.js';
import { ClusterArchive } from './cluster-archive.js';
import type { ArchiveBranch, SourceOptions } from './source-options.js';

export interface HeldArchive extends ArchiveBranch {
  readonly held: ClusterArchive;
}

interface Parts extends Pick<SourceOptions, 'signal' | 'warn' | 'admit'> {
  readonly cluster: DataDirectory;
}

/** A running cluster's archives in all of a push's repositories. Trouble with one fails only that repository. */
export class ClusterArchives {
  readonly #all: readonly HeldArchive[];
  readonly #parts: Parts;

  constructor(branches: readonly ArchiveBranch[], parts: Parts) {
    this.#parts = parts;
    this.#all = branches.map((branch) => {
      const others = (): WalArchive[] =>
        this.working.flatMap(({ job, archive }) => (job === branch.job ? [] : archive));
      return { ...branch, held: new ClusterArchive(branch.archive, others, parts) };
    });
  }

  get working(): HeldArchive[] {
    return this.#all.filter(({ job }) => !job.signal.aborted);
  }

  /** The results of those that still work afterwards. */
  async each<Result>(
    step: (archive: ClusterArchive) => Promise<Result>,
    among: readonly HeldArchive[] = this.#all,
  ): Promise<Map<HeldArchive, Result>> {
    const results = await onEach(this.#parts, among, async (one) => [one, await step(one.held)] as const);
    return new Map(results.filter((result) => result !== null).filter(([{ job }]) => !job.signal.aborted));
  }

  /**
   * Gets `segments` into every archive, and returns how many of them, from the first on, are there. With no slot, pg_wal
   * may have lost what the archiver is done with, so an archive that cannot keep up with the others drops out.
   */
  async complete(segments: readonly WalSegment[]): Promise<number> {
    const counts = await this.each((archive) => archive.complete(segments));
    const most = Math.max(0, ...counts.values());
    for (const [{ job, url }, count] of counts) {
      if (count === most) continue;
      const message = `the archive in ${url} lacks WAL that this backup needs, and it could not be added`;
      job.fail(new BackupError('WAL_MISSING', message, { hint: 'see the warnings, then run the backup again' }));
    }
    return most;
  }
}
