// What WAL-G's variables say about its store, for someone who runs both tools in one environment.
import { BackupError, usageError } from '../../common/errors.js';
import { schemeOf } from '../url.js';
import { formatS3Url, normalizeEndpoint, parseS3Url, type S3Location } from './url.js';

/** WAL-G still reads WAL-E's name. */
const PREFIX_VARIABLES = ['WALG_S3_PREFIX', 'WALE_S3_PREFIX'];

/** The warning for a command that was given no repository, or null where WAL-G has no prefix. */
export function explainWalGPrefix(env = process.env): string | null {
  const found = findPrefix(env);
  if (!found) return null;
  return `${found.variable} is WAL-G's storage, whose format direct-backup neither reads nor writes, so it is not used; ${suggestPlace(found.location)}`;
}

/** Whatever the endpoint, since one store can go by several names. */
export function refuseWalGPrefix(url: string, env = process.env): void {
  const { variable, location: theirs } = findPrefix(env) ?? {};
  const ours = s3LocationOf(url);
  if (!theirs || ours?.bucket !== theirs.bucket || !ours.prefix.startsWith(theirs.prefix)) return;
  throw new BackupError(
    'REPOSITORY_UNSUITABLE',
    `cannot make a repository at ${url}: ${variable} gives ${formatS3Url(theirs)} to WAL-G, whose deletions could take it along`,
    { hint: `${suggestPlace(theirs)}; if this is not WAL-G's store, unset ${variable}` },
  );
}

/** The value of AWS_ENDPOINT, where a bare host means HTTPS. */
export function walGEndpoint(text: string): string {
  try {
    return normalizeEndpoint(text.includes('://') ? text : `https://${text}`);
  } catch {
    throw usageError(
      'cannot use AWS_ENDPOINT: it is not the plain address of a server',
      'write it as https://host or http://host:9000, without credentials',
    );
  }
}

/** The value of AWS_S3_FORCE_PATH_STYLE, in the spellings that Go takes. */
export function walGPathStyle(text: string): boolean {
  if (/^(1|t|true)$/i.test(text)) return true;
  if (/^(0|f|false)$/i.test(text)) return false;
  throw usageError(
    'cannot use AWS_S3_FORCE_PATH_STYLE: it is neither true nor false',
    'write true or false, or unset it',
  );
}

function findPrefix(env: NodeJS.ProcessEnv): { variable: string; location: S3Location | null } | null {
  const variable = PREFIX_VARIABLES.find((name) => env[name]);
  return variable ? { variable, location: s3LocationOf(env[variable] ?? '') } : null;
}

// Another tool's setting, or a caller's own storage, need not be a URL that we take.
function s3LocationOf(url: string): S3Location | null {
  try {
    return schemeOf(url) === 's3' ? parseS3Url(url) : null;
  } catch {
    return null;
  }
}

function suggestPlace(theirs: S3Location | null): string {
  if (!theirs?.prefix) return 'give direct-backup a bucket of its own, with --repo s3://BUCKET/direct-backup';
  const beside = formatS3Url({ ...theirs, prefix: `${theirs.prefix.slice(0, -1)}-direct-backup/` });
  return `give direct-backup a prefix of its own, such as --repo ${beside}`;
}
