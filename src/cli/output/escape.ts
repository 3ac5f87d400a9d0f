import { shellWord as posixShellWord, UNPRINTABLE } from '../../common/text.js';

const NAMED_ESCAPES: Readonly<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

/** Makes text safe for a terminal and keeps it on one line. The escapes are those of a shell's `$'…'`. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (character) => {
    const code = character.charCodeAt(0);
    const isByte = code < 0x80 || (code >= 0xdc80 && code <= 0xdcff);
    const digits = code.toString(16).padStart(4, '0');
    return NAMED_ESCAPES[character] ?? (isByte ? `\\x${digits.slice(2)}` : `\\u${digits}`);
  });
}

/** One word of a command that the user can paste into a shell. */
export function shellWord(text: string): string {
  if (printable(text) === text) return posixShellWord(text);
  return `$'${printable(text.replace(/['\\]/g, '\\$&'))}'`;
}
