const UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['min', 60],
  ['s', 1],
] as const;

/** Never negative, though another host's clock may be ahead. */
export function secondsSince(time: string, nowMs: number): number {
  return Math.max(0, Math.round(nowMs - Date.parse(time)) / 1000);
}

/** In its two largest units, as an option takes it: `45s`, `26h`, `3d 4h`. */
export function formatAge(seconds: number): string {
  // Limits of up to two days are thought of in hours.
  const at = UNITS.findIndex(([unit, size]) => seconds >= (unit === 'd' ? 2 * size : size));
  const [large, small] = at < 0 ? [] : UNITS.slice(at);
  if (!large) return '0s';
  const rest = small ? Math.floor((seconds % large[1]) / small[1]) : 0;
  return `${Math.floor(seconds / large[1])}${large[0]}${small && rest > 0 ? ` ${rest}${small[0]}` : ''}`;
}
