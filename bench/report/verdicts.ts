import { table } from './markdown.js';

export type Limit = { atMost: number } | { below: number } | { atLeast: number };

export interface Verdict {
  target: string;
  limit: string;
  /** Null when the run left out something that the target names. */
  value: number | null;
  outcome: 'met' | 'MISSED' | 'not measured';
}

export function judge(target: string, value: number | null, limit: Limit): Verdict {
  const [words, isMet]: [string, (measured: number) => boolean] =
    'atMost' in limit
      ? [`at most ${limit.atMost}`, (measured) => measured <= limit.atMost]
      : 'below' in limit
        ? [`below ${limit.below}`, (measured) => measured < limit.below]
        : [`at least ${limit.atLeast}`, (measured) => measured >= limit.atLeast];
  const verdict = { target, value, limit: words };
  if (value === null) return { ...verdict, outcome: 'not measured' };
  const met = isMet(value);
  return { ...verdict, outcome: met ? 'met' : 'MISSED' };
}

export function verdictTable(verdicts: Verdict[]): string {
  return table(
    ['target', 'limit', 'measured', 'outcome'],
    verdicts.map(({ target, limit, value, outcome }) => [target, limit, value ?? '', outcome]),
  );
}
