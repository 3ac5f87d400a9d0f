import { BackupError, messageOf } from '../errors.js';

/** An option as it was given, except that what a function throws is marked as the caller's own failure. */
export function withOwnFailures(name: string, option: unknown): unknown {
  if (typeof option !== 'function') return option;
  const blame = (error: unknown): never => {
    if (error instanceof BackupError) throw error;
    throw new BackupError('CALLBACK_FAILED', `your ${name} callback threw: ${messageOf(error)}`, {
      hint: `mend ${name}, or catch the exception in it; it is this error's cause`,
      cause: error,
    });
  };
  return (...args: unknown[]): unknown => {
    try {
      const result: unknown = option(...args);
      return result instanceof Promise ? result.catch(blame) : result;
    } catch (error) {
      return blame(error);
    }
  };
}
