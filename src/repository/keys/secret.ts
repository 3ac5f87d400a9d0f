import { isUtf8 } from 'node:buffer';
import { createSecretKey, type KeyObject } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { BackupError, fileError } from '../../common/errors.js';

const KEY_FILE_BYTES_MAX = 64 * 1024;
const RANDOM_BYTES_MIN = 32;
/** 32 random hex digits have fewer different ones about once in a million times. */
const RANDOM_VALUES_MIN = 9;
const MAKE_ONE = 'make one with (umask 077; openssl rand -hex 32 > FILE)';

/** What a user holds that opens one of an encrypted repository's key slots. */
export type Secret = { readonly keyFile: string } | { readonly passphrase: string };

/** The bytes that a key slot is made for. */
export interface KeyMaterial {
  /** A KeyObject, which is never shown when printed. */
  readonly bytes: KeyObject;
  /** Too hard to guess to need stretching. */
  readonly isRandom: boolean;
}

export interface LoadedSecret {
  /** Null for a file with nothing visible in it, which opens what version 0.1.0 made with it and makes nothing new. */
  readonly material: KeyMaterial | null;
  /** What version 0.1.0 took this very file for, if that differs. */
  readonly verbatim: KeyMaterial | null;
  /** What it took other files with the same visible key for. */
  lookalikes(): KeyMaterial[];
  /** For messages: `the passphrase`, or `the key file PATH`. */
  readonly origin: string;
}

export async function loadSecret(secret: Secret, warn: (warning: string) => void): Promise<LoadedSecret> {
  if (!('keyFile' in secret)) return loadPassphrase(secret.passphrase);
  const origin = `the key file ${secret.keyFile}`;
  const given = await readKeyFile(secret.keyFile, warn);
  if (isBlank(verbatimKey(given))) throw emptyKeyFile(origin);
  const [verbatim, visible] = [materialOf(given), visibleKey(given)];
  if (visible === null) return { material: verbatim, verbatim: null, lookalikes: () => [], origin };
  if (visible === '') return { material: null, verbatim, lookalikes: () => [], origin };
  const material = materialOf(Buffer.from(visible));
  return {
    material,
    verbatim: verbatim.bytes.equals(material.bytes) ? null : verbatim,
    lookalikes: () => filesShowing(visible).map(materialOf),
    origin,
  };
}

export function emptyKeyFile(origin: string): BackupError {
  return unusable(`${origin} is empty`, MAKE_ONE);
}

function loadPassphrase(passphrase: unknown): LoadedSecret {
  const origin = 'the passphrase';
  if (typeof passphrase !== 'string') throw unusable(`${origin} is not a string`, 'pass one');
  const bytes = verbatimKey(Buffer.from(passphrase));
  if (isBlank(bytes)) throw unusable(`${origin} is empty`, 'give it a value, or unset it');
  return { material: { bytes: createSecretKey(bytes), isRandom: false }, verbatim: null, lookalikes: () => [], origin };
}

function materialOf(file: Buffer): KeyMaterial {
  const bytes = verbatimKey(file);
  return { bytes: createSecretKey(bytes), isRandom: looksRandom(isUtf8(file) ? bytes : file) };
}

function isBlank(bytes: Buffer): boolean {
  return bytes.every((byte) => byte === 0x20 || byte === 0x09);
}

// Text with spaces is a sentence, however long it is.
function looksRandom(bytes: Buffer): boolean {
  const isSentence = isUtf8(bytes) && bytes.includes(' ');
  return bytes.length >= RANDOM_BYTES_MIN && new Set(bytes).size >= RANDOM_VALUES_MIN && !isSentence;
}

// As a stream, because it may be a pipe from a secret manager.
async function readKeyFile(path: string, warn: (warning: string) => void): Promise<Buffer> {
  const chunks: Buffer[] = [];
  try {
    const stats = await stat(path);
    if (stats.isFile() && stats.mode & 0o004) warn(`every user may read the key file ${path}; chmod o-r it`);
    for await (const chunk of createReadStream(path, { end: KEY_FILE_BYTES_MAX })) chunks.push(chunk);
  } catch (error) {
    const { message } = fileError(error, `read the key file ${path}`);
    throw unusable(message, 'give the path of a file that this user may read', error);
  }
  const bytes = Buffer.concat(chunks);
  if (bytes.length <= KEY_FILE_BYTES_MAX) return bytes;
  const hint = `check that it is the right file, or ${MAKE_ONE}`;
  throw unusable(`the key file ${path} is longer than ${KEY_FILE_BYTES_MAX} bytes`, hint);
}

function unusable(message: string, hint: string, cause?: unknown): BackupError {
  return new BackupError('KEY_UNUSABLE', message, { hint, cause });
}

// A key that is text, however an editor saved it. docs/internals/format.md defines these forms.

const CONTROL_CHARACTER = /[^\P{Cc}\t\r\n]/u;
/** Random bytes pass for UTF-16 too, but hardly ever without an ideograph or something rarer. */
const BEYOND_ALPHABETS = /[\u3000-\ufefe\uff00-\uffff]/;
const BOM = '\ufeff';

/** Without line ends at the end, and with accents composed. Passphrases and binary keys get no more than this. */
function verbatimKey(given: Buffer): Buffer {
  const bytes = given.subarray(0, given.findLastIndex((byte) => byte !== 0x0a && byte !== 0x0d) + 1);
  return isUtf8(bytes) ? Buffer.from(bytes.toString().normalize('NFC')) : bytes;
}

/** What one sees of a key file: no byte order mark, no blanks around lines, and LF between them. Null if it is binary. */
function visibleKey(given: Buffer): string | null {
  const text = isUtf8(given) ? given.toString() : fromUtf16(given);
  if (text === null || CONTROL_CHARACTER.test(text)) return null;
  const lines = text.split(/\r\n?|\n/).map((line) => line.trim());
  return lines.join('\n').trim().normalize('NFC');
}

/** The usual files that show this key. Version 0.1.0 took each `verbatimKey`, and so for a key of its own. */
function filesShowing(key: string): Buffer[] {
  const windows = key.replaceAll('\n', '\r\n');
  const inUtf16 = [key, `${key}\n`, `${windows}\r\n`].map((text) => Buffer.from(BOM + text, 'utf16le'));
  const inUtf8 = [BOM + key, BOM + windows, windows, `${key} `, ` ${key}`, `${key}\t`, `\n${key}`, `\r\n${windows}`];
  return [
    ...[...new Set(inUtf8)].filter((text) => text !== key).map((text) => Buffer.from(text)),
    ...inUtf16.flatMap((bytes) => [bytes, Buffer.from(bytes).swap16()]),
  ];
}

function fromUtf16(given: Buffer): string | null {
  const mark = given.toString('hex', 0, 2);
  if ((mark !== 'fffe' && mark !== 'feff') || given.length % 2 !== 0) return null;
  const text = (mark === 'feff' ? Buffer.from(given).swap16() : given).toString('utf16le');
  return BEYOND_ALPHABETS.test(text) ? null : text;
}
