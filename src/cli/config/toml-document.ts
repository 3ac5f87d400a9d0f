import { dirname, join, resolve } from 'node:path';
import { parse, TomlError } from 'smol-toml';
import { BackupError, usageError } from '../../common/errors.js';
import { ownHome } from '../../linux/accounts.js';
import type { TomlFile } from './config-files.js';

const UTF16_BY_MARK: Readonly<Record<string, string>> = { fffe: 'utf-16le', feff: 'utf-16be' };
const SYNTAX_HINT =
  'give each key and [section] only once, with text and units in quotes, as in keep-within = "14d"; ' +
  'use straight quotes, plain spaces, # for comments and no ``` lines, and save the file as UTF-8';

export type Table = Readonly<Record<string, unknown>>;

export function isTable(value: unknown): value is Table {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof Date);
}

/**
 * The top of a file, or its sections. They are parsed apart because TOML forbids `repo = "local"` above
 * `[repo.local]`, which is the natural thing to write.
 */
export function parseDocuments({ path, bytes }: TomlFile): [top: TomlDocument, sections: TomlDocument] {
  const lines = decode(bytes).split(/\r\n?|\n/);
  const header = lines.findIndex((line) => /^\s*\[/.test(line));
  // Otherwise that bracket is inside a value, or the mistake lies above it.
  const split = header >= 0 && tryParse(lines.slice(0, header)) ? header : lines.length;
  const sections = lines.map((line, index) => (index < split ? '' : line));
  return [new TomlDocument(path, lines.slice(0, split)), new TomlDocument(path, sections)];
}

/** Parsed TOML that knows where each key was written. No refusal quotes a value, since any may hold a secret. */
export class TomlDocument {
  readonly root: Table;
  readonly #path: string;
  readonly #lines: readonly string[];

  constructor(path: string, lines: readonly string[]) {
    this.#path = path;
    this.#lines = lines;
    try {
      this.root = parseLines(lines);
    } catch (error) {
      if (!(error instanceof TomlError)) throw error;
      // The rest of its message quotes the file.
      const why = error.message.replace(/^Invalid TOML document: |\n.*/gs, '');
      throw usageError(`${path}:${error.line}: not valid TOML: ${why}, at column ${error.column}`, SYNTAX_HINT);
    }
  }

  refusal(keys: readonly string[], message: string, hint: string): BackupError {
    const line = this.#lineOf(keys);
    return usageError(`${this.#path}${line > 0 ? `:${line}` : ''}: ${message}`, hint);
  }

  /** Runs `check` on what is at `keys`, and adds the place to its refusal. */
  checking<Value>(keys: readonly string[], check: () => Value): Value {
    try {
      return check();
    } catch (error) {
      if (!(error instanceof BackupError)) throw error;
      const why = error.message.replace(/^cannot use the repository URL: /, '');
      throw this.refusal(keys, `cannot use ${keys.join('.')}: ${why}`, error.hint);
    }
  }

  /** A path as the file means it: from the file's own directory, or with `~/` from the user's home. */
  resolvePath(path: string): string {
    if (!path.startsWith('~/')) return resolve(dirname(this.#path), path);
    const home = ownHome();
    if (!home) throw usageError('it begins with ~/, and this user has no home', 'write the whole path, or set HOME');
    return join(home, path.slice(2));
  }

  // The parser keeps no positions, but a key is on the last line above which it is not yet defined.
  #lineOf(keys: readonly string[]): number {
    const index = this.#lines.findLastIndex((line, at) => {
      const above = line.includes(keys.at(-1) ?? '') && tryParse(this.#lines.slice(0, at));
      return (
        above && keys.reduce<unknown>((value, key) => (isTable(value) ? value[key] : undefined), above) === undefined
      );
    });
    return index + 1;
  }
}

/** A single value as it would be typed after a flag. */
export function textOf(value: unknown): string {
  if (Array.isArray(value)) throw usageError('it is a list, and takes one value', 'leave the brackets out');
  if (isTable(value)) throw usageError('it is a section, and takes one value', 'write it as key = "value"');
  if (value instanceof Date) throw usageError('it is a date or a time', 'if it is meant as text, put it in "quotes"');
  const text = String(value);
  if (text.trim() === '') throw usageError('it is empty', 'give it a value, or leave the line out');
  if (text.includes('\uFFFD')) throw usageError('it is not UTF-8', 'save the file as UTF-8');
  return text;
}

function decode(bytes: Buffer): string {
  const utf16 = UTF16_BY_MARK[bytes.toString('hex', 0, 2)];
  // As a stream, UTF-16 may end in half a character: the newline that a Linux tool has added.
  return new TextDecoder(utf16 ?? 'utf-8').decode(bytes, { stream: utf16 !== undefined });
}

function parseLines(lines: readonly string[]): Table {
  return parse(lines.join('\n'), { integersAsBigInt: true });
}

function tryParse(lines: readonly string[]): Table | undefined {
  try {
    return parseLines(lines);
  } catch {
    return undefined;
  }
}
