import { usageError } from '../../common/errors.js';
import { formatExactBytes } from '../output/format.js';
import { nearest } from './values.js';

const UNIT_BYTES = new Map([
  ['MB', 10n ** 6n],
  ['MiB', 2n ** 20n],
  ['GB', 10n ** 9n],
  ['GiB', 2n ** 30n],
  ['kB', 10n ** 3n],
  ['KiB', 2n ** 10n],
  ['TB', 10n ** 12n],
  ['TiB', 2n ** 40n],
  ['B', 1n],
]);
const SIZE = /^([\d.,]+)\s*([a-z][a-z/]*)?$/i;
const EXAMPLES = 'write a number and a unit, such as 512KiB, 20MB or 1.5GiB';
const RATE = /^(.*?)\s*(?:(ps)|(?:\/|\sper\s)\s*([a-z]+))?$/is;
const RATE_EXAMPLES = 'write bytes a second, such as 500kB/s or 20MB/s';
const PERIOD_SECONDS: readonly (readonly [RegExp, number])[] = [
  [/^(s|secs?|seconds?)$/i, 1],
  [/^(m|mins?|minutes?)$/i, 60],
  [/^(h|hrs?|hours?)$/i, 3600],
];
const BITS_PER_BYTE = 8;
// The least that direct I/O asks for on every machine. The library checks this machine's own page size.
const READ_ALIGNMENT_BYTES = 4096;

/** Bytes, from a size as people type it: `20M`, `20 mb`, `1.5GiB`. M and MB are 10^6, Mi and MiB are 2^20. */
export function parseSize(text: string): number {
  const { number, unit } = splitSize(text);
  const [whole = '', fraction = ''] = number.split('.');
  const scaled = BigInt(whole + fraction) * (UNIT_BYTES.get(unit) ?? 1n);
  const scale = 10n ** BigInt(fraction.length);
  if (unit === 'B' && scaled % scale !== 0n) {
    throw usageError('it is not a whole number of bytes', `add a unit, as in ${number}GiB`);
  }
  const bytes = scaled / scale;
  if (bytes === 0n) throw usageError('it is less than one byte', EXAMPLES);
  if (bytes > Number.MAX_SAFE_INTEGER) throw usageError('it is too large', 'give a size below 8192TiB');
  return Number(bytes);
}

/** Bytes a second, from a rate as people type it: `20MB/s`, `20MBps`, `20M`, `20 MiB/sec`, `72GB/h`, `100Mbit/s`. */
export function parseRate(text: string): number {
  const [, typedSize = '', shortly, period = 's'] = RATE.exec(text.trim()) ?? [];
  const [, number, prefix = '', unit = ''] = /^(\d*\.?\d+)\s*([a-z]*?)(b|bits?)$/i.exec(typedSize) ?? [];
  const isLoneB = unit === 'b' && /^([kmgt]i?)?$/i.test(prefix);
  // Links are sold in `Mbps`. In `mbps` and `Mb/s` the b may be haste, and in `mb/s` it is taken for that.
  const isBits = /^bit/i.test(unit) || (isLoneB && shortly !== undefined && /^[kKMGT]/.test(prefix));
  if (!isBits && isLoneB && (shortly !== undefined || /^[KMGT]/.test(prefix))) {
    const inBytes = unitOf(`${prefix}b`);
    throw usageError(
      'that can mean bits or bytes',
      `write ${Number(number) / BITS_PER_BYTE}${inBytes}/${period} if you meant bits, or ${number}${inBytes}/${period}`,
    );
  }
  const size = isBits ? `${number}${prefix}B` : typedSize;
  if (!/^[\d.,]/.test(size)) throw usageError('it is not a rate', RATE_EXAMPLES);
  const seconds = PERIOD_SECONDS.find(([spelling]) => spelling.test(period))?.[1];
  if (seconds === undefined) throw usageError(`${period} is not a second, a minute or an hour`, `write ${typedSize}/s`);
  const bytes = Math.floor(parseSize(size) / seconds / (isBits ? BITS_PER_BYTE : 1));
  if (bytes === 0) throw usageError('it is less than one byte a second', RATE_EXAMPLES);
  return bytes;
}

/** A size that direct I/O can read. Nobody means a power of ten here, so `4MB` is 4 MiB, as it is to PostgreSQL. */
export function parseReadSize(text: string): number {
  const { number, unit } = splitSize(text);
  const bytes = parseSize(number + unit.replace(/^(.)B$/, '$1iB'));
  if (bytes % READ_ALIGNMENT_BYTES === 0) return bytes;
  const rounded = Math.max(1, Math.round(bytes / READ_ALIGNMENT_BYTES)) * READ_ALIGNMENT_BYTES;
  throw usageError(
    `that is ${bytes} bytes, and direct reads need a multiple of ${READ_ALIGNMENT_BYTES}`,
    `write ${formatExactBytes(rounded)}`,
  );
}

/** `MB` for `m`, `Mb`, `megs` or `megabytes`, and `MiB` for `Mi` or `mebibytes`. */
function unitOf(typed: string): string | undefined {
  const folded = typed
    .toLowerCase()
    .replace(/^(kilo|mega?|giga?|tera)(s$)?/, (word) => word.charAt(0))
    .replace(/^(kibi|mebi|gibi|tebi)/, (word) => `${word.charAt(0)}i`)
    .replace(/(bytes?|b)?$/, 'b');
  return [...UNIT_BYTES.keys()].find((known) => known.toLowerCase() === folded);
}

function splitSize(text: string): { number: string; unit: string } {
  const [, number = '', typedUnit = ''] = SIZE.exec(text.trim()) ?? [];
  if (/^\d+,\d+$/.test(number)) {
    const [asPoint, asSeparator] = ['.', ''].map((mark) => number.replace(',', mark) + typedUnit);
    throw usageError('a comma can mark decimals or thousands', `write ${asPoint} or ${asSeparator}`);
  }
  if (!/^(\d+|\d*\.\d+)$/.test(number)) throw usageError('it is not a size', EXAMPLES);
  const unit = unitOf(typedUnit);
  if (unit) return { number, unit };
  const inBytes = unitOf(typedUnit.replace(/bits?$/i, 'b'));
  if (inBytes) throw usageError(`${typedUnit} means bits, and sizes are in bytes`, `write ${number}${inBytes}`);
  // What starts like a unit is most likely that unit: "gigabyts", "MiB/s".
  const related = [...UNIT_BYTES.keys()].filter((known) => known[0]?.toLowerCase() === typedUnit[0]?.toLowerCase());
  const meant = nearest(typedUnit, related.length > 0 ? related : [...UNIT_BYTES.keys()]);
  throw usageError(`${typedUnit} is not a unit of size`, `did you mean ${number}${meant}?`);
}
