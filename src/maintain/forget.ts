import { BackupError } from '../errors.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { JobOptions } from '../progress.js';

/** What `forget` deletes. */
export interface ForgetOptions extends JobOptions, KeyOptions {
  readonly repo?: RepositoryInput | undefined;
  readonly source?: string | undefined;
  readonly backup?: string | undefined;
  readonly timeline?: number | undefined;
  readonly dryRun?: boolean | undefined;
}

/** What `forget` deleted. */
export interface ForgetResult {
  readonly warnings: readonly string[];
}

/** Deletes one backup, a stray timeline or a whole source. */
export function forget(_options: ForgetOptions): Promise<ForgetResult> {
  return Promise.reject(new BackupError('INTERNAL', 'forget is not built yet', { hint: 'use prune' }));
}
