/** How often something was waited for, and for how long in all. */
export interface Waits {
  readonly count: number;
  readonly seconds: number;
}

export const NO_WAITS: Waits = { count: 0, seconds: 0 };

export function sumWaits(...all: readonly Waits[]): Waits {
  return all.reduce((sum, one) => ({ count: sum.count + one.count, seconds: sum.seconds + one.seconds }), NO_WAITS);
}

export function meanWaitSeconds({ count, seconds }: Waits): number | null {
  return count > 0 ? seconds / count : null;
}
