/**
 * What a terminal would not show as it is: control characters, line separators, bidirectional overrides, and the lone
 * surrogates that stand for the bytes of a file name that is not UTF-8.
 */
export const UNPRINTABLE = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

/** Text as one word for a POSIX shell, whatever it holds. */
export function shellWord(text: string): string {
  return /^[\w@%+:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
