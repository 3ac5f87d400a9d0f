import { BackupError } from '../errors.js';
import type { JobOptions } from '../progress.js';

/** Which sealed copy becomes the original. */
export interface AdoptOptions extends JobOptions {
  readonly dir: string;
  /** How to reach its server, if that runs. */
  readonly dbname?: string | undefined;
  readonly dryRun?: boolean | undefined;
}

/** What `adopt` did. */
export interface AdoptResult {
  readonly warnings: readonly string[];
}

/** Turns a sealed copy into the original. */
export function adopt(_options: AdoptOptions): Promise<AdoptResult> {
  return Promise.reject(new BackupError('INTERNAL', 'adopt is not built yet', { hint: 'use --keep-archiving' }));
}
