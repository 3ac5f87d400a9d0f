import { isUtf8 } from 'node:buffer';
import { createSecretKey, type KeyObject } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { BackupError, fileError } from '../errors.js';
import { filesShowing, verbatimKey, visibleKey } from './key-text.js';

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
  throw unusable(
    `the key file ${path} is longer than ${KEY_FILE_BYTES_MAX} bytes`,
    `check that it is the right file, or ${MAKE_ONE}`,
  );
}

function unusable(message: string, hint: string, cause?: unknown): BackupError {
  return new BackupError('KEY_UNUSABLE', message, { hint, cause });
}
