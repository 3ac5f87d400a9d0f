import { decodePath, encodePath } from '../../common/paths.js';

// The tokens of PostgreSQL's guc-file.l. Any byte above 127 is a letter.
const LETTER = 'A-Za-z_\\u0080-\\uffff';
const IDENTIFIER = `[${LETTER}][${LETTER}0-9]*`;
const STRING = "'(?:[^'\\\\\\n]|\\\\[^\\n]|'')*'";
const INTEGER = '[-+]?(?:0x[0-9a-fA-F]+|[0-9]+)[a-zA-Z]*';
const REAL = '[-+]?[0-9]*\\.[0-9]*(?:[Ee][-+]?[0-9]+)?';
const BLANKS = '[ \\t\\r]*';
const END_OF_WORD = `(?![${LETTER}0-9\\-.:/])`;
const NAME = `${IDENTIFIER}(?:\\.${IDENTIFIER})?${END_OF_WORD}`;
// The lexer takes `a.b` for a qualified name, which is no value.
const WORD = `(?!${IDENTIFIER}\\.${IDENTIFIER}${END_OF_WORD})[${LETTER}][${LETTER}0-9\\-.:/]*`;
const SETTING_LINE = new RegExp(
  `^${BLANKS}(${NAME})${BLANKS}(?:=${BLANKS})?(${STRING}|${WORD}|${INTEGER}|${REAL})${BLANKS}(?:#[^\\n]*)?\\n?$`,
);
const ESCAPES: Readonly<Record<string, string>> = { b: '\b', f: '\f', n: '\n', r: '\r', t: '\t' };

export interface Setting {
  /** In lower case, as PostgreSQL compares names. */
  readonly name: string;
  readonly value: string;
}

/** Reads one line of postgresql.conf, in the encoding of `decodePath`. Null for a blank, comment or malformed line. */
export function parseSetting(line: string): Setting | null {
  const [, name, value] = SETTING_LINE.exec(line) ?? [];
  if (name === undefined || value === undefined) return null;
  return { name: name.toLowerCase(), value: value.startsWith("'") ? unquote(value) : value };
}

/** The line, with its newline, from which PostgreSQL reads exactly `value`. */
export function formatSetting(name: string, value: string): string {
  const escaped = value.replace(/['\\]/g, '$&$&').replaceAll('\n', '\\n').replaceAll('\r', '\\r');
  return `${name} = '${escaped}'\n`;
}

/** PostgreSQL takes any unambiguous prefix of true, false, yes, no, on and off. */
export function isOff(value: string): boolean {
  return /^(?:0|off?|no?|f(?:a(?:l(?:se?)?)?)?)$/i.test(value);
}

function unquote(quoted: string): string {
  // An octal escape stands for one byte, perhaps of a longer character.
  const bytes = encodePath(quoted.slice(1, -1))
    .toString('latin1')
    .replace(/''|\\([0-7]{1,3})|\\(.)/gs, (_, octal?: string, other?: string) => {
      if (octal !== undefined) return String.fromCharCode(Number.parseInt(octal, 8) & 0xff);
      return other === undefined ? "'" : (ESCAPES[other] ?? other);
    });
  // The value is a C string, so it ends at a NUL.
  const [beforeNul = ''] = bytes.split('\0');
  return decodePath(Buffer.from(beforeNul, 'latin1'));
}
