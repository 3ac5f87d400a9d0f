// A copy of a data directory has the original's links, which lead to the original's tablespaces and WAL, and until one
// of the two runs again no content tells them apart. What no copy can bring along is when each inode was made.
import { join } from 'node:path';
import { linkStatus, listNames } from '../io/live-files.js';

/** What every cluster has from its beginning. */
const CLUSTER_NAME = /^(base|global|pg_[a-z_]+)$/;

/** Tells the links that a data directory made for itself from those that were copied with it. */
export class LinkOrigins {
  /** When its first part was made. Null where the file system does not keep that. */
  readonly #bornNs: bigint | null = null;
  readonly #wasBackedUp: boolean;

  /** `wasBackedUp` says that these very files are the ones that the backup read. */
  constructor(dir: string, wasBackedUp: boolean) {
    this.#wasBackedUp = wasBackedUp;
    for (const name of listNames(dir) ?? []) {
      const stats = CLUSTER_NAME.test(name) ? linkStatus(join(dir, name)) : null;
      // `cp -al` gives the same link a second name.
      if (!stats?.birthtimeNs || !(stats.isDirectory() || (stats.isSymbolicLink() && stats.nlink === 1n))) continue;
      if (this.#bornNs === null || stats.birthtimeNs < this.#bornNs) this.#bornNs = stats.birthtimeNs;
    }
  }

  /**
   * `content` is the directory behind `link` that PostgreSQL or a restore made. It takes two signs of three, since a
   * copy can show any one: `cp -r` makes new links, `rsync` fills an old directory, and a copy can be backed up.
   */
  isOwn(link: string, content: string): boolean {
    const [linkStats, contentBornNs] = [linkStatus(link), linkStatus(content)?.birthtimeNs];
    if (!linkStats) return false;
    // A copied link is older than its own inode.
    const isMadeHere = linkStats.mtimeNs === (linkStats.birthtimeNs || linkStats.ctimeNs) && linkStats.nlink === 1n;
    const cameFirst = this.#bornNs !== null && !!contentBornNs && this.#bornNs <= contentBornNs;
    return [isMadeHere, cameFirst, this.#wasBackedUp].filter(Boolean).length >= 2;
  }
}
