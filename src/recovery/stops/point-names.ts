// A restore point's name is in the encoding of the database that made it, and the WAL does not say which that was.
import { spawnSync } from 'node:child_process';
import { encodePath } from '../../common/paths.js';
import { DECODER_LABELS } from '../../postgres/encodings.js';

const ENCODINGS = DECODER_LABELS.flatMap((label) => label ?? []);
/** LATIN10 from 0xA0 on, for which Node.js has no decoder. */
const LATIN10 =
  '\u00a0ĄąŁ€„Š§š©Ș«Ź\u00adźŻ°±ČłŽ”¶·žčș»ŒœŸżÀÁÂĂÄĆÆÇÈÉÊËÌÍÎÏĐŃÒÓÔŐÖŚŰÙÚÛÜĘȚßàáâăäćæçèéêëìíîïđńòóôőöśűùúûüęțÿ';

/** Whether the bytes of `stored`, which are in the form of `decodePath`, are `name` in some server encoding. */
export function isSpelledAs(stored: string, name: string): boolean {
  const bytes = encodePath(stored);
  if (bytes.every((byte) => byte < 0x80)) return stored === name;
  // MULE_INTERNAL is one of the others, with a byte before each letter that says which.
  const unmarked = bytes.filter((byte) => byte < 0x81 || byte > 0x9f);
  const spellings = [
    bytes.toString(),
    Array.from(bytes, (byte) => LATIN10[byte - 0xa0] ?? String.fromCharCode(byte)).join(''),
    ...ENCODINGS.map((encoding) => new TextDecoder(encoding).decode(bytes)),
    ...(isMule(bytes) ? ENCODINGS.map((encoding) => new TextDecoder(encoding).decode(unmarked)) : []),
  ];
  const isName = (spelling: string): boolean => spelling.normalize() === name.normalize();
  // Node.js has no decoder for EUC_TW either, and the C library has.
  const inEucTw = (): string =>
    String(spawnSync('iconv', ['-f', 'EUC-TW', '-t', 'UTF-8'], { input: bytes }).stdout ?? '');
  return spellings.some(isName) || (/\p{Script=Han}/u.test(name) && isName(inEucTw()));
}

function isMule(bytes: Buffer): boolean {
  return /^(?:[ -~]|[\x81-\x8d][\xa0-\xff]|[\x90-\x99][\xa0-\xff]{2})+$/.test(bytes.toString('latin1'));
}
