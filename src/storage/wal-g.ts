// Where WAL-G's variables say that it stores, for someone who runs both tools in one environment.
import { BackupError } from '../common/errors.js';
import { driverOfUrl, formatStorageUrl, type StorageLocation } from './drivers.js';
import { GOOGLE_ENDPOINT } from './s3/url.js';

/** WAL-G still reads WAL-E's names. */
const PREFIX_VARIABLES = ['WALG_S3_PREFIX', 'WALE_S3_PREFIX', 'WALG_AZ_PREFIX', 'WALG_GS_PREFIX', 'WALE_GS_PREFIX'];

type Remote = Extract<StorageLocation, { bucket: string }>;

/** The warning for a command that was given no repository, or null where WAL-G has no prefix. */
export function explainWalGPrefix(env = process.env): string | null {
  const [found] = findPrefixes(env);
  if (!found) return null;
  return `${found.variable} is WAL-G's storage, whose format direct-backup neither reads nor writes, so it is not used; ${suggestPlace(found.location)}`;
}

/** Whatever the endpoint, since one store can go by several names. */
export function refuseWalGPrefix(url: string, env = process.env): void {
  const ours = remoteLocationOf(url);
  for (const { variable, location: theirs } of findPrefixes(env)) {
    if (!theirs || ours?.bucket !== theirs.bucket || !ours.prefix.startsWith(theirs.prefix)) continue;
    if (theirs.kind !== (ours.settings.endpoint === GOOGLE_ENDPOINT ? 'gs' : ours.kind) && theirs.kind !== ours.kind)
      continue;
    throw new BackupError(
      'REPOSITORY_UNSUITABLE',
      `cannot make a repository at ${url}: ${variable} gives ${formatStorageUrl(theirs)} to WAL-G, whose deletions could take it along`,
      { hint: `${suggestPlace(theirs)}; if this is not WAL-G's store, unset ${variable}` },
    );
  }
}

function findPrefixes(env: NodeJS.ProcessEnv): { variable: string; location: Remote | null }[] {
  const names = PREFIX_VARIABLES.filter((name) => env[name]);
  return names.map((variable) => ({ variable, location: remoteLocationOf(env[variable] ?? '') }));
}

// Another tool's setting, or a caller's own storage, need not be a URL that we take.
function remoteLocationOf(url: string): Remote | null {
  try {
    const location = driverOfUrl(url)?.parse(url);
    return location && 'bucket' in location ? location : null;
  } catch {
    return null;
  }
}

function suggestPlace(theirs: Remote | null): string {
  if (!theirs?.prefix)
    return `give direct-backup a bucket of its own, with --repo ${theirs?.kind ?? 's3'}://BUCKET/direct-backup`;
  const beside = formatStorageUrl({ ...theirs, prefix: `${theirs.prefix.slice(0, -1)}-direct-backup/` });
  return `give direct-backup a prefix of its own, such as --repo ${beside}`;
}
