import { createHmac, randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createDefaultHttpClient, createHttpHeaders, createPipelineRequest } from '@azure/core-rest-pipeline';
import { storageSharedKeyCredentialPolicy } from '@azure/storage-common';
import { beforeAll, expect, onTestFinished, vi } from 'vitest';
import { cleanUpLater } from './cleanup.js';
import { AZURE_ACCESS, type Azurite, startAzurite } from './servers/azurite-server.js';
import { tempDir } from './temp.js';

const { account, key } = AZURE_ACCESS;
const VERSION = '2023-11-03';

/** An Azurite for this file, which is there once its tests run. The account's key is in the environment. */
export function useAzurite(options: { tls?: boolean } = {}): Azurite {
  const azurite = {} as Azurite;
  beforeAll(async () => {
    Object.assign(azurite, await startAzurite({ scratch: await tempDir(), ...options }));
    cleanUpLater(azurite.stop);
    process.env.AZURE_STORAGE_KEY = key;
  });
  return azurite;
}

/** A new, empty container. */
export async function azureContainer({ endpoint, caFile }: Azurite) {
  const name = `container-${randomBytes(6).toString('hex')}`;
  /** A request of the account's owner, for what follows the account in a URL. */
  const send = async (method, path: string, headers = {}, body?: string) => {
    const request = createPipelineRequest({
      method,
      url: `${endpoint}/${account}/${path}`,
      headers: createHttpHeaders({ 'x-ms-version': VERSION, ...headers }),
      body,
      allowInsecureConnection: true,
    });
    request.tlsSettings = caFile ? { ca: readFileSync(caFile) } : undefined;
    const signer = storageSharedKeyCredentialPolicy({ accountName: account, accountKey: Buffer.from(key, 'base64') });
    const reply = await signer.sendRequest(request, (signed) => createDefaultHttpClient().sendRequest(signed));
    expect(reply.status, reply.bodyAsText).toBeLessThan(300);
    return reply;
  };
  await send('PUT', `${name}?restype=container`);
  return {
    name,
    endpoint,
    send,
    url: `azure://${name}/backups?account=${account}&endpoint=${endpoint}/${account}${caFile ? `&ca-file=${caFile}` : ''}`,
    /** A service SAS for the container. */
    sas(permissions: string, days = 365) {
      const se = new Date(Date.now() + days * 86_400_000).toISOString().replace(/\.\d+/, '');
      const signed = [permissions, '', se, `/blob/${account}/${name}`, '', '', '', VERSION, 'c', ...Array(7).fill('')];
      const sig = createHmac('sha256', Buffer.from(key, 'base64')).update(signed.join('\n')).digest('base64');
      return String(new URLSearchParams({ sv: VERSION, sr: 'c', sp: permissions, se, sig }));
    },
  };
}

/** Sets these variables for one test, in place of the account's key. */
export function signInWith(variables: Record<string, string | undefined>) {
  for (const [name, value] of Object.entries({ AZURE_STORAGE_KEY: undefined, ...variables })) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}
