import { join } from 'node:path';
import type { IoChoice } from '../io/direct-file.js';
import { readWholeFile } from '../io/whole-file.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { formatLsn, parseLsn } from '../postgres/lsn.js';
import { SegmentRecords } from '../postgres/wal-record-walk.js';
import { segmentName, segmentsBetween } from '../postgres/wal-segment.js';

type Settings = Readonly<Record<string, string>>;

interface Restored {
  readonly dir: string;
  readonly cluster: ClusterInfo;
  readonly io: IoChoice;
}

/**
 * Names a hot backup's last record as the target, in place of `immediate`. The server notices that target only at a
 * commit or at the next record, and fails if there is none. A standby's backup may be followed by nothing, and a
 * primary's by a record that ends in a segment which was never archived. Call it when the backup's WAL is in `dir`.
 */
export async function aimAtBackupEnd(settings: Settings, restored: Restored): Promise<Settings> {
  const { recovery_target: target, ...others } = settings;
  if (target !== 'immediate' || restored.cluster.role === 'stopped') return settings;
  const lsn = await findLastRecord(restored);
  return lsn === null ? settings : { ...others, recovery_target_lsn: formatLsn(lsn) };
}

/** Where it begins, which can be any number of segments before the one in which it ends. */
async function findLastRecord({ dir, cluster, io }: Restored): Promise<bigint | null> {
  const { timeline, walSegmentSize } = cluster;
  const stopLsn = parseLsn(cluster.stopLsn);
  for (const segment of segmentsBetween(timeline, parseLsn(cluster.startLsn), stopLsn, walSegmentSize).reverse()) {
    const path = join(dir, 'pg_wal', segmentName(segment, walSegmentSize));
    const records = new SegmentRecords(await readWholeFile(path, { maxBytes: walSegmentSize, io }), segment.startLsn);
    const { tail, lastAt } = records.walk(Number(stopLsn - segment.startLsn), () => {});
    const at = tail?.at ?? lastAt;
    if (at !== null) return segment.startLsn + BigInt(at);
  }
  return null;
}
