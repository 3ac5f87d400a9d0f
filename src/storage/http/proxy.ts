// Which proxy a request goes through, by the variables and the rules of curl.
import { BlockList, isIP } from 'node:net';
import { unescape as percentDecode } from 'node:querystring';
import { type BackupError, usageError } from '../../common/errors.js';

/** By the scheme of the request. The first that is set counts. */
const VARIABLES = {
  'https:': ['https_proxy', 'HTTPS_PROXY', 'all_proxy', 'ALL_PROXY'],
  'http:': ['http_proxy', 'HTTP_PROXY', 'all_proxy', 'ALL_PROXY'],
};
export const PROXY_VARIABLES: readonly string[] = [...new Set(Object.values(VARIABLES).flat())];
export const NO_PROXY_VARIABLES: readonly string[] = ['no_proxy', 'NO_PROXY'];
/** Where clouds keep their credential services. From a proxy, these addresses would be another host's. */
const HOST_SERVICES = ['169.254.0.0/16', 'fe80::/10', 'fd00:ec2::/32'];
const DEFAULT_PORTS: Readonly<Record<string, number>> = { http: 1080, https: 443 };
/** People paste passwords unescaped, so the login is all up to the last @. */
const PROXY_URL = /^(?:([a-z][a-z0-9+.-]*):\/\/)?(?:(.*)@)?(\[[0-9a-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?\/?$/is;

export interface HttpProxy {
  /** The variable that names it. */
  readonly variable: string;
  /** Has its port, and never a login. */
  readonly url: string;
  readonly isSecure: boolean;
  readonly host: string;
  readonly port: number;
  /** With the login, if it has one. */
  readonly headers: Readonly<Record<string, string>>;
}

export interface Target {
  readonly protocol: string;
  readonly hostname: string;
  readonly port?: number | string | undefined;
}

/** Null for a direct connection. Refuses a proxy that cannot be used, but only where it applies. */
export function proxyFor(target: Target, env = process.env): HttpProxy | null {
  const variable = proxyVariableFor(target, env);
  if (variable === undefined) return null;
  const exempt = env[NO_PROXY_VARIABLES.find((name) => env[name]) ?? ''] ?? '';
  if ([...exempt.split(/[\s,]+/), ...HOST_SERVICES].some((entry) => covers(entry, target))) return null;
  return parseProxy(variable, env[variable] ?? '');
}

/** The variable that applies, unless the host is exempt. */
export function proxyVariableFor({ protocol }: Target, env = process.env): string | undefined {
  return VARIABLES[protocol === 'https:' ? protocol : 'http:'].find((name) => env[name]?.trim());
}

/** Whether the value of one of `PROXY_VARIABLES` is a secret. */
export function hasLogin(value: string): boolean {
  return value.includes('@');
}

/** An IPv6 address loses the brackets that it has in a URL. */
export function bareHost(hostname: string): string {
  return hostname.replace(/^\[(.*)\]$/, '$1');
}

function parseProxy(variable: string, value: string): HttpProxy {
  const refusal = (why: string): BackupError =>
    usageError(
      `cannot use ${variable}: ${why}`,
      'write it as http://host:3128 or http://user:password@host:3128, or list the store in NO_PROXY',
    );
  const [, given = 'http', login, hostname, digits] = PROXY_URL.exec(value.trim()) ?? [];
  const scheme = given.toLowerCase();
  const port = Number(digits ?? DEFAULT_PORTS[scheme]);
  if (hostname !== undefined && !(scheme in DEFAULT_PORTS)) throw refusal(`${scheme}:// proxies are not supported`);
  const url = `${scheme}://${hostname}:${port}`;
  if (hostname === undefined || port === 0 || !URL.canParse(url)) throw refusal('it is not the address of a proxy');
  const basic = login && Buffer.from(percentDecode(login.includes(':') ? login : `${login}:`)).toString('base64');
  const headers: HttpProxy['headers'] = basic ? { 'proxy-authorization': `Basic ${basic}` } : {};
  return { variable, url, isSecure: scheme === 'https', host: bareHost(hostname), port, headers };
}

/** Besides what curl takes, an entry may start with `*.` or end with a port, as other tools allow. */
function covers(entry: string, target: Target): boolean {
  if (entry === '*') return true;
  const host = bareHost(target.hostname).toLowerCase().replace(/\.$/, '');
  const [, pattern = entry, port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
  if (port !== undefined && Number(port) !== Number(target.port || (target.protocol === 'https:' ? 443 : 80)))
    return false;
  if (isIP(host)) return isInNetwork(host, bareHost(pattern));
  const domain = pattern.toLowerCase().replace(/^\*?\.|\.$/g, '');
  return domain !== '' && (host === domain || host.endsWith(`.${domain}`));
}

function isInNetwork(address: string, network: string): boolean {
  const [family, bitsMax] = isIP(address) === 6 ? (['ipv6', 128] as const) : (['ipv4', 32] as const);
  const [, start = '', bits = bitsMax] = /^([^/]*)(?:\/(\d+))?$/.exec(network) ?? [];
  if (isIP(start) !== isIP(address) || Number(bits) > bitsMax) return false;
  const list = new BlockList();
  list.addSubnet(start, Number(bits), family);
  return list.check(address, family);
}
