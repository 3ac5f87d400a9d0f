import { join } from 'node:path';
import { BackupError } from '../../../../common/errors.js';
import type { DataDirectory } from '../../../../postgres/data-directory.js';
import { statusPathOf } from '../../../../postgres/wal/archive-status.js';
import { segmentName, segmentState, type WalSegment } from '../../../../postgres/wal/segment.js';
import { fileEntry, madeEntry, statOf } from '../entries.js';
import type { SourceBytes, SourceFile } from '../source.js';

export function walFileEntry(dir: string, name: string): SourceFile {
  const location = join(dir, 'pg_wal', name);
  return { ...fileEntry(`pg_wal/${name}`, location, statOf(location)), required: true };
}

/** The marker by which the restored server knows whether a WAL file is still to be archived. */
export function archiveStatusEntry(dir: string, name: string, status: 'ready' | 'done'): SourceBytes {
  return madeEntry(statusPathOf(name, status), new Uint8Array(), statOf(dir));
}

/** Fails unless pg_wal holds this very segment. */
export async function requireSegment(cluster: DataDirectory, segment: WalSegment, hint: string): Promise<void> {
  const state = await segmentState(cluster, segment);
  if (state === 'valid') return;
  const path = join(cluster.dir, 'pg_wal', segmentName(segment, cluster.control.walSegmentSize));
  throw state === 'missing'
    ? new BackupError('WAL_MISSING', `the backup needs ${path}, which is gone`, { hint })
    : new BackupError('WAL_INVALID', `the backup needs ${path}, which is damaged or holds other WAL`, { hint });
}
