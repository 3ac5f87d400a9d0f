import { BackupError, usageError } from '../common/errors.js';

// What every storage agrees on about objects: their names, and how their failures read.

/** Starts the last component of what a storage keeps for itself, such as a file being written. Never listed. */
export const INTERNAL_PREFIX = '.direct-backup-';

export function isInternal(name: string): boolean {
  return name.startsWith(INTERNAL_PREFIX, name.lastIndexOf('/') + 1);
}

/** Whether a listing of a bucket shows this name. Consoles make an empty object to stand for a folder. */
export function isListed(name: string): boolean {
  return /[^/]$/.test(name) && !isInternal(name);
}

/** Names are read from stored manifests too, so one must never reach outside the repository. */
export function checkName(name: string): string {
  const isValid = (part: string): boolean => /^[\w.-]{1,255}$/.test(part) && part !== '.' && part !== '..';
  if (name.split('/').every(isValid) && !isInternal(name)) return name;
  throw usageError(`${JSON.stringify(name)} is not an object name`, 'use letters, digits and ._- joined by /');
}

export function checkPrefix(prefix: string): string {
  if (prefix === '') return prefix;
  if (prefix.endsWith('/')) return `${checkName(prefix.slice(0, -1))}/`;
  throw usageError(`${JSON.stringify(prefix)} is not a prefix`, 'end it with /');
}

const VERIFY_HINT = 'run `direct-backup verify` to see which backups are affected';

export const OFFLINE_HINT =
  'bring the objects back from the archive (RestoreObject in S3, rehydration in Azure) or take a new backup, and keep lifecycle rules from archiving this repository';

/** A read of an object that lies in an archive storage class. The object is sound, and the store works. */
export class OfflineReadError extends BackupError {
  readonly archiveClass: string | undefined;

  constructor(url: string, name: string, archiveClass?: string) {
    const where = archiveClass ? `the archive storage class ${archiveClass}` : 'an archive storage class';
    super('STORAGE_FAILED', `cannot read ${name} from ${url}: it is in ${where}`, { hint: OFFLINE_HINT });
    this.archiveClass = archiveClass;
  }
}

export function objectNotFound(url: string, name: string): BackupError {
  return new BackupError('OBJECT_NOT_FOUND', `${name} is missing from ${url}`, { hint: VERIFY_HINT });
}

export function objectExists(url: string, name: string): BackupError {
  return new BackupError('OBJECT_EXISTS', `${name} is already in ${url}, with other contents`, {
    hint: 'check whether another job writes to this repository',
  });
}

export function objectTooShort(url: string, name: string, neededBytes: number): BackupError {
  return new BackupError('OBJECT_DAMAGED', `${name} in ${url} ends before byte ${neededBytes}`, { hint: VERIFY_HINT });
}

export function objectTooLarge(url: string, name: string, maxBytes: number): BackupError {
  return new BackupError('OBJECT_DAMAGED', `${name} in ${url} is larger than the ${maxBytes} bytes it may have`, {
    hint: VERIFY_HINT,
  });
}
