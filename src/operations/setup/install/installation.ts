import { BackupError, type ErrorCode } from '../../../common/errors.js';
import type { SetupPlan } from '../setup.js';
import type { SetupOptions } from '../setup-options.js';

export interface InstallOptions extends Omit<SetupOptions, 'output'> {
  /** The server may be restarted, or started. */
  readonly restart?: boolean | undefined;
  /** Without it, the service is kept if it is there. */
  readonly backpressure?: boolean | undefined;
  /** Replace what someone else has written. */
  readonly force?: boolean | undefined;
}

/** What the parts of one run share. */
export interface Installation extends SetupPlan {
  readonly options: InstallOptions;
  /** What the jobs find in their environment files, once those are written. */
  readonly variables: Readonly<Record<string, string>>;
  readonly signal: AbortSignal;
  readonly warn: (warning: string) => void;
}

/** Each is planned from what is on the host now, so a repeat has only those that are still to do. */
export interface Step {
  readonly text: string;
  readonly details?: readonly string[];
  /** It is made on every run, and is no reason to ask. */
  readonly isCheck?: true;

  run(): Promise<unknown>;
}

/** For what is found while planning. */
export function refusal(message: string, hint: string, code: ErrorCode = 'USAGE'): BackupError {
  return new BackupError(code, message, { hint: `${hint}; nothing was changed` });
}

export function failure(message: string, hint: string): BackupError {
  return new BackupError('INSTALL_FAILED', message, { hint });
}

export function ownerName({ cluster: { owner } }: SetupPlan): string {
  return owner.name ?? String(owner.uid);
}
