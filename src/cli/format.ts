import { formatTime } from '../time-text.js';

export { formatTime };

const BINARY_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];

/** To about three digits: `512 B`, `1.50 GiB`, `422 MiB`. */
export function formatBytes(bytes: number): string {
  let value = Math.abs(bytes);
  let power = 0;
  for (; Math.round(value) >= 1024 && power < BINARY_UNITS.length - 1; power++) value /= 1024;
  const decimals = power === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${bytes < 0 ? '-' : ''}${value.toFixed(decimals)} ${BINARY_UNITS[power]}`;
}

/** Without rounding, as an option takes it: `4MiB`, `1536KiB`. */
export function formatExactBytes(bytes: number): string {
  const power = BINARY_UNITS.findLastIndex((_, candidate) => bytes % 1024 ** candidate === 0);
  return `${bytes / 1024 ** power}${BINARY_UNITS[power]}`;
}

/** `0.4s`, `12s`, `3m 05s`, `2h 10m`. */
export function formatDuration(seconds: number): string {
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole}s`;
  const pair = (count: number, large: string, small: string): string =>
    `${Math.floor(count / 60)}${large} ${String(count % 60).padStart(2, '0')}${small}`;
  return whole < 3600 ? pair(whole, 'm', 's') : pair(Math.round(whole / 60), 'h', 'm');
}

export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatReads(plan: {
  readSize: number;
  readers: number;
  stripe: { chunkSize: number; dataDrives: number } | null;
}): string {
  const { readSize, readers, stripe } = plan;
  const layout = stripe ? `stripe of ${stripe.dataDrives} x ${formatExactBytes(stripe.chunkSize)}` : 'no RAID stripe';
  return `${formatExactBytes(readSize)} at a time, ${formatCount(readers, 'reader')}, ${layout}`;
}

/** The first few, and how many more there are. */
export function formatSome(items: readonly (string | number)[], total = items.length): string {
  const shown = items.slice(0, 5);
  return shown.join(', ') + (total > shown.length ? ` and ${total - shown.length} more` : '');
}

/** A stretch of time that is open where an end is null. */
export function formatStretch({ from, to }: { readonly from: string | null; readonly to: string | null }): string {
  if (from === null) return to === null ? 'at any time' : `before ${formatTime(to)}`;
  return to === null ? `after ${formatTime(from)}` : `between ${formatTime(from)} and ${formatTime(to)}`;
}
