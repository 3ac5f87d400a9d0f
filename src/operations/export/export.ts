import type { Writable } from 'node:stream';
import { hasCode, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, type Restraint, runJob } from '../../job/job.js';
import { Pacer } from '../../job/pacer.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { resolveBackup } from '../../recovery/latest-backup.js';
import { orPruned } from '../../recovery/plan-recovery.js';
import { BackupReader } from '../../repository/backup-reader.js';
import { DamageError } from '../../repository/format/damage.js';
import type { Summary } from '../../repository/format/manifest.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { listAsReader } from '../../repository/leases/lease.js';
import { openRepository } from '../../repository/open.js';
import type { ListedBackup } from '../../repository/repository.js';
import { ofSource, selectBackup } from '../../repository/select-backup.js';
import type { Tuning } from '../../workers/memory-plan.js';
import { exportCluster } from './cluster-export.js';
import { OrderedReader } from './ordered-reader.js';
import { TarOutput } from './tar-output.js';

/** Which backup `exportBackup` writes as a tar stream, and where to. */
export interface ExportOptions extends JobOptions, KeyOptions, Restraint, Omit<Tuning, 'readSize'> {
  readonly repo?: RepositoryInput | undefined;
  /** A source's name or identifier, for a repository that holds several. */
  readonly source?: string | undefined;
  /** An id, a unique start of one, or `latest`, which is the default. */
  readonly backup?: string | undefined;
  /** Ended on success and destroyed on failure, unless it is standard output. */
  readonly output: Writable;
}

/** The backup that `exportBackup` wrote. */
export interface ExportResult {
  readonly id: string;
  readonly source: string;
  /** The length of the tar stream. */
  readonly bytesWritten: number;
  readonly seconds: number;
  /** Null for a plain directory. */
  readonly postgres: ClusterInfo | null;
  /** It unpacks to a sealed copy, as every cluster does: no archiving and no subscriptions until `adopt`. */
  readonly sealed: boolean;
  readonly warnings: readonly string[];
}

export function exportBackup(options: ExportOptions): Promise<ExportResult> {
  return runJob(options, async (job) => {
    const tar = new TarOutput(job, checkOutput(options.output));
    try {
      const { id, source, postgres } = await writeBackup(job, tar, options);
      job.enter('finishing');
      await tar.end();
      const { bytesWritten } = tar;
      const sealed = postgres !== null;
      return { id, source: source.id, bytesWritten, seconds: job.seconds, postgres, sealed, warnings: job.warnings };
    } catch (error) {
      job.fail(error);
      await tar.breakOff(hasCode(job.signal.reason, 'TIMEOUT') ? job.signal : options.signal);
      throw error;
    }
  });
}

async function writeBackup(job: Job, tar: TarOutput, options: ExportOptions): Promise<Summary> {
  const opened = await openRepository(job, options.repo, options, { caps: job.caps });
  const { repository } = opened;
  await repository.mustExist();
  const select = (all: readonly ListedBackup[]): ListedBackup =>
    selectBackup(ofSource(all, options.source), options.backup);
  const listed = await listAsReader(job, repository, 'export', (all) => [select(all)]);
  const backup = await resolveBackup(job, opened, ofSource(listed, options.source), options.backup);
  const reader = new OrderedReader(job, opened, backup.source, options, new Pacer(job, options));
  const manifest = await repository
    .readManifest(backup)
    .catch((error: unknown) => Promise.reject(orPruned(backup, error)));
  const { summary } = manifest;
  const stored = new BackupReader(manifest, repository.fetcherOf(backup.source));
  const { value: root } = await stored.entries().next();
  if (!root) throw new DamageError(backup.name, 'its file list is empty');
  if (summary.damagedPages > 0)
    job.warn(`${summary.damagedPages} pages of this backup had a bad checksum when it was taken`);
  job.bytesTotal = summary.bytesTotal;

  if (summary.postgres) await exportCluster({ job, repository, summary, reader, tar, stored }, summary.postgres, root);
  else {
    job.enter('copying');
    for await (const { entry, data, isFirst } of reader.read(stored.entries())) {
      if (isFirst) await tar.begin(entry);
      await tar.write(data);
      job.advance(data.length);
    }
  }
  return summary;
}

function checkOutput(output: Writable): Writable {
  if (typeof output?.write !== 'function' || !output.writable)
    throw usageError('there is no open stream to export to', 'pass a Writable as `output`');
  if (!('isTTY' in output && output.isTTY)) return output;
  throw usageError(
    'the export is a tar stream, and standard output is a terminal',
    'send it to a file or a program, as in direct-backup export | tar x -C DIR',
  );
}
