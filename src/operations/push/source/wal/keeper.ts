import { join } from 'node:path';
import { listNames } from '../../../../common/live-files.js';
import { type CheckedServer, checkPrivileges } from '../../../../postgres/client/server-checks.js';
import type { Session } from '../../../../postgres/client/session.js';
import type { DataDirectory } from '../../../../postgres/data-directory.js';
import { formatLsn } from '../../../../postgres/wal/lsn.js';
import { isHistoryName, segmentName, segmentsBetween, type WalSegment } from '../../../../postgres/wal/segment.js';
import type { WalRange } from '../cluster-files.js';
import type { Archiving, SourceEntry, SourceOptions } from '../source.js';
import { proveArchiving, warnIfFailing } from './archive-proof.js';
import { ClusterArchives } from './cluster-archives.js';
import { archiveStatusEntry, requireSegment, walFileEntry } from './files.js';
import { LOST_WAL_HINT, WalSlot } from './slot.js';

const UNARCHIVED_HINT = 'check that archive_command stores every segment in this repository, then run the backup again';

interface Parts
  extends CheckedServer,
    Pick<SourceOptions, 'archivesOf' | 'full' | 'signal' | 'warn' | 'admit' | 'hurry'> {
  readonly session: Session;
  readonly connectAgain: () => Promise<Session>;
  readonly cluster: DataDirectory;
}

/**
 * Sees to it that the WAL written during a backup is there when the backup is restored: the leading segments in the
 * archive, as far as they are known to be there, and the rest carried in the backup itself.
 */
export class WalKeeper {
  /** Known once `entries` has run. */
  archivedUntilLsn: string | null = null;
  /** Known once `prepare` has run, for a primary that archives. */
  archiving: Archiving | undefined;
  readonly #parts: Parts;
  readonly #archives: ClusterArchives;
  /** Null for a primary that archives to every repository: it keeps each segment until that is stored. */
  #slot: WalSlot | null;
  #carried: readonly WalSegment[] = [];

  /** Changes nothing. */
  static async open(parts: Parts): Promise<WalKeeper> {
    return new WalKeeper(parts, parts.needsSlot ? await WalSlot.open(parts.session, parts.cluster) : null);
  }

  private constructor(parts: Parts, slot: WalSlot | null) {
    const { archivesOf, cluster } = parts;
    this.#parts = parts;
    this.#archives = new ClusterArchives(archivesOf?.(cluster) ?? [], parts);
    this.#slot = slot;
  }

  /** Called before the backup starts, whose checkpoint recycles old segments. */
  async prepare(): Promise<void> {
    const { session, cluster } = this.#parts;
    if (!this.#slot) {
      if (await this.#readyArchives()) return;
      await checkPrivileges(session, cluster.version, { needsSlot: true });
      this.#slot = await WalSlot.open(session, cluster);
    }
    await this.#slot.take(this.#parts.connectAgain);
  }

  /** Called every second meanwhile. Fails if keeping the WAL endangers the server. */
  async watch(): Promise<void> {
    await this.#slot?.watch(this.#parts.hurry);
  }

  /** Called after the backup has stopped: what to store with it. */
  async *entries(range: WalRange): AsyncGenerator<SourceEntry> {
    const { role, cluster } = this.#parts;
    const { walSegmentSize } = cluster.control;
    const endOf = ({ startLsn }: WalSegment): bigint => startLsn + BigInt(walSegmentSize);
    const segments = segmentsBetween(range.timeline, range.startLsn, range.stopLsn, walSegmentSize);
    const archived = await this.#countArchived(segments, range.timeline);
    const lastArchived = segments[archived - 1];
    this.archivedUntilLsn = lastArchived ? formatLsn(endOf(lastArchived)) : null;
    this.#carried = segments.slice(archived);
    await this.verify();

    for (const name of (listNames(join(cluster.dir, 'pg_wal')) ?? []).filter(isHistoryName)) {
      yield walFileEntry(cluster.dir, name);
      yield archiveStatusEntry(cluster.dir, name, 'done');
    }
    for (const segment of this.#carried) {
      const name = segmentName(segment, walSegmentSize);
      yield walFileEntry(cluster.dir, name);
      // A primary switches to a new segment when the backup stops. A standby cannot, so the restored server goes on
      // writing in the last one and has to archive it itself.
      if (role === 'primary' || endOf(segment) <= range.stopLsn) yield archiveStatusEntry(cluster.dir, name, 'done');
    }
  }

  /** Called after those entries have been read. Fails if the server may have recycled one meanwhile. */
  async verify(): Promise<void> {
    await this.#slot?.verify();
    const hint = this.#slot ? LOST_WAL_HINT : UNARCHIVED_HINT;
    for (const segment of this.#carried) await requireSegment(this.#parts.cluster, segment, hint);
  }

  async close(): Promise<void> {
    await this.#slot?.close();
  }

  /** Gives a failure a better hint when keeping the WAL may have caused it. */
  explain(error: unknown): unknown {
    return this.#slot ? this.#slot.explain(error) : error;
  }

  async #readyArchives(): Promise<boolean> {
    const archives = this.#archives;
    if (archives.working.length === 0) return false;
    const { timeline, proven, intended } = await proveArchiving(archives, this.#parts);
    this.archiving = { isProven: proven.length > 0, fed: new Set([...proven, ...intended].map(({ job }) => job)) };
    const ready = await archives.each(async (archive) => {
      if (!(await archive.storeHistory(timeline))) return false;
      await archive.storeAncestors(timeline);
      return true;
    }, proven);
    return archives.working.every((one) => ready.get(one));
  }

  async #countArchived(segments: readonly WalSegment[], timeline: number): Promise<number> {
    if (!this.#slot) {
      const count = await this.#archives.complete(segments);
      await warnIfFailing(this.#parts);
      return count;
    }
    // A standby's backup starts at a checkpoint that may have been archived long ago.
    if (this.#parts.role === 'primary' || this.#parts.full) return 0;
    // A standby cannot make its primary finish a segment, so it takes what is there and waits for nothing.
    const counts = await this.#archives.each(async (archive) => {
      const count = await archive.countSame(segments);
      return count > 0 && (await archive.storeHistory(timeline)) ? count : 0;
    });
    return counts.size > 0 ? Math.min(...counts.values()) : 0;
  }
}
