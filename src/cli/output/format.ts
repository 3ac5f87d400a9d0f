import { formatTime } from '../../common/time.js';
import type { ReadPlan } from '../../io/read-plan.js';
import { printable } from './escape.js';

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

export function formatReads({ readSize, readers, stripe }: Omit<ReadPlan, 'readsInFlight'>): string {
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

/** Lines up rows of cells. `rightAligned` lists the columns that hold numbers. */
export function formatTable(rows: readonly (readonly string[])[], rightAligned: readonly number[] = []): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const pad = (cell: string, column: number): string =>
    rightAligned.includes(column) ? cell.padStart(widths[column] ?? 0) : cell.padEnd(widths[column] ?? 0);
  return cells.map((row) => row.map(pad).join('  ').trimEnd());
}
