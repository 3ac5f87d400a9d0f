// The URL of a store on the network: scheme://bucket/prefix?name=value&…
import { resolve } from 'node:path';
import { closest } from 'fastest-levenshtein';
import type { BackupError } from '../../common/errors.js';
import { decode, REPOSITORY_SETTING_NAMES, refusal, splitOnce } from '../url.js';

/** `sv` starts a SAS token. */
const SECRET_SETTING =
  /secret|access(?!.?tier)|token|passw|credential|signature|sas|connection|^(account.?)?key$|^(sig|sv)$/i;

export interface RemoteLocation<Scheme extends string, Name extends string> {
  readonly kind: Scheme;
  /** Azure calls it a container. */
  readonly bucket: string;
  /** Empty, or ends in `/`. */
  readonly prefix: string;
  readonly settings: { [Setting in Name]?: string | undefined };
}

/** What differs from one store to another. */
export interface UrlSyntax<Scheme extends string, Name extends string> {
  readonly scheme: Scheme;
  readonly settingNames: readonly Name[];
  /** Where credentials go instead. */
  readonly credentialsHint: string;
  checkBucket(bucket: string): void;
  /** Returns the one spelling of a value. `endpoint` and `ca-file` are the same for every store. */
  checkSetting(name: Name, value: string): string;
}

export function parseRemoteUrl<Scheme extends string, Name extends string>(
  url: string,
  syntax: UrlSyntax<Scheme, Name>,
): RemoteLocation<Scheme, Name> {
  const text = url.slice(`${syntax.scheme}://`.length);
  const [path, query] = splitOnce(text, '?');
  const [bucket, rest] = splitOnce(path, '/');
  // A secret key may hold slashes, so the @ that ends it can lie beyond the first one.
  if (bucket.includes(':') && text.includes('@')) throw credentialsRefusal(syntax.credentialsHint);
  syntax.checkBucket(bucket);
  if (text.includes('#')) throw refusal('it holds a #', 'write # as %23');
  const segments = decode(rest).split('/').filter(Boolean);
  if (segments.some((segment) => segment === '.' || segment === '..')) throw refusal('its prefix holds . or ..');
  if (syntax.settingNames.some((name) => segments.some((segment) => segment.includes(`&${name}=`)))) {
    throw refusal('its settings do not start with ?', `write ${syntax.scheme}://bucket/prefix?name=value&name=value`);
  }
  const prefix = segments.map((segment) => `${segment}/`).join('');
  return { kind: syntax.scheme, bucket, prefix, settings: parseSettings(query, syntax) };
}

/** The one spelling of a location, which `parseRemoteUrl` reads back. */
export function formatRemoteUrl<Name extends string>(
  { kind, bucket, prefix, settings }: RemoteLocation<string, Name>,
  settingNames: readonly Name[],
): string {
  const encode = (text: string): string => encodeURIComponent(text).replace(/%(2F|3A|5B|5D)/g, decodeURIComponent);
  const query = settingNames.flatMap((name) => (settings[name] ? [`${name}=${encode(settings[name])}`] : []));
  return `${kind}://${bucket}${encode(`/${prefix}`.slice(0, -1))}${query.length > 0 ? `?${query.join('&')}` : ''}`;
}

/** Checks an endpoint, wherever it was set, and drops its default port and its last slash. */
export function checkEndpoint(text: string, credentialsHint: string): string {
  if (/@|[?&]s(ig|v)=/.test(text)) throw credentialsRefusal(credentialsHint);
  const url = URL.canParse(text) ? new URL(text) : null;
  if (url === null || !/^https?:$/.test(url.protocol) || url.search !== '' || url.hash !== '') {
    throw refusal('its endpoint is not an http:// or https:// address', 'write it as https://host or http://host:9000');
  }
  return url.origin + url.pathname.replace(/\/+$/, '');
}

export function credentialsRefusal(hint: string): BackupError {
  return refusal('it holds credentials, which process lists and logs would show', hint);
}

function parseSettings<Name extends string>(
  query: string,
  { settingNames, credentialsHint, checkSetting }: UrlSyntax<string, Name>,
): RemoteLocation<string, Name>['settings'] {
  const settings: RemoteLocation<string, Name>['settings'] = {};
  const pairs = query
    .split('&')
    .filter(Boolean)
    .map((pair) => splitOnce(pair, '='));
  if (pairs.some(([key]) => SECRET_SETTING.test(key))) throw credentialsRefusal(credentialsHint);
  for (const [key, value] of pairs) {
    const name = settingNames.find((known) => known === key);
    if (name === undefined) throw unknownSetting(key, [...settingNames, ...REPOSITORY_SETTING_NAMES]);
    if (name in settings) throw refusal(`${name} is given twice`, 'keep one');
    if (value === '') throw refusal(`${name} has no value`, `write ${name}=VALUE, or leave it out`);
    const text = decode(value);
    if (name === 'ca-file') settings[name] = resolve(text);
    else settings[name] = checkSetting(name, name === 'endpoint' ? checkEndpoint(text, credentialsHint) : text);
  }
  return settings;
}

function unknownSetting(key: string, known: readonly string[]): BackupError {
  const shown = /^[\w-]{1,19}$/.test(key) ? `"${key}"` : 'one of its settings';
  const hint = /proxy/i.test(key)
    ? 'name a proxy with the variable HTTPS_PROXY'
    : `did you mean "${closest(key.toLowerCase(), known)}"? The settings are ${known.join(', ')}`;
  return refusal(`${shown} is unknown`, hint);
}
