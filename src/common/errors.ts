/** What went wrong, as a stable word that callers can branch on. */
export type ErrorCode =
  | 'USAGE'
  | 'ABORTED'
  | 'TIMEOUT'
  | 'LOCKED'
  | 'CONFINEMENT_FAILED'
  | 'BACKPRESSURE_UNAVAILABLE'
  | 'DRILL_UNAVAILABLE'
  | 'FUSE_UNAVAILABLE'
  | 'INSTALL_FAILED'
  | 'INTERNAL'
  | 'CALLBACK_FAILED'
  | 'ADDON_UNAVAILABLE'
  | 'LIMIT_EXCEEDED'
  | 'PATH_NOT_FOUND'
  | 'PERMISSION_DENIED'
  | 'DISK_FULL'
  | 'IO_FAILED'
  | 'DIRECT_IO_UNSUPPORTED'
  | 'OBJECT_NOT_FOUND'
  | 'OBJECT_EXISTS'
  | 'OBJECT_DAMAGED'
  | 'STORAGE_NOT_FOUND'
  | 'STORAGE_DENIED'
  | 'STORAGE_CERTIFICATE'
  | 'STORAGE_UNAVAILABLE'
  | 'STORAGE_FAILED'
  | 'REPOSITORY_NOT_FOUND'
  | 'REPOSITORY_UNSUITABLE'
  | 'FORMAT_UNSUPPORTED'
  | 'KEY_REQUIRED'
  | 'KEY_WRONG'
  | 'KEY_UNEXPECTED'
  | 'KEY_UNUSABLE'
  | 'KEY_NOT_FOUND'
  | 'KEY_LAST'
  | 'SOURCE_AMBIGUOUS'
  | 'SOURCE_NOT_FOUND'
  | 'SOURCE_UNSUITABLE'
  | 'BACKUP_AMBIGUOUS'
  | 'BACKUP_NEEDED'
  | 'BACKUP_NOT_FOUND'
  | 'BACKUP_BEING_PRUNED'
  | 'JOB_REVOKED'
  | 'POSTGRES_UNSUPPORTED'
  | 'POSTGRES_CONNECTION'
  | 'POSTGRES_PRIVILEGE'
  | 'POSTGRES_SETTING'
  | 'POSTGRES_FAILED'
  | 'WRONG_SERVER'
  | 'CONTROL_FILE_DAMAGED'
  | 'CLUSTER_NOT_CLEAN'
  | 'CLUSTER_CHANGED'
  | 'WAL_MISSING'
  | 'WAL_INVALID'
  | 'WAL_CONFLICT'
  | 'WAL_GAP'
  | 'WAL_UNARCHIVED'
  | 'WAL_PARTLY_ARCHIVED'
  | 'DATABASE_NOT_FOUND'
  | 'TABLE_NOT_FOUND'
  | 'EXTRACT_FAILED'
  | 'TIMELINE_AMBIGUOUS'
  | 'TARGET_UNREACHABLE'
  | 'RECOVERY_FAILED'
  | 'RESTORE_COMMAND_FAILED'
  | 'TARGET_NOT_EMPTY'
  | 'TARGET_IN_USE';

/** Every failure that the library reports: the facts in `message`, the next step in `hint`. */
export class BackupError extends Error {
  override readonly name = 'BackupError';
  readonly code: ErrorCode;
  readonly hint: string;

  constructor(code: ErrorCode, message: string, details: { readonly hint: string; readonly cause?: unknown }) {
    super(message, details.cause === undefined ? undefined : { cause: details.cause });
    this.code = code;
    this.hint = details.hint;
  }
}

/** Refuses what the caller asked for: an option, an argument or a setting. */
export function usageError(message: string, hint: string): BackupError {
  return new BackupError('USAGE', message, { hint });
}

/** True when `error` is a BackupError or a system error with one of these codes. */
export function hasCode(error: unknown, ...codes: readonly string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code));
}

/** Explains a failed system call. `action` completes "cannot …", as in `read /pg/data/base/1/1259`. */
export function fileError(error: unknown, action: string): BackupError {
  if (error instanceof BackupError) return error;
  const explain = (code: ErrorCode, why: string, hint: string): BackupError =>
    new BackupError(code, `cannot ${action}: ${why}`, { hint, cause: error });
  if (hasCode(error, 'ENOENT')) return explain('PATH_NOT_FOUND', 'it does not exist', 'check the path and its mount');
  if (hasCode(error, 'ENOTDIR')) return explain('PATH_NOT_FOUND', 'it is not a directory', 'check the path');
  if (hasCode(error, 'EACCES', 'EPERM')) {
    return explain('PERMISSION_DENIED', 'permission denied', 'run as the user who owns it, or grant this user access');
  }
  if (hasCode(error, 'ENOSPC', 'EDQUOT')) {
    return explain('DISK_FULL', 'the disk or quota is full', 'free some space there, or choose a larger disk');
  }
  if (hasCode(error, 'EMFILE', 'ENFILE')) {
    return explain('LIMIT_EXCEEDED', 'too many files are open', 'raise the limit (ulimit -n), or lower --readers');
  }
  if (hasCode(error, 'EROFS')) return explain('IO_FAILED', 'the file system is read-only', 'choose a writable place');
  return explain('IO_FAILED', messageOf(error), 'check the disk and the kernel log (dmesg)');
}

/** Turns whatever an operation threw into a BackupError. An abort wins over the failures that it caused. */
export function toBackupError(error: unknown, signal?: AbortSignal): BackupError {
  if (signal?.aborted) {
    if (signal.reason instanceof BackupError) return signal.reason;
    return new BackupError('ABORTED', 'interrupted before it finished', { hint: 'run it again', cause: signal.reason });
  }
  if (error instanceof BackupError) return error;
  if (error instanceof Error && 'syscall' in error) {
    return fileError(error, `${String(error.syscall)} ${'path' in error ? String(error.path) : 'a file'}`);
  }
  if (hasCode(error, 'MODULE_NOT_FOUND')) {
    const hint = 'if direct-backup was upgraded meanwhile, run the command again; otherwise install it again';
    return new BackupError('INTERNAL', `a part of direct-backup is gone: ${messageOf(error).split('\n')[0]}`, { hint });
  }
  return new BackupError('INTERNAL', messageOf(error), { hint: 'this is a bug; please report it', cause: error });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

const SECRETS = [
  // libpq's keyword form allows spaces around the =, quotes and backslashes; a URL's query has the same keyword.
  /(password\s*=\s*)(?:'(?:\\.|[^'\\])*'?|(?:\\.|\S)+)/gis,
  // People paste passwords into URLs unescaped, so everything up to the last @ goes. A URL that was mistaken for a
  // path has lost one of its slashes.
  /(postgres(?:ql)?:\/+[^\s:/]*:).*(?=@)/gis,
  /(\w:\/\/[^\s:/]*:)\S*(?=@)/g,
  // Azure's connection strings and SAS tokens.
  /(AccountKey=|[?&]sig=)[^\s;&'"]+/gi,
];

/** Hides the passwords of connection strings and URLs, wherever in a message they turn up. */
export function redactSecrets(text: string): string {
  return SECRETS.reduce((redacted, secret) => redacted.replace(secret, '$1***'), text);
}
