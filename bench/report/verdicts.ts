import { table } from './markdown.js';

export type Limit = { atMost: number } | { below: number };

export interface Verdict {
  target: string;
  limit: string;
  /** Null when the run left out something that the target names. */
  value: number | null;
  outcome: 'met' | 'MISSED' | 'not measured';
}

export function judge(target: string, value: number | null, limit: Limit): Verdict {
  const verdict = { target, value, limit: 'atMost' in limit ? `at most ${limit.atMost}` : `below ${limit.below}` };
  if (value === null) return { ...verdict, outcome: 'not measured' };
  const met = 'atMost' in limit ? value <= limit.atMost : value < limit.below;
  return { ...verdict, outcome: met ? 'met' : 'MISSED' };
}

export function verdictTable(verdicts: Verdict[]): string {
  return table(
    ['target', 'limit', 'measured', 'outcome'],
    verdicts.map(({ target, limit, value, outcome }) => [target, limit, value ?? '', outcome]),
  );
}
