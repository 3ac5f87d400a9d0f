import type * as OpenStorage from '../../../src/storage/open.js';

/** Read whenever a storage is opened, so a test may change it between two jobs. */
export const patience = { stallTimeoutMs: 400, retryDelayMs: 2, retryBudgetMs: 60_000 };

/** For `vi.mock`: the same module with short waits, where a real stall takes 30 s and a real outage 5 minutes. */
export function impatient(original: typeof OpenStorage): typeof OpenStorage {
  return {
    ...original,
    // In place, because transfer threads are given the same object.
    openStorage: (description, options) => original.openStorage(Object.assign(description, patience), options),
  };
}
