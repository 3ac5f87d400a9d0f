import type { IoChoice } from '../io/direct-file.js';
import type { ReadsInParts } from './rate-limit.js';
import type { RetryPolicy } from './retry.js';
import type { Storage } from './storage.js';

/** One kind of store. Every command loads all drivers, so each imports its store and its SDK only in `open`. */
export interface Driver<Location> {
  /** It needs no network and no credentials. */
  readonly isLocal: boolean;
  /** Refuses a URL that cannot be used. */
  parse(url: string): Location;
  /** The one spelling of a location, which `parse` reads back. */
  format(location: Location): string;
  /** What may follow the `?` of its URLs. */
  readonly settingNames: readonly string[];
  /** Those that say which store it is. The others only say how to reach it or write to it. */
  readonly placeSettingNames: readonly string[];
  /** With retries, where they can help. Nothing is sent or written yet. */
  open(location: Location, options: DriverOptions, warn: (warning: string) => void): Promise<Storage & ReadsInParts>;
  /** How a store on the network would be reached from this environment. Nothing is sent. */
  accessTo?(location: Location): Promise<Access>;
  readonly variables?: DriverVariables;
}

export interface Access {
  readonly endpoint: string;
  /** Where that is known before a request. */
  readonly credentials?: Credentials;
}

export interface Credentials {
  readonly description: string;
  readonly expiresAt: Date | null;
  /** False only if they themselves say so. */
  readonly mayWrite: boolean;
}

/** The environment variables that say how to reach a store, for commands that will run in another environment. */
export interface DriverVariables {
  /** Any variable that starts so may steer the driver's SDK. */
  readonly prefix: string;
  /** They are no secrets. Each has the function that makes its value mean the same anywhere, or refuses it. */
  readonly settings: Readonly<Record<string, (value: string) => string>>;
  readonly secrets: RegExp;
  /** The secrets that are credentials by themselves. */
  readonly keys: RegExp;
  /** Where credentials come from without those. */
  readonly otherCredentials: string;
  /** What to do if the credentials that are set will soon expire, and otherwise null. */
  temporaryHint(): string | null;
  /** Those that can make one URL mean another store. `bin/direct-backup` lists them too. */
  readonly choosePlace: readonly string[];
}

/** Each driver uses those that apply to it. */
export interface DriverOptions extends RetryPolicy {
  /** How a directory is read and written. */
  readonly io?: IoChoice | undefined;
  /** Another thread has already used this store, so a failure to reach it is an outage and not a wrong address. */
  readonly reached?: boolean | undefined;
  /** For the name lookup and the TCP and TLS handshakes together; also for the very first reply. */
  readonly connectTimeoutMs?: number | undefined;
}
