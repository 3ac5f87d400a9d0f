import { once } from 'node:events';
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import type { Job } from '../job/job.js';
import type { OpenedRepository } from '../repository/open.js';
import { guardedStorage } from '../repository/unlock.js';
import type { StorageDescription } from '../storage/open.js';
import { transferThreadsFor } from './memory-plan.js';
import { serveStorage } from './storage-channel.js';
import { startThread } from './threads.js';

const STOP_TIMEOUT_MS = 3000;

export interface TransferSetup {
  readonly description: StorageDescription;
  readonly ports: readonly MessagePort[];
  readonly threadName: string | undefined;
}

/** Serves the repository's storage until the job ends. Returns a port for each worker. */
export function startTransfers(
  job: Job,
  { repository, description }: OpenedRepository,
  workers: number,
  threadName?: string,
): MessagePort[] {
  const channels = Array.from({ length: workers }, () => new MessageChannel());
  const served = channels.map(({ port1 }) => port1);
  const threads = transferThreadsFor(workers);
  if (!repository.isOpen) {
    // These workers may lack the key, so they must not write even if the repository is opened later.
    const readOnly = guardedStorage(repository.storage, () => false);
    job.defer(serveStorage(served, readOnly));
  } else if (threads === 0 || description === null) {
    job.defer(serveStorage(served, repository.storage));
  } else {
    for (let thread = 0; thread < threads; thread++) {
      const ports = served.filter((_, worker) => worker % threads === thread);
      const setup: TransferSetup = { description: { ...description, reached: true }, ports, threadName };
      const worker = startThread(job, 'transfer-thread', setup, ports);
      worker.on('message', job.warn);
      // Given the chance, it removes the temporary files of writes that were cut short.
      job.defer(async () => {
        if (worker.threadId < 0) return;
        worker.removeAllListeners('exit').postMessage('stop');
        await once(worker, 'exit', { signal: AbortSignal.timeout(STOP_TIMEOUT_MS) }).catch(() => {});
      });
    }
  }
  return channels.map(({ port2 }) => port2);
}
