// What a cluster's own files show of its WAL. `status` needs no connection, and works when the server is down.
import { join } from 'node:path';
import type { NamedSegment } from '../../archive/gaps.js';
import { Lineage } from '../../archive/lineage.js';
import { linkStatus, listNames } from '../../common/live-files.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { readPostmaster } from '../../postgres/postmaster-pid.js';
import { laterLsn } from '../../postgres/wal/lsn.js';
import { parseSegmentName, segmentName, segmentState } from '../../postgres/wal/segment.js';
import { readAncestors } from '../../postgres/wal/timeline-history.js';

const STANDBY_STATES = ['in archive recovery', 'shut down in recovery'];

export class ServerWal {
  readonly cluster: DataDirectory;
  readonly lineage: Lineage;
  readonly isStandby: boolean;
  /** It has a postmaster.pid. One that crashed is about to run again. */
  readonly isRunning: boolean;
  /** The files in pg_wal of its own timeline, in order. Recycled ones have the names of future segments. */
  readonly segments: readonly NamedSegment[];

  static async read(cluster: DataDirectory): Promise<ServerWal> {
    const { dir, control } = cluster;
    const files = (listNames(join(dir, 'pg_wal')) ?? []).flatMap((name) => {
      const segment = parseSegmentName(name, control.walSegmentSize);
      return segment ? [{ ...segment, name }] : [];
    });
    // pg_control lags behind a promotion.
    const timeline = Math.max(control.timeline, files.at(-1)?.timeline ?? 0);
    return new ServerWal(
      cluster,
      new Lineage(timeline, await readAncestors(dir, timeline)),
      files.filter((file) => file.timeline === timeline),
      (await readPostmaster(dir)) !== null,
    );
  }

  private constructor(cluster: DataDirectory, lineage: Lineage, segments: NamedSegment[], isRunning: boolean) {
    const { dir, control } = cluster;
    this.cluster = cluster;
    this.lineage = lineage;
    this.segments = segments;
    this.isRunning = isRunning;
    this.isStandby =
      STANDBY_STATES.includes(control.state) ||
      ['standby.signal', 'recovery.signal'].some((name) => linkStatus(join(dir, name)));
  }

  get segmentBytes(): bigint {
    return BigInt(this.cluster.control.walSegmentSize);
  }

  /** The segment of the server's history that holds `lsn`. */
  segmentAt(lsn: bigint): NamedSegment {
    const startLsn = lsn - (lsn % this.segmentBytes);
    const segment = { timeline: this.lineage.timelineOfSegment(startLsn + this.segmentBytes), startLsn };
    return { ...segment, name: segmentName(segment, this.cluster.control.walSegmentSize) };
  }

  /** The last segment in which anything was written. */
  async current(): Promise<NamedSegment> {
    const { checkpointLsn } = this.cluster.control;
    const { forkLsn } = this.lineage;
    let current = this.segmentAt(laterLsn(checkpointLsn, forkLsn));
    const ahead = this.segments.filter(({ startLsn }) => startLsn > current.startLsn);
    for (let [low, high] = [0, ahead.length]; low < high; ) {
      const middle = (low + high) >>> 1;
      const segment = ahead[middle] as NamedSegment;
      if ((await segmentState(this.cluster, segment)) === 'invalid') high = middle;
      else [current, low] = [segment, middle + 1];
    }
    return current;
  }
}
