import { toBackupError } from '../../common/errors.js';

/** What was looked at. One check can give several findings: one for each device or repository. */
export type DoctorCheck =
  | 'directory'
  | 'device'
  | 'direct-io'
  | 'scheduler'
  | 'cpu-priority'
  | 'cgroup'
  | 'backpressure'
  | 'proxy'
  | 'credentials'
  | 'repository'
  | 'server'
  | 'privileges'
  | 'wal_level'
  | 'checksums'
  | 'summarize_wal'
  | 'archive_timeout'
  | 'archiving'
  | 'streaming';

/** One thing that `doctor` found, with its fix. */
export interface Finding {
  readonly check: DoctorCheck;
  /** A problem makes backups or archiving fail. With a warning they work, but something is slower or less safe. */
  readonly status: 'ok' | 'warning' | 'problem' | 'skipped';
  readonly message: string;
  /** What to do about it. Null when it is ok. */
  readonly fix: string | null;
}

export function ok(check: DoctorCheck, message: string): Finding {
  return { check, status: 'ok', message, fix: null };
}

export function warning(check: DoctorCheck, message: string, fix: string): Finding {
  return { check, status: 'warning', message, fix };
}

export function problem(check: DoctorCheck, message: string, fix: string): Finding {
  return { check, status: 'problem', message, fix };
}

export function skipped(check: DoctorCheck, message: string, fix: string): Finding {
  return { check, status: 'skipped', message, fix };
}

/** Turns a check's failure into a finding, so that the others still run. Only an interruption is thrown. */
export async function attempt(
  check: DoctorCheck,
  signal: AbortSignal,
  run: () => Finding | Finding[] | Promise<Finding | Finding[]>,
  failed = problem,
): Promise<Finding[]> {
  signal.throwIfAborted();
  try {
    return [await run()].flat();
  } catch (error) {
    signal.throwIfAborted();
    const { message, hint } = toBackupError(error);
    return [failed(check, message, hint)];
  }
}
