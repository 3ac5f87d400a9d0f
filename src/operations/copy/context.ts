import type { Job } from '../../job/job.js';
import { onlyDamage } from '../../repository/format/damage.js';
import type { Repository } from '../../repository/repository.js';
import type { WorkerPool } from '../../workers/pool.js';
import type { CopyTask, CopyTaskResult } from './worker.js';

/** What the parts of one copy share. */
export interface CopyContext {
  readonly job: Job;
  readonly from: Repository;
  readonly to: Repository;
  readonly workers: WorkerPool<null, CopyTask, CopyTaskResult>;
  /** How many tasks keep the workers busy. */
  readonly tasksAtOnce: number;
  readonly sent: { packs: number; walFiles: number; pieces: number; bytes: number };
}

/** A damaged or missing object at either end. It stops what needs the object, and not the copy. */
export class Fault extends Error {
  readonly repo: string;
  readonly object: string;

  constructor({ storage }: Repository, { object, message }: { readonly object: string; readonly message: string }) {
    super(message);
    this.repo = storage.url;
    this.object = object;
  }
}

/** Awaits a read of `repository`, and lays any damage at its door. */
export function readOf<Result>(repository: Repository, read: Promise<Result>): Promise<Result> {
  return read.catch((error: unknown) => Promise.reject(new Fault(repository, onlyDamage(error))));
}
