// The environment variables that reach a store, for commands that will run in another environment than this one.
import { resolve } from 'node:path';
import type { DriverVariables } from './driver.js';
import { DRIVERS, driverOfUrl } from './drivers.js';
import { hasLogin, NO_PROXY_VARIABLES, PROXY_VARIABLES } from './http/proxy.js';

/** For every store on the network. A proxy's is a secret instead if it has a login. */
const NETWORK_SETTINGS: DriverVariables['settings'] = {
  NODE_EXTRA_CA_CERTS: resolve,
  ...Object.fromEntries(PROXY_VARIABLES.map((name) => [name, (value: string) => value.trim()])),
  ...Object.fromEntries(
    NO_PROXY_VARIABLES.map((name) => [name, (value: string) => value.trim().replace(/[\s,]+/g, ',')]),
  ),
};
const ALL = [...DRIVERS.values()].flatMap(({ variables }) => variables ?? []);

/** The settings that are set here for these URLs. `onUnusable` hears of one that cannot be handed on, and may throw. */
export function storeSettings(
  urls: readonly string[],
  onUnusable: (error: unknown) => void,
): [name: string, value: string][] {
  const own = variablesOf(urls).map(({ settings }) => settings);
  const settings: DriverVariables['settings'] = own.length > 0 ? Object.assign({}, ...own, NETWORK_SETTINGS) : {};
  return Object.entries(settings).flatMap(([name, settle]): [string, string][] => {
    const value = process.env[name];
    try {
      return value && !isSecretProxy(name) && !isIdle(name) ? [[name, settle(value)]] : [];
    } catch (error) {
      onUnusable(error);
      return [];
    }
  });
}

/** The names of the secret ones that are set here, in order. */
export function storeSecretNames(urls: readonly string[]): string[] {
  return secretNamesOf(variablesOf(urls));
}

/** The same for any store whose credentials are not about to expire. */
export function lastingSecretNames(): string[] {
  return secretNamesOf(ALL.filter((own) => own.temporaryHint() === null));
}

function secretNamesOf(own: readonly DriverVariables[]): string[] {
  return Object.keys(process.env)
    .filter((name) => process.env[name] && own.some(({ secrets }) => secrets.test(name) || isSecretProxy(name)))
    .sort();
}

/** True for any that may steer a store's SDK and is no secret, whether or not `storeSettings` hands it on. */
export function isStoreSetting(name: string): boolean {
  if (name in NETWORK_SETTINGS) return !isSecretProxy(name);
  return ALL.some(({ prefix, secrets }) => name.startsWith(prefix) && !secrets.test(name));
}

/** True for one without whose value a server might not reach its store. */
export function opensStore(name: string): boolean {
  return PROXY_VARIABLES.includes(name) || ALL.some(({ keys }) => keys.test(name));
}

/** What else must give credentials, for each kind of store among `urls` that has no keys in this environment. */
export function credentialsLacked(urls: readonly string[]): string[] {
  const secrets = storeSecretNames(urls);
  const lacking = variablesOf(urls).filter(({ keys }) => !secrets.some((name) => keys.test(name)));
  return lacking.map(({ otherCredentials }) => otherCredentials);
}

/** What to do about credentials in this environment that will soon expire. Null if they last. */
export function temporaryCredentialsHint(urls: readonly string[]): string | null {
  return (
    variablesOf(urls)
      .map((own) => own.temporaryHint())
      .find((hint) => hint !== null) ?? null
  );
}

function variablesOf(urls: readonly string[]): DriverVariables[] {
  return [...new Set(urls.flatMap((url) => driverOfUrl(url)?.variables ?? []))];
}

function isIdle(name: string): boolean {
  return NO_PROXY_VARIABLES.includes(name) && !PROXY_VARIABLES.some((proxy) => process.env[proxy]);
}

function isSecretProxy(name: string): boolean {
  return PROXY_VARIABLES.includes(name) && hasLogin(process.env[name] ?? '');
}
