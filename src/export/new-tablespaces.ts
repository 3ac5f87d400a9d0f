import { BackupError } from '../errors.js';
import type { ClusterInfo, Tablespace } from '../postgres/cluster-info.js';
import { parseLsn } from '../postgres/lsn.js';
import { joinSummaries, summarizeSegment, type WalSummary } from '../postgres/wal-scan.js';
import { parseSegmentName } from '../postgres/wal-segment.js';
import type { Entry, FileEntry } from '../repository/file-list.js';
import type { OrderedReader } from './ordered-reader.js';

/** The server that starts from an export replays all the WAL in it, and links a new tablespace to the original's path. */
export async function refuseNewTablespaces(
  id: string,
  cluster: ClusterInfo,
  entries: () => AsyncIterable<Entry>,
  reader: OrderedReader,
): Promise<void> {
  const first =
    cluster.newTablespaces[0] ??
    (cluster.role === 'primary' ? null : await firstInCarriedWal(cluster, entries(), reader));
  if (!first) return;
  throw new BackupError(
    'USAGE',
    `cannot export backup ${id}: tablespace ${first.oid} is newer than its checkpoint, so the server would write to the original's ${first.location}`,
    { hint: 'export a later backup, or restore this one with --tablespace-map' },
  );
}

/** A standby's can go on beyond the backup's end, and a stopped cluster has no server to ask. */
async function firstInCarriedWal(
  { version, walSegmentSize, startLsn: from }: ClusterInfo,
  entries: AsyncIterable<Entry>,
  reader: OrderedReader,
): Promise<Tablespace | null> {
  const segments: { entry: FileEntry; startLsn: bigint }[] = [];
  for await (const entry of entries) {
    const segment = parseSegmentName(/^pg_wal\/(.*)/.exec(entry.path)?.[1] ?? '', walSegmentSize);
    if (segment && entry.type === 'file' && entry.size === walSegmentSize)
      segments.push({ entry, startLsn: segment.startLsn });
  }
  let previous: WalSummary | null = null;
  for (const { entry, startLsn } of segments.sort((a, b) => Number(a.startLsn - b.startLsn))) {
    previous = joinSummaries(
      previous,
      summarizeSegment(await reader.contentOf(entry), { version, startLsn, listsAll: true }),
    );
    const created = previous.newTablespaces.find(({ lsn }) => parseLsn(lsn) >= parseLsn(from));
    if (created) return created;
  }
  return null;
}
