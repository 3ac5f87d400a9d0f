// A thread that does the transfers of several workers. Its only messages are warnings.
import { parentPort, workerData } from 'node:worker_threads';
import { nameThisThread } from '../linux/scheduling.js';
import { openStorage } from '../storage/open.js';
import { serveStorage } from './storage-channel.js';
import type { TransferSetup } from './transfers.js';

void serve(workerData as TransferSetup);

async function serve({ description, ports, threadName }: TransferSetup): Promise<void> {
  if (threadName !== undefined) nameThisThread(threadName);
  const storage = await openStorage(description, { onWarning: (warning) => parentPort?.postMessage(warning) });
  const stop = serveStorage(ports, storage);
  parentPort?.once('message', async () => {
    await stop();
    await storage.close();
  });
}
