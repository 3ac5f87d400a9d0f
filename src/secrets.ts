const SECRETS = [
  // libpq's keyword form allows spaces around the =, quotes and backslashes; a URL's query has the same keyword.
  /(password\s*=\s*)(?:'(?:\\.|[^'\\])*'?|(?:\\.|\S)+)/gis,
  // People paste passwords into URLs unescaped, so everything up to the last @ goes. A URL that was mistaken for a
  // path has lost one of its slashes.
  /(postgres(?:ql)?:\/+[^\s:/]*:).*(?=@)/gis,
  /(\w:\/\/[^\s:/]*:)\S*(?=@)/g,
];

/** Hides the passwords of connection strings and URLs, wherever in a message they turn up. */
export function redactSecrets(text: string): string {
  return SECRETS.reduce((redacted, secret) => redacted.replace(secret, '$1***'), text);
}
