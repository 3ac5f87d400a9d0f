// What postgresql-common keeps in /etc/postgresql/<major>/<name>, beside the server's own files.
import { relative } from 'node:path';
import { redactSecrets } from '../../common/errors.js';
import { debianConfigRoot } from './discovery.js';

/** The server's whole environment, and so where its credentials are. */
export const ENVIRONMENT_FILE = 'environment';
export const DEBIAN_FILES = ['start.conf', 'pg_ctl.conf', ENVIRONMENT_FILE];
/** A link to the server's log, if that is not in the usual place. A backup keeps its target in a file. */
export const LOG_LINK = { name: 'log', savedAs: 'log.target' };

const ASSIGNMENT = /^\s*([\w.-]+)\s*(?:=|\s)\s*('(?:\\.|''|[^'\\])*'|[^\s#']+)\s*(?:#.*)?$/;
const LEFT_OUT = /^# (\w+) was set here\. A backup does not keep its value\.$/;
/** Any other variable may be a secret. */
const HARMLESS = new RegExp(
  `^(${[
    'LANG(UAGE)?|LC_[A-Z]+|TZ|HOME|TMPDIR|[A-Z_]*PATH|LD_PRELOAD|XDG_[A-Z]+_HOME|PG_OOM_ADJUST_\\w+|NODE_EXTRA_CA_CERTS',
    'DIRECT_BACKUP_(?!\\w*PASSPHRASE)\\w+',
    'AWS_((DEFAULT_)?REGION|PROFILE|ENDPOINT\\w*|CA_BUNDLE|ROLE_\\w+|USE_\\w+|EC2_\\w+|S3_FORCE_PATH_STYLE|(?!CONTAINER)\\w+_FILE)',
    'AZURE_(STORAGE_(ACCOUNT|SERVICE_ENDPOINT|AUTH_MODE)|(TENANT|CLIENT)_ID|\\w*AUTHORITY_HOST|FEDERATED_TOKEN_FILE)',
    '(HTTPS?|ALL|NO)_PROXY|(https?|all|no)_proxy',
  ].join('|')})$`,
);

/** `15/main`, as pg_ctlcluster takes it. Null for a postgresql.conf that is not Debian's. */
export function debianClusterOf(configFile: string | null): string | null {
  if (configFile === null) return null;
  return /^(\d+\/[^/]+)\/postgresql\.conf$/.exec(relative(debianConfigRoot(), configFile))?.[1] ?? null;
}

/** Each variable of an environment file, with its value as it is written. */
export function variablesIn(text: string): Map<string, string> {
  const assignments = text.split('\n').map((line) => ASSIGNMENT.exec(line) ?? []);
  return new Map(assignments.flatMap(([, name, value]) => (name && value ? [[name, value]] : [])));
}

/** An environment file as a backup keeps it: no comments, and only the names of what may be secret. */
export function withoutSecrets(text: string): string {
  const lines = [...variablesIn(text)].map(([name, value]) =>
    HARMLESS.test(name) && redactSecrets(value) === value && !(/_proxy$/i.test(name) && value.includes('@'))
      ? `${name} = ${value}\n`
      : `# ${name} was set here. A backup does not keep its value.\n`,
  );
  return lines.join('');
}

/** Fills in what `withoutSecrets` left out, as far as `writtenValueOf` knows it. */
export function withSecrets(saved: string, writtenValueOf: (name: string) => string | undefined): string {
  const fill = (line: string): string => {
    const name = LEFT_OUT.exec(line)?.[1];
    const value = name && writtenValueOf(name);
    return value ? `${name} = ${value}` : line;
  };
  return saved.split('\n').map(fill).join('\n');
}

export function leftOutOf(saved: string): string[] {
  return saved.split('\n').flatMap((line) => LEFT_OUT.exec(line)?.[1] ?? []);
}
