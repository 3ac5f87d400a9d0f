import * as v from 'valibot';
import { Count, Time } from './fields.js';
import { VERIFICATIONS_PREFIX } from './layout.js';
import { ResultRecords } from './result-records.js';

/** How one `verify` of a source ended. */
export interface VerifyRecord {
  readonly finishedAt: string;
  readonly ok: boolean;
  /** It checked only that each object is there. */
  readonly quick: boolean;
  /** The one that it checked; null if it checked them all, and all WAL. */
  readonly backup: string | null;
  /** The WAL files that are known to be damaged. A file that has been stored again since is another. */
  readonly damagedWal: readonly { readonly name: string; readonly storedAtMs: number }[];
}

export const verifications = new ResultRecords<VerifyRecord>(
  VERIFICATIONS_PREFIX,
  v.object({
    finishedAt: Time,
    ok: v.boolean(),
    quick: v.boolean(),
    backup: v.nullable(v.string()),
    damagedWal: v.array(v.object({ name: v.string(), storedAtMs: Count })),
  }),
);
