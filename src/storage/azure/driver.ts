import { resolve } from 'node:path';
import type { Driver } from '../driver.js';
import { checkEndpoint } from '../http/url.js';
import { withRetry } from '../retry.js';
import { accountSources, accountVariable, endpointVariable } from './accounts.js';
import { describeCredential, resolveAzureSettings } from './settings.js';
import { AZURE_SETTING_NAMES, type AzureLocation, CREDENTIALS_HINT, formatAzureUrl, parseAzureUrl } from './url.js';

/** The longest life of a SAS token that a user delegates. */
const TEMPORARY_MS = 7 * 24 * 3_600_000;

export const azureDriver: Driver<AzureLocation> = {
  isLocal: false,
  parse: parseAzureUrl,
  format: formatAzureUrl,
  settingNames: AZURE_SETTING_NAMES,
  placeSettingNames: ['account', 'endpoint'],

  async open(location, options, warn) {
    const [{ AzureConnection }, { AzureStore }] = await Promise.all([import('./connection.js'), import('./store.js')]);
    const connection = new AzureConnection(location, await resolveAzureSettings(location), options);
    const store = new AzureStore(connection, location.settings['access-tier']);
    return withRetry(store, options, { hasAnswered: () => connection.isInContact, warn });
  },

  async accessTo(location) {
    const { endpoint, credential } = await resolveAzureSettings(location);
    const sas = credential.kind === 'sas' ? credential : null;
    const mayWrite = /[cw]/.test(sas?.query.sp ?? 'w');
    return {
      endpoint,
      credentials: { description: describeCredential(credential), expiresAt: sas?.expiresAt ?? null, mayWrite },
    };
  },

  variables: {
    prefix: 'AZURE_',
    settings: {
      AZURE_STORAGE_ACCOUNT: accountVariable,
      AZURE_STORAGE_SERVICE_ENDPOINT: endpointVariable,
      AZURE_STORAGE_AUTH_MODE: String,
      AZURE_TENANT_ID: String,
      AZURE_CLIENT_ID: String,
      AZURE_CLIENT_CERTIFICATE_PATH: resolve,
      AZURE_FEDERATED_TOKEN_FILE: resolve,
      AZURE_AUTHORITY_HOST: String,
      AZURE_POD_IDENTITY_AUTHORITY_HOST: (value) => checkEndpoint(value, CREDENTIALS_HINT),
      // Where App Service, Container Apps and Arc keep the managed identity.
      IDENTITY_ENDPOINT: String,
      IMDS_ENDPOINT: String,
    },
    secrets:
      /^(AZURE_STORAGE_((ACCESS_)?KEY|SAS_TOKEN|CONNECTION_STRING)|AZURE_CLIENT_(SECRET|CERTIFICATE_PASSWORD)|IDENTITY_HEADER)$/,
    keys: /^AZURE_(STORAGE_((ACCESS_)?KEY|SAS_TOKEN|CONNECTION_STRING)|CLIENT_SECRET)$/,
    otherCredentials: 'a managed or workload identity with a role on the container',
    temporaryHint,
    choosePlace: ['AZURE_STORAGE_ACCOUNT', 'AZURE_STORAGE_SERVICE_ENDPOINT', 'AZURE_STORAGE_CONNECTION_STRING'],
  },
};

function temporaryHint(): string | null {
  try {
    for (const { secret } of accountSources(process.env)) {
      if (secret?.kind === 'sas' && secret.expiresAt && secret.expiresAt.getTime() - Date.now() <= TEMPORARY_MS)
        return `give ${secret.variable} a SAS token that lasts for more than a week, or use a key or an identity`;
    }
  } catch {
    // Whatever opens the store refuses a variable that cannot be read.
  }
  return null;
}
