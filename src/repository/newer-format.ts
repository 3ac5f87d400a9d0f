import { BackupError } from '../errors.js';

/** For sound bytes that a later release wrote. This is never damage, which jobs would mark, heal or advise deleting. */
export function newerFormat(subject: string, feature: string): BackupError {
  return new BackupError('FORMAT_UNSUPPORTED', `${subject} uses ${feature}, which this release cannot read`, {
    hint: 'upgrade direct-backup',
  });
}
