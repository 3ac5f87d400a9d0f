const UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['min', 60],
  ['s', 1],
] as const;

/**
 * An ISO 8601 time as PostgreSQL writes it, and as `--to-time` takes it. It keeps all its digits, because one that is
 * rounded may lie outside what can be recovered.
 */
export function formatTime(iso: string): string {
  return iso.replace('T', ' ').replace('Z', '+00');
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
