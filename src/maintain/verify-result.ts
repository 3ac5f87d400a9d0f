// What a verify leaves in the repository, for `status` and `list`.
import { toBackupError } from '../errors.js';
import type { Job } from '../pipeline/job.js';
import { onlyDamage } from '../repository/damage.js';
import type { Repository } from '../repository/repository.js';
import { type VerifyRecord, verifications } from '../repository/verifications.js';
import type { Timelines } from '../wal/timelines.js';
import type { ArchivedFile } from '../wal/wal-archive.js';

/** The latest are kept, since those are the ones that a restore of the newest backup can meet. */
const DAMAGED_WAL_MAX = 500;

interface Checked extends Pick<VerifyRecord, 'ok' | 'quick' | 'backup'> {
  readonly source: string;
  readonly timelines: Timelines | undefined;
}

/** Needs no right to write. Without it, only damage that goes unrecorded is worth a warning. */
export async function recordVerify(job: Job, repository: Repository, checked: Checked): Promise<void> {
  const { source, timelines, ok, quick, backup } = checked;
  const files = timelines?.files ?? [];
  try {
    const hasReadAll = !quick && backup === null;
    const previous = hasReadAll
      ? null
      : await verifications.latest(repository, source).catch((error: unknown) => void onlyDamage(error));
    const known = new Set(stillDamaged(previous ?? null, files));
    const damagedWal = files
      .filter((file) => known.has(file) || (!file.fault && timelines?.findings.of(file.name).damage))
      .slice(-DAMAGED_WAL_MAX)
      .map(({ name, modifiedAt }) => ({ name, storedAtMs: modifiedAt.getTime() }));
    await verifications.add(repository, source, {
      finishedAt: new Date().toISOString(),
      ok,
      quick,
      backup,
      damagedWal,
    });
  } catch (error) {
    job.signal.throwIfAborted();
    if (!ok) job.warn(`the result cannot be recorded, so \`status\` will not show it: ${toBackupError(error).message}`);
  }
}

/** Those of `files` in which a verify found damage, and that have not been stored again since. */
export function stillDamaged(record: VerifyRecord | null, files: readonly ArchivedFile[]): ArchivedFile[] {
  const storedAtMs = new Map(record?.damagedWal.map((file) => [file.name, file.storedAtMs]));
  return files.filter(({ name, modifiedAt }) => storedAtMs.get(name) === modifiedAt.getTime());
}
