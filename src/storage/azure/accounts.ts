// The accounts and secrets in the variables that the Azure CLI reads. No message here repeats a value.
import { unescape as percentDecode } from 'node:querystring';
import { BackupError, usageError } from '../../common/errors.js';
import { splitOnce } from '../url.js';
import { accountAt, checkAccount, checkAzureEndpoint } from './url.js';

const CONNECTION_STRING = 'AZURE_STORAGE_CONNECTION_STRING';
const SAS_TOKEN = 'AZURE_STORAGE_SAS_TOKEN';
/** The second is WAL-G's name. */
const KEY_VARIABLES = ['AZURE_STORAGE_KEY', 'AZURE_STORAGE_ACCESS_KEY'];
const COPY_HINT = "copy it again from the account's Access keys, and quote it in the shell";

export type AccountSecret =
  | { readonly kind: 'key'; readonly variable: string; readonly key: Buffer }
  | {
      readonly kind: 'sas';
      readonly variable: string;
      readonly query: Readonly<Record<string, string>>;
      /** Null if a stored access policy decides. */
      readonly expiresAt: Date | null;
    };

/** What one source says. Its endpoint and its secret are for its own account, if it names one. */
export interface AccountSource {
  readonly account?: string | undefined;
  readonly endpoint?: string | undefined;
  readonly secret?: AccountSecret | undefined;
}

/** In the order in which they count. */
export function accountSources(env: NodeJS.ProcessEnv): AccountSource[] {
  const connectionString = textOf(env, CONNECTION_STRING);
  const sources = [...(connectionString ? [fromConnectionString(connectionString)] : []), fromVariables(env)];
  const usesIdentity = textOf(env, 'AZURE_STORAGE_AUTH_MODE')?.toLowerCase() === 'login';
  return usesIdentity ? sources.map((source) => ({ ...source, secret: undefined })) : sources;
}

export function usualEndpoint(account: string, protocol = 'https', suffix = 'core.windows.net'): string {
  return `${protocol}://${account}.blob.${suffix}`;
}

/** The value of AZURE_STORAGE_ACCOUNT. */
export function accountVariable(value: string): string {
  return from('AZURE_STORAGE_ACCOUNT', () => checkAccount(unquoted(value)));
}

/** The value of AZURE_STORAGE_SERVICE_ENDPOINT. */
export function endpointVariable(value: string): string {
  return from('AZURE_STORAGE_SERVICE_ENDPOINT', () => checkAzureEndpoint(unquoted(value)));
}

function fromVariables(env: NodeJS.ProcessEnv): AccountSource {
  const { AZURE_STORAGE_ACCOUNT: account, AZURE_STORAGE_SERVICE_ENDPOINT: address } = env;
  const endpoint = address ? endpointVariable(address) : undefined;
  const [keyVariable = ''] = KEY_VARIABLES.filter((name) => textOf(env, name));
  return {
    account: account ? accountVariable(account) : endpoint && accountAt(endpoint),
    endpoint,
    secret: keyOf(keyVariable, textOf(env, keyVariable)) ?? sasOf(SAS_TOKEN, textOf(env, SAS_TOKEN)),
  };
}

function fromConnectionString(text: string): AccountSource {
  const pairs = text.split(';').map((part) => splitOnce(part, '='));
  const parts = new Map(pairs.map(([name, value]) => [name.trim().toLowerCase(), value.trim() || undefined]));
  const [name, address] = [parts.get('accountname'), parts.get('blobendpoint')];
  if (name === undefined && address === undefined) {
    const hint = parts.has('usedevelopmentstorage') ? "write out the emulator's account, key and endpoint" : COPY_HINT;
    throw usageError(`cannot use ${CONNECTION_STRING}: it has no AccountName and no BlobEndpoint`, hint);
  }
  const place = from(CONNECTION_STRING, () => {
    const account = name && checkAccount(name);
    const usual = usualEndpoint(account ?? '', parts.get('defaultendpointsprotocol'), parts.get('endpointsuffix'));
    const endpoint = checkAzureEndpoint(address ?? usual);
    return { account: account ?? accountAt(endpoint), endpoint };
  });
  const secret =
    keyOf(CONNECTION_STRING, parts.get('accountkey')) ?? sasOf(CONNECTION_STRING, parts.get('sharedaccesssignature'));
  return { ...place, secret };
}

function keyOf(variable: string, text: string | undefined): AccountSecret | undefined {
  if (text === undefined) return undefined;
  if (/^[A-Za-z0-9+/]+={0,2}$/.test(text)) return { kind: 'key', variable, key: Buffer.from(text, 'base64') };
  const hint = `${COPY_HINT}; a SAS token goes in ${SAS_TOKEN}, and a connection string in ${CONNECTION_STRING}`;
  throw usageError(`cannot use ${variable}: its account key is not Base64`, hint);
}

/** The portal also offers the token behind a ? or a whole URL. */
function sasOf(variable: string, text: string | undefined): AccountSecret | undefined {
  if (text === undefined) return undefined;
  const pairs = text
    .replace(/^.*?\?/s, '')
    .split('&')
    .filter(Boolean);
  // Not as a form's fields: a + in the signature is no space.
  const query = Object.fromEntries(pairs.map((pair) => splitOnce(pair, '=').map((part) => percentDecode(part))));
  if (!query.sig) {
    const hint = 'give the whole token, and quote it in the shell, which would cut it at the first &';
    throw usageError(`cannot use ${variable}: its SAS token has no signature`, hint);
  }
  // One that a user delegated ends with its key.
  const ends = [query.se, query.ske].map(Date.parse).filter(Number.isFinite);
  return { kind: 'sas', variable, query, expiresAt: ends.length > 0 ? new Date(Math.min(...ends)) : null };
}

function textOf(env: NodeJS.ProcessEnv, name: string): string | undefined {
  return unquoted(env[name] ?? '') || undefined;
}

/** The Azure CLI prints JSON, and Docker keeps the quotes of an environment file. */
function unquoted(value: string): string {
  return value.trim().replace(/^(["'])(.*)\1$/s, '$2');
}

/** Blames the variable for what would be refused in a URL. */
function from<Value>(variable: string, check: () => Value): Value {
  try {
    return check();
  } catch (error) {
    if (!(error instanceof BackupError)) throw error;
    throw usageError(error.message.replace('the repository URL', variable), error.hint);
  }
}
