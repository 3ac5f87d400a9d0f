import { join } from 'node:path';
import { makeCertificates } from './certificates.js';
import { freePort, isListening, startServer, stopProcess } from './processes.js';
import { makeScratch } from './scratch.js';
import { findAzurite } from './tools.js';

export const AZURE_ACCESS = { account: 'loopback', key: Buffer.from('loopback-only-key').toString('base64') };

export interface Azurite {
  /** Without the account. */
  endpoint: string;
  /** With TLS: the authority that signed its certificate, which lies beside the certificate and its key. */
  caFile?: string;
  stop(): Promise<void>;
}

/** Starts the Blob service on loopback. With TLS it takes bearer tokens too, and checks all but their signature. */
export async function startAzurite(options: { scratch: string; tls?: boolean }): Promise<Azurite> {
  const main = findAzurite();
  if (!main) throw new Error('Azurite is not installed: npm test installs it');
  const home = await makeScratch('azurite', options.scratch);
  const caFile = options.tls ? await makeCertificates(home) : undefined;
  const port = await freePort();
  const flags = [
    ...[
      '--blobHost',
      '127.0.0.1',
      '--blobPort',
      String(port),
      '--disableTelemetry',
      '--inMemoryPersistence',
      '--silent',
    ],
    ...(options.tls ? ['--oauth', 'basic', '--cert', 'public.crt', '--key', 'private.key'] : []),
  ];
  const server = await startServer([process.execPath, main, ...flags], {
    cwd: home,
    env: { PATH: process.env.PATH, HOME: home, AZURITE_ACCOUNTS: `${AZURE_ACCESS.account}:${AZURE_ACCESS.key}` },
    logFile: join(home, 'server.log'),
    isReady: () => isListening(port),
  });
  const endpoint = `${options.tls ? 'https' : 'http'}://127.0.0.1:${port}`;
  return { endpoint, caFile, stop: () => stopProcess(server, 'SIGKILL') };
}
