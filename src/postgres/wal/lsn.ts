import { usageError } from '../../common/errors.js';

const LSN_TEXT = /^([0-9A-F]{1,8})\/([0-9A-F]{1,8})$/i;

/** A position in the write-ahead log, from the way PostgreSQL writes it: `16/B374D848`. */
export function parseLsn(text: string): bigint {
  const [, high, low] = LSN_TEXT.exec(text) ?? [];
  if (high === undefined || low === undefined) {
    throw usageError(`${JSON.stringify(text)} is not a WAL position`, 'write it as PostgreSQL does, as in 16/B374D848');
  }
  return (BigInt(`0x${high}`) << 32n) | BigInt(`0x${low}`);
}

export function formatLsn(lsn: bigint): string {
  return `${(lsn >> 32n).toString(16)}/${(lsn & 0xffffffffn).toString(16)}`.toUpperCase();
}

export function laterLsn(first: bigint, second: bigint): bigint {
  return first > second ? first : second;
}

/** Whether WAL segments can have this size: a power of two from 1 MiB to 1 GiB. */
export function isSegmentSize(bytes: number): boolean {
  return bytes >= 2 ** 20 && bytes <= 2 ** 30 && (bytes & (bytes - 1)) === 0;
}
