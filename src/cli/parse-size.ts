import { formatExactBytes } from './format.js';
import { nearest } from './nearest.js';
import { usageError } from './usage-error.js';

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

/** Bytes a second: `20MB/s`, or a size alone. */
export function parseRate(text: string): number {
  return parseSize(text.replace(/\s*\/\s*s\s*$/, ''));
}

/** A size that direct I/O can read. */
export function parseReadSize(text: string): number {
  const bytes = parseSize(text);
  if (bytes % READ_ALIGNMENT_BYTES === 0) return bytes;
  const { number, unit } = splitSize(text);
  const inBinary = `${number}${unit.charAt(0).toUpperCase()}iB`;
  const binaryFits = unit.length === 2 && parseSize(inBinary) % READ_ALIGNMENT_BYTES === 0;
  const rounded = Math.max(1, Math.round(bytes / READ_ALIGNMENT_BYTES)) * READ_ALIGNMENT_BYTES;
  throw usageError(
    `that is ${bytes} bytes, and direct reads need a multiple of ${READ_ALIGNMENT_BYTES}`,
    `write ${binaryFits ? inBinary : formatExactBytes(rounded)}`,
  );
}

function splitSize(text: string): { number: string; unit: string } {
  const [, number = '', typedUnit = ''] = SIZE.exec(text.trim()) ?? [];
  if (/^\d+,\d+$/.test(number)) {
    const [asPoint, asSeparator] = ['.', ''].map((mark) => number.replace(',', mark) + typedUnit);
    throw usageError('a comma can mark decimals or thousands', `write ${asPoint} or ${asSeparator}`);
  }
  if (!/^(\d+|\d*\.\d+)$/.test(number)) throw usageError('it is not a size', EXAMPLES);
  if (/^[KMGT]i?b$|bits?$/.test(typedUnit)) {
    const inBytes = nearest(typedUnit.replace(/its?$/, ''), [...UNIT_BYTES.keys()]);
    throw usageError(`${typedUnit} can mean bits, and sizes are in bytes`, `write ${number}${inBytes}`);
  }
  const folded = typedUnit.toLowerCase().replace(/(bytes?|b)?$/, 'b');
  const unit = [...UNIT_BYTES.keys()].find((known) => known.toLowerCase() === folded);
  if (unit) return { number, unit };
  // What starts like a unit is most likely that unit: "megs", "gigabytes", "MiB/s".
  const related = [...UNIT_BYTES.keys()].filter((known) => known.charAt(0).toLowerCase() === folded.charAt(0));
  const meant = nearest(typedUnit, related.length > 0 ? related : [...UNIT_BYTES.keys()]);
  throw usageError(`${typedUnit} is not a unit of size`, `did you mean ${number}${meant}?`);
}
