import { type BackupError, usageError } from '../../common/errors.js';

/** The libpq keywords that are understood, each with the environment variable that stands in for it. */
const VARIABLES = {
  host: 'PGHOST',
  hostaddr: 'PGHOSTADDR',
  port: 'PGPORT',
  dbname: 'PGDATABASE',
  user: 'PGUSER',
  password: 'PGPASSWORD',
  passfile: 'PGPASSFILE',
  connect_timeout: 'PGCONNECT_TIMEOUT',
  options: 'PGOPTIONS',
  application_name: 'PGAPPNAME',
  sslmode: 'PGSSLMODE',
  sslrootcert: 'PGSSLROOTCERT',
  sslcert: 'PGSSLCERT',
  sslkey: 'PGSSLKEY',
} as const;

/** Harmless in a string shared with other programs: the backup's connection settles these for itself. */
const IGNORED_KEYWORD =
  /^(keepalives(_idle|_interval|_count)?|client_encoding|fallback_application_name|target_session_attrs)$/;
const URL_PARTS =
  /^postgres(?:ql)?:\/\/(?:([^:@/]*)(?::([^/]*))?@)?(\[[^\]]*\]|[^:/?]*)(?::([^/?]*))?(?:\/([^?]*))?(?:\?(.*))?$/s;
const KEYWORD_PAIR = /\s*([^\s=]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(?!')((?:[^\s\\]|\\.)*))/gsy;

type Keyword = keyof typeof VARIABLES;
export type Conninfo = { readonly [K in Keyword]?: string };

/** Reads what psql accepts as a database: a name, `keyword=value` pairs or a URL. The environment fills the gaps. */
export function parseConninfo(text: string, env: NodeJS.ProcessEnv): Conninfo {
  const settings: { [K in Keyword]?: string } = {};
  const fromEnvironment = Object.entries(VARIABLES).map(([keyword, variable]): Pair => [keyword, env[variable]]);
  for (const [keyword, value] of [...fromEnvironment, ...pairsOf(text)]) {
    if (isKeyword(keyword)) {
      if (value) settings[keyword] = value;
    } else if (!IGNORED_KEYWORD.test(keyword)) {
      // A stray word may be the rest of a badly quoted password.
      const named = /password/i.test(text) ? 'a keyword' : `the keyword ${JSON.stringify(keyword)}`;
      throw refusal(`it has ${named} that is not supported`, `use ${Object.keys(VARIABLES).join(', ')}`);
    }
  }
  const { host = '', port = '1', connect_timeout: timeout = '0' } = settings;
  if (`${host}${port}`.includes(','))
    throw refusal('it names several hosts', 'name only the server that runs on this directory');
  if (!/^\d+$/.test(port) || Number(port) < 1 || Number(port) > 65535) {
    throw refusal(
      'the port is not a number from 1 to 65535',
      'correct port or PGPORT; in a URL, percent-encode the password',
    );
  }
  if (!/^-?\d{1,6}$/.test(timeout)) throw refusal('connect_timeout is not a number', 'give it in whole seconds');
  return settings;
}

export function formatConninfo(settings: Conninfo): string {
  return Object.entries(settings)
    .map(([keyword, value]) => `${keyword}='${value.replace(/['\\]/g, '\\$&')}'`)
    .join(' ');
}

type Pair = readonly [keyword: string, value: string | undefined];

function pairsOf(text: string): Pair[] {
  if (/^postgres(ql)?:\/\//.test(text)) return urlPairs(text);
  if (!text.includes('=')) return [['dbname', text]];
  const matches = [...text.matchAll(KEYWORD_PAIR)];
  const matchedLength = matches.reduce((length, match) => length + match[0].length, 0);
  if (text.slice(matchedLength).trim() !== '') {
    throw refusal(
      'it is not a list of keyword=value pairs',
      "put values with spaces in single quotes: host=/tmp dbname='a b'",
    );
  }
  return matches.map(([, keyword = '', quoted, bare = '']) => [keyword, (quoted ?? bare).replace(/\\(.)/gs, '$1')]);
}

function urlPairs(url: string): Pair[] {
  const hint = 'write postgresql://user@host:port/database, and percent-encode special characters';
  const malformed = (): BackupError => refusal('the URL is malformed', hint);
  const decode = (part = ''): string => {
    try {
      return decodeURIComponent(part);
    } catch {
      throw malformed();
    }
  };
  const parts = URL_PARTS.exec(url);
  if (!parts) throw malformed();
  const [, user, password, host = '', port, dbname, query = ''] = parts;
  const pairs = Object.entries({ user, password, host: host.replace(/^\[(.*)\]$/, '$1'), port, dbname });
  for (const parameter of query.split('&').filter(Boolean)) {
    const equals = parameter.indexOf('=');
    if (equals < 0) throw malformed();
    pairs.push([parameter.slice(0, equals), parameter.slice(equals + 1)]);
  }
  return pairs.map(([keyword, value]) => [decode(keyword), decode(value)]);
}

function isKeyword(word: string): word is Keyword {
  return Object.hasOwn(VARIABLES, word);
}

// The text itself is never quoted, because it may hold a password.
function refusal(why: string, hint: string): BackupError {
  return usageError(`cannot use the connection settings: ${why}`, hint);
}
