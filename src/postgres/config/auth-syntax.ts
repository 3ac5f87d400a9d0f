const TOKEN_OR_SEPARATOR = /(?:"[^"]*"?|[^ \t\r\n,"#])+|,|#.*/gs;

/**
 * Splits one entry of pg_hba.conf, pg_ident.conf or an `@file` into fields, each a comma-separated list of tokens.
 * Tokens keep their quotes, because quoting changes their meaning: `"all"` is a name and `"@x"` is no file.
 */
export function parseAuthFields(entry: string): string[][] {
  const fields: string[][] = [];
  let previous = '';
  let previousEnd = -1;
  let continuesList = false;
  for (const match of entry.replace(/\\\r*\n/g, '').matchAll(TOKEN_OR_SEPARATOR)) {
    const [token] = match;
    if (token.startsWith('#')) break;
    if (token === ',') {
      // Only a comma that touches the token before it joins a list; PostgreSQL skips any other like a blank.
      if (previous !== ',' && match.index === previousEnd) continuesList = true;
    } else {
      if (continuesList) fields.at(-1)?.push(token);
      else fields.push([token]);
      continuesList = false;
    }
    previous = token;
    previousEnd = match.index + token.length;
  }
  return fields;
}

/** The entries of such a file, each with its newline. A backslash at the end of a line continues it. */
export function splitAuthEntries(text: string): string[] {
  return text.split(/(?<=\n)(?<!\\\r*\n)/);
}

export function unquoteAuthToken(token: string): string {
  return token.replace(/"((?:[^"]|"")*)"?/g, (_, inner: string) => inner.replaceAll('""', '"'));
}
