// The kinds of store, by the scheme of their URLs. Another kind is one more row here and one folder beside this file.
import { azureDriver } from './azure/driver.js';
import { type AzureLocation, CREDENTIALS_HINT, URL_HINT } from './azure/url.js';
import { type DirectoryLocation, directoryDriver } from './directory/driver.js';
import type { Access, Driver } from './driver.js';
import { s3Driver } from './s3/driver.js';
import type { S3Location } from './s3/url.js';
import { REPOSITORY_SETTING_NAMES, refusal, schemeOf, splitOnce } from './url.js';

export const DRIVERS: ReadonlyMap<string, Driver<StorageLocation>> = new Map<string, Driver<StorageLocation>>([
  ['file', directoryDriver],
  ['s3', s3Driver],
  ['gs', s3Driver],
  ['azure', azureDriver],
]);

/** A parsed URL. The `kind` of a remote one is its scheme. */
export type StorageLocation = DirectoryLocation | S3Location | AzureLocation;

/** How other tools write a place that we write otherwise. */
const OTHER_SPELLINGS: readonly [RegExp, hint: string][] = [
  [
    /^(az|abfss?|wasbs?):|^https?:\/\/[^/?]*\.(blob|dfs)\.|[?&]sig=/i,
    `${URL_HINT}; for credentials, ${CREDENTIALS_HINT}`,
  ],
  [/^gcs:|^https?:\/\/storage\.(googleapis|cloud\.google)\.com/i, 'write gs://bucket/prefix'],
];

/** The settings of all drivers, and those of any repository. */
export const URL_SETTING_NAMES: readonly string[] = [
  ...new Set([...DRIVERS.values()].flatMap(({ settingNames }) => settingNames)),
  ...REPOSITORY_SETTING_NAMES,
];

/** Reads a repository's URL or path. */
export function parseStorageUrl(url: string): StorageLocation {
  if (url === '' || url.includes('\0')) throw refusal('it is empty or holds a NUL byte');
  if (/(^|[;"'])\s*(AccountKey|AccountName|BlobEndpoint|SharedAccessSignature|DefaultEndpointsProtocol)=/i.test(url)) {
    throw refusal('it is a connection string', `put that in AZURE_STORAGE_CONNECTION_STRING, and ${URL_HINT}`);
  }
  const scheme = schemeOf(url);
  const driver = DRIVERS.get(scheme ?? 'file');
  if (!driver) {
    const hint = OTHER_SPELLINGS.find(([spelling]) => spelling.test(url))?.[1];
    if (scheme !== 'http' && scheme !== 'https') throw refusal(`${scheme}:// is not supported`, hint);
    const viaEndpoint = `write s3://bucket/prefix?endpoint=${scheme}://host`;
    throw refusal(`${scheme}:// names a server, not a bucket`, hint ?? viaEndpoint);
  }
  // As a relative path, a mistyped URL would quietly keep the backups on this host.
  if (scheme === undefined && isMistyped(url)) throw refusal('it looks like a mistyped URL');
  return driver.parse(url);
}

/** The one spelling of a location: for a directory, its path. */
export function formatStorageUrl(location: StorageLocation): string {
  return driverOf(location).format(location);
}

export function driverOf({ kind }: StorageLocation): Driver<StorageLocation> {
  return DRIVERS.get(kind) ?? directoryDriver;
}

/** The driver of a URL's scheme, whether or not the rest can be used. A path has none. */
export function driverOfUrl(url: string): Driver<StorageLocation> | undefined {
  return DRIVERS.get(schemeOf(url) ?? '');
}

/** True for the URL of a store that is reached over the network, with credentials. */
export function isRemoteUrl(url: string): boolean {
  return driverOfUrl(url)?.isLocal === false;
}

/** A storage's `url` without the settings that only say how to reach it or write to it. Equal for one repository. */
export function placeOf(url: string): string {
  const driver = driverOfUrl(url);
  if (!driver || driver.isLocal) return url;
  const [path, query] = splitOnce(url, '?');
  const kept = query.split('&').filter((pair) => driver.placeSettingNames.some((name) => pair.startsWith(`${name}=`)));
  return kept.length === 0 ? path : `${path}?${kept.join('&')}`;
}

/** How a store on the network would be reached from this environment. Nothing is sent. Null for any other URL. */
export async function accessTo(url: string): Promise<Access | null> {
  const driver = driverOfUrl(url);
  return (await driver?.accessTo?.(driver.parse(url))) ?? null;
}

function isMistyped(path: string): boolean {
  const [, scheme = '', separator] = /^\s*(\w+)(:|\/\/)/.exec(path) ?? [];
  const driver = DRIVERS.get(scheme.toLowerCase());
  return driver !== undefined && (separator === ':' || !driver.isLocal);
}
