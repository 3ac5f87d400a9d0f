// The kinds of store, by the scheme of their URLs. Another kind is one more row here and one folder beside this file.
import { type DirectoryLocation, directoryDriver } from './directory/driver.js';
import type { Driver } from './driver.js';
import { s3Driver } from './s3/driver.js';
import type { S3Location } from './s3/url.js';
import { REPOSITORY_SETTING_NAMES, refusal, schemeOf, splitOnce } from './url.js';

export const DRIVERS: ReadonlyMap<string, Driver<StorageLocation>> = new Map<string, Driver<StorageLocation>>([
  ['file', directoryDriver],
  ['s3', s3Driver],
]);

/** A parsed URL. The `kind` of a remote one is its scheme. */
export type StorageLocation = DirectoryLocation | S3Location;

const VARIABLES = [...DRIVERS.values()].flatMap(({ variables }) => variables ?? []);

/** The settings of all drivers, and those of any repository. */
export const URL_SETTING_NAMES: readonly string[] = [
  ...new Set([...DRIVERS.values()].flatMap(({ settingNames }) => settingNames)),
  ...REPOSITORY_SETTING_NAMES,
];

/** Reads a repository's URL or path. */
export function parseStorageUrl(url: string): StorageLocation {
  if (url === '' || url.includes('\0')) throw refusal('it is empty or holds a NUL byte');
  const scheme = schemeOf(url);
  if (scheme === 'http' || scheme === 'https') {
    throw refusal(`${scheme}:// names a server, not a bucket`, `write s3://bucket/prefix?endpoint=${scheme}://host`);
  }
  const driver = DRIVERS.get(scheme ?? 'file');
  if (!driver) throw refusal(`${scheme}:// is not supported`);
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

/** The settings that are set here. `onUnusable` hears of one that cannot be handed on, and may throw. */
export function storeSettings(onUnusable: (error: unknown) => void): [name: string, value: string][] {
  return VARIABLES.flatMap(({ settings }) => Object.entries(settings)).flatMap(([name, settle]): [string, string][] => {
    const value = process.env[name];
    try {
      return value ? [[name, settle(value)]] : [];
    } catch (error) {
      onUnusable(error);
      return [];
    }
  });
}

/** The names of the secret ones that are set here, in order. */
export function storeSecretNames(): string[] {
  return Object.keys(process.env)
    .filter((name) => VARIABLES.some(({ secrets }) => secrets.test(name)) && process.env[name])
    .sort();
}

/** True for any that may steer a store's SDK and is no secret, whether or not `storeSettings` hands it on. */
export function isStoreSetting(name: string): boolean {
  return VARIABLES.some(
    ({ prefix, settings, secrets }) => name in settings || (name.startsWith(prefix) && !secrets.test(name)),
  );
}

function isMistyped(path: string): boolean {
  const [, scheme = '', separator] = /^\s*(\w+)(:|\/\/)/.exec(path) ?? [];
  const driver = DRIVERS.get(scheme.toLowerCase());
  return driver !== undefined && (separator === ':' || !driver.isLocal);
}
