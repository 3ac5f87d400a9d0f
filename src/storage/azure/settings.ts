import { usageError } from '../../common/errors.js';
import { readCertificates } from '../http/certificates.js';
import { type AccountSecret, accountSources, usualEndpoint } from './accounts.js';
import { type AzureLocation, accountAt, formatAzureUrl } from './url.js';

export interface AzureSettings {
  /** Canonical, with the account and the endpoint in force wherever those were set. */
  readonly url: string;
  readonly account: string | undefined;
  readonly endpoint: string;
  readonly credential: AccountSecret | Identity;
  /** The certificates to trust in place of Node's own. */
  readonly ca: string | undefined;
}

/** Who gets tokens from Microsoft Entra ID. */
export type Identity = {
  /** A secret that is set here, but for another account. */
  readonly passedOver: string | undefined;
} & (
  | { readonly kind: 'managed'; readonly clientId: string | undefined }
  | {
      readonly kind: (typeof PRINCIPAL_VARIABLES)[number][0];
      readonly variable: string;
      readonly tenantId: string;
      readonly clientId: string;
      /** The variable's: a secret, or the path of a file. */
      readonly value: string;
    }
);

/** In the order of Microsoft's DefaultAzureCredential. */
const PRINCIPAL_VARIABLES = [
  ['client secret', 'AZURE_CLIENT_SECRET'],
  ['client certificate', 'AZURE_CLIENT_CERTIFICATE_PATH'],
  ['federated token', 'AZURE_FEDERATED_TOKEN_FILE'],
] as const;

/** Completes a URL's settings from the environment. What is set there for another account is never used. */
export async function resolveAzureSettings(location: AzureLocation, env = process.env): Promise<AzureSettings> {
  const given = location.settings;
  const all = accountSources(env);
  const account = given.account ?? (given.endpoint && accountAt(given.endpoint)) ?? all.find(isNamed)?.account;
  const own = all.filter((source) => source.account === undefined || source.account === account);
  const usual = account && usualEndpoint(account);
  const endpoint = given.endpoint ?? own.find((source) => source.endpoint)?.endpoint ?? usual;
  const secret = own.find((source) => source.secret)?.secret;
  const settings = { ...given, account, endpoint: endpoint === usual ? undefined : endpoint };
  const url = formatAzureUrl({ ...location, settings });
  if (endpoint === undefined || (account === undefined && secret?.kind === 'key')) {
    throw usageError(
      `cannot use ${url}: nothing says which storage account it is in`,
      'add ?account=NAME to the URL, or set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING',
    );
  }
  const isSecure = endpoint.startsWith('https:');
  const other = all.find((source) => source.secret);
  const passedOver = other && `${other.secret?.variable} is for the account ${other.account}`;
  if (!secret && !isSecure) {
    throw usageError(
      `cannot use ${url}: ${passedOver ?? 'no key or SAS token is set'}, and an identity's token is not sent over http://`,
      'write the endpoint with https://, or set AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN for this account',
    );
  }
  const ca = given['ca-file'] && isSecure ? await readCertificates(given['ca-file']) : undefined;
  return { url, account, endpoint, credential: secret ?? identityOf(env, passedOver), ca };
}

/** For messages. */
export function describeCredential(credential: AzureSettings['credential']): string {
  if (credential.kind === 'managed') return "this host's managed identity";
  const what = credential.kind === 'key' ? 'account key' : credential.kind === 'sas' ? 'SAS token' : credential.kind;
  return `the ${what} in ${credential.variable}`;
}

function identityOf(env: NodeJS.ProcessEnv, passedOver: string | undefined): Identity {
  const read = (name: string): string | undefined => env[name]?.trim() || undefined;
  const [tenantId, clientId] = [read('AZURE_TENANT_ID'), read('AZURE_CLIENT_ID')];
  for (const [kind, variable] of PRINCIPAL_VARIABLES) {
    const value = read(variable);
    if (value === undefined) continue;
    if (tenantId && clientId) return { kind, variable, tenantId, clientId, value, passedOver };
    throw usageError(
      `cannot use ${variable}: it needs AZURE_TENANT_ID and AZURE_CLIENT_ID`,
      "set both, or unset it to use this host's managed identity",
    );
  }
  return { kind: 'managed', clientId, passedOver };
}

function isNamed({ account }: { account?: string | undefined }): boolean {
  return account !== undefined;
}
