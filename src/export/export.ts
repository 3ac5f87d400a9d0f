import type { Writable } from 'node:stream';
import { BackupError, hasCode } from '../errors.js';
import { listAsReader } from '../pipeline/announce.js';
import type { Tuning } from '../pipeline/budget.js';
import { type Job, runJob } from '../pipeline/job.js';
import { openRepository } from '../pipeline/open-repository.js';
import { Pacer } from '../pipeline/pacer.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { Restraint } from '../pipeline/restraint.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import type { JobOptions } from '../progress.js';
import { DamageError } from '../repository/damage.js';
import type { Entry } from '../repository/file-list.js';
import type { Summary } from '../repository/manifest.js';
import type { ListedBackup } from '../repository/repository.js';
import { ofSource, selectBackup } from '../repository/select-backup.js';
import { resolveBackup } from '../restore/latest-backup.js';
import { orPruned } from '../restore/recovery-plan.js';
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

/** Writes a backup as a pax tar stream, checking every page. If it rejects, PostgreSQL will not start from the stream. */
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
  const entries = (): AsyncGenerator<Entry> => repository.entriesOf(manifest);
  const { value: root } = await entries().next();
  if (!root) throw new DamageError(backup.name, 'its file list is empty');
  if (summary.damagedPages > 0)
    job.warn(`${summary.damagedPages} pages of this backup had a bad checksum when it was taken`);
  job.bytesTotal = summary.bytesTotal;

  if (summary.postgres) await exportCluster({ job, repository, summary, reader, tar, entries }, summary.postgres, root);
  else {
    job.enter('copying');
    for await (const { entry, data, isFirst } of reader.read(entries())) {
      if (isFirst) await tar.begin(entry);
      await tar.write(data);
      job.advance(data.length);
    }
  }
  return summary;
}

function checkOutput(output: Writable): Writable {
  if (typeof output?.write !== 'function' || !output.writable)
    throw new BackupError('USAGE', 'there is no open stream to export to', { hint: 'pass a Writable as `output`' });
  if (!('isTTY' in output && output.isTTY)) return output;
  throw new BackupError('USAGE', 'the export is a tar stream, and standard output is a terminal', {
    hint: 'send it to a file or a program, as in direct-backup export | tar x -C DIR',
  });
}
