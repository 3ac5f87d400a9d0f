import { join } from 'node:path';
import { realPath } from '../../io/live-files.js';
import { isWithin } from '../../io/path-bytes.js';
import type { ClusterInfo, ConfigLocations, Origin, Tablespace } from '../../postgres/cluster-info.js';
import { CONTROL_FILE_PATH, type ControlFile } from '../../postgres/control-file.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { formatLsn } from '../../postgres/lsn.js';
import { readOrigin } from '../../postgres/origin.js';
import { linkedTablespaces, requireTablespaces } from '../../postgres/tablespace-links.js';
import { readAncestors } from '../../postgres/timeline-history.js';
import type { WalPosition } from '../../postgres/wal-summary-chain.js';
import { Lineage } from '../../wal/lineage.js';
import type { ClusterStart, SourceBytes, SourceEntry, Survey } from '../source.js';
import { ClusterRules } from './cluster-rules.js';
import { metadataOf, statOf, withAcls } from './entries.js';
import { SavedConfig } from './saved-config.js';
import { inTurns, totalBytes, walkTree } from './walk-tree.js';

/** The WAL that makes a copy of the files consistent. */
export interface WalRange {
  readonly timeline: number;
  readonly startLsn: bigint;
  readonly stopLsn: bigint;
}

interface ClusterFilesOptions {
  readonly isRunning: boolean;
  readonly config: { readonly locations: ConfigLocations; readonly externalFiles: readonly string[] };
  readonly signal: AbortSignal;
  readonly warn: (warning: string) => void;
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
    this.#savedConfig = new SavedConfig(dir, options.config.externalFiles);
  }

  /** The linked tablespaces that `entries` has named so far. */
  get tablespaces(): readonly Tablespace[] {
    return this.#rules.tablespaces;
  }

  /** Call before `entries` to fail early, and after it, since the walk takes what is absent to have been dropped. */
  requireTablespaces(): Promise<void> {
    return requireTablespaces(this.#cluster, this.#rules.missedTablespaces);
  }

  async survey(): Promise<Survey> {
    const rules = new ClusterRules(this.#cluster, this.#options.isRunning);
    const walk = walkTree(this.#cluster.dir, rules, () => {});
    return { bytes: await totalBytes(walk, this.#options.signal), linkTargets: rules.linkTargets };
  }

  preview(): AsyncIterable<SourceEntry> {
    const rules = new ClusterRules(this.#cluster, this.#options.isRunning);
    const walk = walkTree(this.#cluster.dir, rules, () => {});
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
