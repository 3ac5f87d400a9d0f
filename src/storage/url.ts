// What the drivers share in reading a URL. A refusal never repeats the whole text, which may hold a secret.
import { type BackupError, usageError } from '../common/errors.js';

/** The settings that any repository's URL may have. `resolveRepository` takes them off before a driver sees it. */
export const REPOSITORY_SETTING_NAMES: readonly string[] = ['key-file', 'optional'];

const ANY_URL_HINT = 'write s3://bucket/prefix, gs://bucket/prefix, azure://container/prefix, file:///path or a path';

/** In lower case. A path has none. */
export function schemeOf(url: string): string | undefined {
  return /^([a-z][a-z0-9+.-]*):\/\//i.exec(url)?.[1]?.toLowerCase();
}

export function splitOnce(text: string, separator: string): [string, string] {
  const at = text.indexOf(separator);
  return at < 0 ? [text, ''] : [text.slice(0, at), text.slice(at + 1)];
}

export function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw refusal('it holds a % that starts no escape', 'write % as %25');
  }
}

export function refusal(why: string, hint = ANY_URL_HINT): BackupError {
  return usageError(`cannot use the repository URL: ${why}`, hint);
}
