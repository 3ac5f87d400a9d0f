import { type TransferListItem, Worker } from 'node:worker_threads';
import { BackupError, hasCode, messageOf, toBackupError } from '../common/errors.js';
import { packagePath } from '../common/package-root.js';
import type { Job } from '../job/job.js';

/** Threads make little garbage, and V8's default nursery would add tens of MiB to each. */
const YOUNG_GENERATION_MIB = 4;

/** Starts the program of that name as a thread. If it ends before the job does, the job fails. */
export function startThread(job: Job, name: string, workerData: unknown, transferList: TransferListItem[]): Worker {
  const worker = new Worker(bundledProgram(name), {
    name,
    workerData,
    transferList,
    // The host program's flags, such as --input-type or --inspect, are not meant for our threads.
    execArgv: [],
    resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MIB },
  });
  const died = (cause: unknown): void => {
    const hint = 'check for lack of memory, then run the command again';
    if (hasCode(cause, 'MODULE_NOT_FOUND')) job.fail(toBackupError(cause));
    else job.fail(new BackupError('INTERNAL', `a ${name} thread died: ${messageOf(cause)}`, { hint, cause }));
  };
  const exited = (code: number): void => died(`exit code ${code}`);
  worker.on('error', died).on('exit', exited);
  job.defer(() => worker.off('exit', exited).terminate());
  return worker;
}

/** The build bundles each program's modules into one file, which loads in a fraction of the time. */
export function bundledProgram(name: string): string {
  return packagePath(`dist/bundle/${name}.js`);
}
