import * as v from 'valibot';
import { Time } from './fields.js';
import { DRILLS_PREFIX } from './layout.js';
import type { Repository } from './repository.js';
import { ResultRecords } from './result-records.js';

const PROBLEM_CHARACTERS_MAX = 2000;

/** How one drill ended. */
export interface DrillRecord {
  readonly backup: string;
  readonly startedAt: string;
  readonly finishedAt: string;
  readonly ok: boolean;
  readonly restoreSeconds: number;
  readonly recoverySeconds: number;
  readonly host: string;
  readonly problem: string | null;
}

export const drillRecords = new ResultRecords<DrillRecord>(
  DRILLS_PREFIX,
  v.object({
    backup: v.string(),
    startedAt: Time,
    finishedAt: Time,
    ok: v.boolean(),
    restoreSeconds: v.number(),
    recoverySeconds: v.number(),
    host: v.string(),
    problem: v.nullable(v.string()),
  }),
);

export function recordDrill(repository: Repository, source: string, record: DrillRecord): Promise<void> {
  const problem = record.problem?.slice(0, PROBLEM_CHARACTERS_MAX) ?? null;
  return drillRecords.add(repository, source, { ...record, problem });
}
