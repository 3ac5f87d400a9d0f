// A thread that does the transfers of several lanes.
import { parentPort, workerData } from 'node:worker_threads';
import { nameThisThread } from '../host/thread-class.js';
import { openStorage } from '../storage/open-storage.js';
import { serveStorage } from './storage-channel.js';
import type { TransferMessage, TransferSetup } from './transfers.js';

void serve(workerData as TransferSetup);

async function serve({ description, ports, threadName }: TransferSetup): Promise<void> {
  if (threadName !== undefined) nameThisThread(threadName);
  const storage = await openStorage(description, {
    onWarning: (warning) => parentPort?.postMessage({ warning } satisfies TransferMessage),
  });
  const stop = serveStorage(ports, storage);
  parentPort?.once('message', async () => {
    await stop();
    await storage.close();
  });
}
