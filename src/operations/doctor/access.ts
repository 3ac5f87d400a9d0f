// How a store on the network is reached: through which proxy, and with whose credentials.
import { type RepositoryInput, resolveRepository } from '../../repository/input.js';
import type { Credentials } from '../../storage/driver.js';
import { accessTo } from '../../storage/drivers.js';
import { proxyFor, proxyVariableFor } from '../../storage/http/proxy.js';
import { type Finding, ok, problem, warning } from './finding.js';

const EXPIRY_WARNING_MS = 30 * 24 * 3_600_000;

/** What cannot be used is left to the check of the repository, which fails on it too. */
export async function checkAccess(input: RepositoryInput | undefined): Promise<Finding[]> {
  try {
    const url = input && resolveRepository(input, {}).place;
    const access = typeof url === 'string' && (await accessTo(url));
    if (!access) return [];
    const endpoint = new URL(access.endpoint);
    const { credentials } = access;
    return [...checkProxy(endpoint), ...(credentials ? [checkCredentials(endpoint, credentials)] : [])];
  } catch {
    return [];
  }
}

function checkProxy(endpoint: URL): Finding[] {
  const { host } = endpoint;
  const proxy = proxyFor(endpoint);
  if (proxy) return [ok('proxy', `requests to ${host} go to the proxy ${proxy.url}, from ${proxy.variable}`)];
  const variable = proxyVariableFor(endpoint);
  if (variable) return [ok('proxy', `requests to ${host} go direct: it is exempt from ${variable}`)];
  const other = proxyVariableFor({ protocol: endpoint.protocol === 'https:' ? 'http:' : 'https:', hostname: host });
  return other ? [ok('proxy', `requests to ${host} go direct: ${other} is not for ${endpoint.protocol}// stores`)] : [];
}

function checkCredentials({ host }: URL, { description, expiresAt }: Credentials): Finding {
  const message = `requests to ${host} use ${description}`;
  if (expiresAt === null) return ok('credentials', message);
  const leftMs = expiresAt.getTime() - Date.now();
  const until = `${message}, which ${leftMs > 0 ? 'expires' : 'expired'} at ${expiresAt.toISOString()}`;
  if (leftMs > EXPIRY_WARNING_MS) return ok('credentials', until);
  const fix = 'give the server and the jobs a new one, since archiving stops with it; a managed identity never expires';
  return (leftMs > 0 ? warning : problem)('credentials', until, fix);
}
