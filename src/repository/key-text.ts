// A key that is text, however an editor saved it. docs/format.md defines these forms.
import { isUtf8 } from 'node:buffer';

const CONTROL_CHARACTER = /[^\P{Cc}\t\r\n]/u;
/** Random bytes pass for UTF-16 too, but hardly ever without an ideograph or something rarer. */
const BEYOND_ALPHABETS = /[\u3000-\ufefe\uff00-\uffff]/;
const BOM = '\ufeff';

/** Without line ends at the end, and with accents composed. Passphrases and binary keys get no more than this. */
export function verbatimKey(given: Buffer): Buffer {
  const bytes = given.subarray(0, given.findLastIndex((byte) => byte !== 0x0a && byte !== 0x0d) + 1);
  return isUtf8(bytes) ? Buffer.from(bytes.toString().normalize('NFC')) : bytes;
}

/** What one sees of a key file: no byte order mark, no blanks around lines, and LF between them. Null if it is binary. */
export function visibleKey(given: Buffer): string | null {
  const text = isUtf8(given) ? given.toString() : fromUtf16(given);
  if (text === null || CONTROL_CHARACTER.test(text)) return null;
  const lines = text.split(/\r\n?|\n/).map((line) => line.trim());
  return lines.join('\n').trim().normalize('NFC');
}

/** The usual files that show this key. Version 0.1.0 took each `verbatimKey`, and so for a key of its own. */
export function filesShowing(key: string): Buffer[] {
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
