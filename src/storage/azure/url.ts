import { isIP } from 'node:net';
import { bareHost } from '../http/proxy.js';
import { checkEndpoint, formatRemoteUrl, parseRemoteUrl, type RemoteLocation } from '../http/url.js';
import { refusal } from '../url.js';

export const AZURE_SETTING_NAMES = ['account', 'endpoint', 'ca-file', 'access-tier'] as const;
export const CREDENTIALS_HINT = 'set AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING';
export const URL_HINT = 'write azure://container/prefix?account=NAME';
const ONLINE_TIERS = ['Hot', 'Cool', 'Cold'];
/** Also with a private link or a DNS zone, and in other clouds than the public one. */
const ACCOUNT_HOST =
  /^([a-z0-9]{3,24})(?:-secondary)?\.(?:privatelink\.|z\d+\.)?(blob|dfs|file|queue|table|web)\.(?:core|storage)\./;
type SettingName = (typeof AZURE_SETTING_NAMES)[number];

export type AzureLocation = RemoteLocation<'azure', SettingName>;

export function parseAzureUrl(url: string): AzureLocation {
  const location = parseRemoteUrl(url, {
    scheme: 'azure',
    settingNames: AZURE_SETTING_NAMES,
    credentialsHint: CREDENTIALS_HINT,
    checkBucket: checkContainer,
    checkSetting,
  });
  // The service would turn the one into a slash and drop the other, and then list names that we never wrote.
  if (/\\|\.\/|\p{Cc}/u.test(location.prefix)) {
    throw refusal('its prefix holds a backslash, a control character or a folder that ends in a dot', 'choose another');
  }
  return location;
}

export function formatAzureUrl(location: AzureLocation): string {
  return formatRemoteUrl(location, AZURE_SETTING_NAMES);
}

export function checkAccount(text: string): string {
  const account = text.trim().toLowerCase();
  if (/^[a-z0-9]{3,24}$/.test(account)) return account;
  throw refusal(
    'its account is not the name of a storage account',
    'give the 3 to 24 letters and digits before .blob.core.windows.net; a server goes in ?endpoint=',
  );
}

export function checkAzureEndpoint(text: string): string {
  const endpoint = checkEndpoint(text.trim(), CREDENTIALS_HINT);
  const { hostname, pathname } = new URL(endpoint);
  const [, account, service] = ACCOUNT_HOST.exec(hostname) ?? [];
  if (account === undefined && /^\/[a-z0-9]{3,24}\/./.test(pathname) && isIP(bareHost(hostname)))
    throw refusal('its endpoint names a container too', "end the endpoint with the account's name");
  if (account === undefined || (service === 'blob' && pathname === '/')) return endpoint;
  throw refusal(
    service === 'blob' ? 'its endpoint names a container too' : `its endpoint is the account's ${service} service`,
    `write the endpoint as https://${hostname.replace(`.${service}.`, '.blob.')}`,
  );
}

/** Azure has the account in the host's name, and its emulator in the path. A custom domain does not tell. */
export function accountAt(endpoint: string): string | undefined {
  const { hostname, pathname } = new URL(endpoint);
  return (ACCOUNT_HOST.exec(hostname) ?? /^\/([a-z0-9]{3,24})$/.exec(pathname))?.[1];
}

function checkContainer(name: string): void {
  if (/^(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*$/.test(name)) return;
  throw refusal(
    'it does not start with the name of a container',
    `${URL_HINT}; a container has 3 to 63 small letters, digits and single hyphens`,
  );
}

function checkSetting(name: SettingName, value: string): string {
  if (name === 'account') return checkAccount(value);
  if (name === 'endpoint') return checkAzureEndpoint(value);
  const tier = ONLINE_TIERS.find((known) => known.toLowerCase() === value.toLowerCase());
  if (tier !== undefined) return tier;
  const why = /^archive$/i.test(value)
    ? 'blobs in the Archive tier cannot be read at once, as every push, verify and restore must'
    : 'its access tier is not the name of one';
  throw refusal(why, `write one of ${ONLINE_TIERS.join(', ')}`);
}
