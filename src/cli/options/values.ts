import { createRequire } from 'node:module';
import { BackupError, usageError } from '../../common/errors.js';

// Each parser says what is wrong with the text; `parseFrom` adds which option it was given for.

/** Parses `text`, and names where it came from if it is refused. */
export function parseFrom<Value>(origin: string, text: string, parse: (text: string) => Value): Value {
  try {
    return parse(text);
  } catch (error) {
    if (!(error instanceof BackupError)) throw error;
    throw usageError(`cannot use "${text}" for ${origin}: ${error.message}`, error.hint);
  }
}

export function parseText(text: string): string {
  if (text === '') throw usageError('it is empty', 'check that the shell variable behind it is set');
  return text;
}

export function parseInteger(text: string): number {
  if (!/^[+-]?\d{1,15}$/.test(text.trim())) throw usageError('it is not a whole number', 'write digits, such as 4');
  return Number(text);
}

export function parseCount(text: string): number {
  const count = parseInteger(text);
  if (count < 1) throw usageError('it is less than 1', 'give 1 or more, or leave the option out');
  return count;
}

export function parseCountOrZero(text: string): number {
  const count = parseInteger(text);
  if (count < 0) throw usageError('it is less than 0', 'give 0 or more, or leave the option out');
  return count;
}

/** In decimal, as PostgreSQL's settings and logs have it. The names of WAL files have it in hexadecimal. */
export function parseTimeline(text: string): number {
  const digits = text.trim();
  const asHex = /^(0x)?[\da-f]{1,8}$/i.test(digits) ? Number.parseInt(digits, 16) : 0;
  if (asHex > 9 && !/^[1-9]\d*$/.test(digits)) {
    throw usageError(
      'it looks hexadecimal, and timelines are given in decimal',
      `if it is from a file name, write ${asHex}`,
    );
  }
  return parseCount(text);
}

export function parseChoice<const Choice extends string>(text: string, choices: readonly Choice[]): Choice {
  const choice = choices.find((candidate) => candidate === text.trim().toLowerCase());
  if (choice) return choice;
  throw usageError(`the choices are ${choices.join(', ')}`, `did you mean ${nearest(text, choices)}?`);
}

export function parseSwitch(text: string): boolean {
  const state = switchState(text);
  if (state === undefined)
    throw usageError('it is neither on nor off', 'write 1, true, yes or on; 0, false, no or off');
  return state;
}

export function switchState(text: string): boolean | undefined {
  if (/^(1|true|yes|on)$/i.test(text.trim())) return true;
  return /^(0|false|no|off)$/i.test(text.trim()) ? false : undefined;
}

/** `OLD=NEW`, where `\=` is an `=` inside a path, as for pg_basebackup. */
export function parseMapping(text: string): [from: string, to: string] {
  const [from, to, ...rest] = text.split(/(?<!\\)=/).map((side) => side.replaceAll('\\=', '='));
  if (rest.length > 0) throw usageError('it has more than one =', 'write \\= for an = that is part of a path');
  if (!from || !to) throw usageError('it is not OLD=NEW', 'name both places, as in /mnt/old=/mnt/new');
  return [from, to];
}

/** The candidate that `typed` is most likely a misspelling of. */
export function nearest(typed: string, candidates: readonly string[]): string {
  // Loaded only after a mistake: its table costs every other run start-up time.
  const { closest }: typeof import('fastest-levenshtein') = createRequire(import.meta.url)('fastest-levenshtein');
  const folded = candidates.map((candidate) => candidate.toLowerCase());
  return candidates[folded.indexOf(closest(typed.toLowerCase(), folded))] ?? typed;
}
