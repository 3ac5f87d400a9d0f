import { dirname, join, resolve } from 'node:path';
import { linkStatus, linkTarget, realPath } from '../../io/live-files.js';
import { isWithin } from '../../io/path-bytes.js';
import type { Tablespace } from '../../postgres/cluster-info.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { firstBlockOf, isEmptiedDirectory, namesToBackUp, tablespaceOid } from '../../postgres/file-classes.js';
import { linkedTablespaces, versionDirectoryName } from '../../postgres/tablespace-links.js';
import type { SourceEntry, SourceFile } from '../source.js';
import { directoryEntry } from './entries.js';
import type { TreeNode, TreeRules, WarnOfKind } from './walk-tree.js';

/** One walk over a data directory. Links are followed, since a restore must not lead back into the live server. */
export class ClusterRules implements TreeRules {
  /** The linked tablespaces walked so far. */
  readonly tablespaces: Tablespace[] = [];
  /** Those that had a link but no files: dropped at that moment, or not mounted. */
  readonly missedTablespaces = new Set<number>();
  /** Where the other links led that were followed, or would be if their target existed. */
  readonly linkTargets: string[] = [];
  readonly #cluster: DataDirectory;
  readonly #isRunning: boolean;
  readonly #walLocation: string | null;
  readonly #versionName: string;
  readonly #tablespaceNodes = new WeakMap<TreeNode, number>();

  constructor(cluster: DataDirectory, isRunning: boolean) {
    this.#cluster = cluster;
    this.#isRunning = isRunning;
    this.#walLocation = realPath(join(cluster.dir, 'pg_wal'));
    this.#versionName = versionDirectoryName(cluster);
  }

  select(directory: TreeNode, names: string[]): string[] {
    const { path, location } = directory;
    const oid = this.#tablespaceNodes.get(directory);
    if (oid !== undefined) {
      this.tablespaces.push({ oid, location });
      if (names.includes(this.#versionName)) return [this.#versionName];
      this.missedTablespaces.add(oid);
      return [];
    }
    // A linked pg_wal or tablespace can lie inside the data directory, where the walk meets it a second time.
    if (location === this.#walLocation && path !== 'pg_wal' && path !== '') return [];
    const isTablespace = names.includes(this.#versionName) && linkedTablespaces(this.#cluster.dir).includes(location);
    const readElsewhere = [path === 'global' && 'pg_control', isTablespace && this.#versionName];
    const kept = namesToBackUp(path, names, { isRunning: this.#isRunning });
    return readElsewhere.some(Boolean) ? kept.filter((name) => !readElsewhere.includes(name)) : kept;
  }

  link(link: TreeNode, warn: WarnOfKind): TreeNode | SourceEntry | null {
    if (isEmptiedDirectory(link.path) && link.parent)
      return directoryEntry(link.path, link.parent.location, link.parent.stats);
    const oid = tablespaceOid(link.path);
    const location = realPath(link.location);
    const stats = location === null ? null : linkStatus(location);
    if (location === null || stats === null) {
      const spelled = linkTarget(link.location);
      if (oid !== null) {
        this.missedTablespaces.add(oid);
      } else if (spelled !== null) {
        this.linkTargets.push(resolve(dirname(link.location), spelled));
        warn('broken links', `${link.location} is not backed up: it is a link that leads nowhere`);
      }
      return null;
    }
    const target = { ...link, location, stats };
    if (oid !== null) {
      this.#tablespaceNodes.set(target, oid);
    } else if (link.path !== 'pg_wal' && containsAncestor(target)) {
      warn('circular links', `${link.location} is not followed: it leads back to ${location}, which contains it`);
      return null;
    } else {
      this.linkTargets.push(location);
    }
    return target;
  }

  file(file: SourceFile): SourceFile {
    const { checksums, pageSize, blocksPerSegment } = this.#cluster.control;
    const firstBlock = checksums && file.size > 0 ? firstBlockOf(file.path, blocksPerSegment) : null;
    return firstBlock === null ? file : Object.assign(file, { checksums: { pageSize, firstBlock } });
  }
}

function containsAncestor(node: TreeNode): boolean {
  for (let above = node.parent; above; above = above.parent) if (isWithin(above.location, node.location)) return true;
  return false;
}
