// Names as SQL spells them.
import { usageError } from '../common/errors.js';

const QUALIFIED = /^((?:"(?:[^"]|"")+"|[^".])+)(?:\.((?:"(?:[^"]|"")+"|[^".])+))?$/s;
const PIECE = /"((?:[^"]|"")+)"|[^"]/gs;
const WILDCARDS: Readonly<Record<string, string>> = { '*': '.*', '?': '.' };

/** A name that a user typed. Outside double quotes, capitals count as small letters, and `*` and `?` are wildcards. */
export interface NamePattern {
  readonly text: string;
  /** Null if it names none. */
  readonly schema: RegExp | null;
  readonly name: RegExp;
  readonly hasWildcard: boolean;
}

export function parsePattern(typed: string, of: 'table' | 'schema'): NamePattern {
  const text = typed.trim();
  const [, first, second] = QUALIFIED.exec(text) ?? [];
  if (first === undefined || (of === 'schema' && second !== undefined)) {
    const example = of === 'table' ? `orders, public.orders or '"Order Lines"'` : `sales or '"Sales"'`;
    throw usageError(`${JSON.stringify(text)} is not the name of a ${of}`, `write it as in SQL, like ${example}`);
  }
  return {
    text,
    schema: second === undefined ? null : compile(first),
    name: compile(second ?? first),
    hasWildcard: /[*?]/.test(text.replace(/"[^"]*"/g, '')),
  };
}

/** For SQL, and for the patterns of pg_dump. */
export function quoteName(...parts: readonly string[]): string {
  return parts.map((part) => `"${part.replaceAll('"', '""')}"`).join('.');
}

/** For people, and for `parsePattern`. */
export function formatName(...parts: readonly string[]): string {
  return parts.map((part) => (/^[a-z_][a-z0-9_]*$/.test(part) ? part : quoteName(part))).join('.');
}

function compile(part: string): RegExp {
  const literally = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|/]/g, '\\$&');
  const source = part.replace(PIECE, (piece, quoted: string | undefined) =>
    quoted === undefined
      ? (WILDCARDS[piece] ?? literally(piece.replace(/[A-Z]/, (capital) => capital.toLowerCase())))
      : literally(quoted.replaceAll('""', '"')),
  );
  return new RegExp(`^${source}$`, 'su');
}
