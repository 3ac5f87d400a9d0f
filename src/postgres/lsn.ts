import { BackupError } from '../errors.js';

const LSN_TEXT = /^([0-9A-F]{1,8})\/([0-9A-F]{1,8})$/i;

/** A position in the write-ahead log, from the way PostgreSQL writes it: `16/B374D848`. */
export function parseLsn(text: string): bigint {
  const [, high, low] = LSN_TEXT.exec(text) ?? [];
  if (high === undefined || low === undefined) {
    throw new BackupError('USAGE', `${JSON.stringify(text)} is not a WAL position`, {
      hint: 'write it as PostgreSQL does, as in 16/B374D848',
    });
  }
  return (BigInt(`0x${high}`) << 32n) | BigInt(`0x${low}`);
}

export function formatLsn(lsn: bigint): string {
  return `${(lsn >> 32n).toString(16)}/${(lsn & 0xffffffffn).toString(16)}`.toUpperCase();
}

export function laterLsn(first: bigint, second: bigint): bigint {
  return first > second ? first : second;
}
