import { dirname, join, resolve } from 'node:path';
import { Lineage } from '../../../archive/lineage.js';
import { linkStatus, linkTarget, realPath } from '../../../common/live-files.js';
import { isWithin } from '../../../common/paths.js';
import type { ClusterInfo, Origin, Tablespace } from '../../../postgres/cluster-info.js';
import { CONTROL_FILE_PATH, type ControlFile } from '../../../postgres/control-file.js';
import type { DataDirectory } from '../../../postgres/data-directory.js';
import { firstBlockOf, isEmptiedDirectory, namesToBackUp, tablespaceOid } from '../../../postgres/file-classes.js';
import { readOrigin } from '../../../postgres/origin.js';
import type { WalPosition } from '../../../postgres/summaries/chain.js';
import { linkedTablespaces, requireTablespaces, versionDirectoryName } from '../../../postgres/tablespace-links.js';
import { formatLsn } from '../../../postgres/wal/lsn.js';
import { readAncestors } from '../../../postgres/wal/timeline-history.js';
import { directoryEntry, metadataOf, statOf, withAcls } from './entries.js';
import { SavedConfig, type SavedConfigOptions } from './saved-config.js';
import type { ClusterStart, SourceBytes, SourceEntry, SourceFile, TreeScan } from './source.js';
import { inTurns, type TreeNode, type TreeRules, totalBytes, type WarnOfKind, walkTree } from './walk-tree.js';

/** The WAL that makes a copy of the files consistent. */
export interface WalRange {
  readonly timeline: number;
  readonly startLsn: bigint;
  readonly stopLsn: bigint;
}

interface ClusterFilesOptions extends SavedConfigOptions {
  readonly isRunning: boolean;
  readonly signal: AbortSignal;
}

/** What the backups of a running and of a stopped cluster have in common. */
export class ClusterFiles {
  readonly roots: readonly string[];
  readonly #cluster: DataDirectory;
  readonly #options: ClusterFilesOptions;
  readonly #rules: ClusterRules;
  readonly #savedConfig: SavedConfig;
  #origin: Origin | undefined;

  constructor(cluster: DataDirectory, options: ClusterFilesOptions) {
    const { dir } = cluster;
    const linked = [...linkedTablespaces(dir), realPath(join(dir, 'pg_wal')) ?? dir];
    this.roots = [dir, ...new Set(linked.filter((location) => !isWithin(location, dir)))];
    this.#cluster = cluster;
    this.#options = options;
    this.#rules = new ClusterRules(cluster, options.isRunning);
    this.#savedConfig = new SavedConfig(dir, options);
  }

  /** The linked tablespaces that `entries` has named so far. */
  get tablespaces(): readonly Tablespace[] {
    return this.#rules.tablespaces;
  }

  /** Call before `entries` to fail early, and after it, since the walk takes what is absent to have been dropped. */
  requireTablespaces(): Promise<void> {
    return requireTablespaces(this.#cluster, this.#rules.missedTablespaces);
  }

  async scan(): Promise<TreeScan> {
    const rules = new ClusterRules(this.#cluster, this.#options.isRunning);
    const walk = walkTree(this.#cluster.dir, rules);
    return { bytes: await totalBytes(walk, this.#options.signal), linkTargets: rules.linkTargets };
  }

  preview(): AsyncIterable<SourceEntry> {
    const rules = new ClusterRules(this.#cluster, this.#options.isRunning);
    const walk = walkTree(this.#cluster.dir, rules);
    return inTurns(walk, this.#options.signal);
  }

  async describeStart(
    role: ClusterInfo['role'],
    { timeline, lsn }: WalPosition,
    atCheckpoint = this.#cluster.control,
  ): Promise<ClusterStart> {
    const { dir, version, control } = this.#cluster;
    // Without a history, no backup of another timeline counts as an ancestor, which is the safe side.
    const ancestors = await readAncestors(dir, timeline).catch(() => []);
    this.#origin = await readOrigin({ dir, control: atCheckpoint }, timeline, ancestors);
    return { version, role, checksums: control.checksums, timeline, lsn, lineage: new Lineage(timeline, ancestors) };
  }

  entries(): AsyncIterable<SourceEntry> {
    const walk = walkTree(this.#cluster.dir, this.#rules, this.#options.warn);
    return inTurns(withAcls(this.#savedConfig.filter(walk)), this.#options.signal);
  }

  controlEntry(control: ControlFile): SourceBytes {
    const stats = statOf(join(this.#cluster.dir, CONTROL_FILE_PATH));
    return { type: 'bytes', ...metadataOf(CONTROL_FILE_PATH, stats), content: control.bytes };
  }

  configEntries(): Iterable<SourceEntry> {
    return this.#savedConfig.entries();
  }

  describe(
    role: ClusterInfo['role'],
    range: WalRange,
    stopTime: Date,
    newTablespaces: readonly Tablespace[] = [],
  ): ClusterInfo {
    const { systemId, pageSize, walSegmentSize, checksums } = this.#cluster.control;
    return {
      version: this.#cluster.version,
      systemId,
      role,
      timeline: range.timeline,
      startLsn: formatLsn(range.startLsn),
      stopLsn: formatLsn(range.stopLsn),
      stopTime: stopTime.toISOString(),
      mayLag: false,
      archivedUntilLsn: null,
      walMark: null,
      origin: this.#origin,
      pageSize,
      walSegmentSize,
      checksums,
      tablespaces: this.tablespaces,
      newTablespaces,
      config: this.#options.config.locations,
    };
  }
}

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
