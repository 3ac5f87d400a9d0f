import { once } from 'node:events';
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { guardedStorage } from '../repository/guarded-storage.js';
import type { StorageDescription } from '../storage/open-storage.js';
import { transferThreadsFor } from './budget.js';
import type { Job } from './job.js';
import type { OpenedRepository } from './open-repository.js';
import { serveStorage } from './storage-channel.js';
import { startThread } from './threads.js';

const STOP_TIMEOUT_MS = 3000;

export interface TransferSetup {
  readonly description: StorageDescription;
  readonly ports: readonly MessagePort[];
  readonly threadName: string | undefined;
}

export type TransferMessage = { readonly warning: string };

/** Serves the repository's storage until the job ends. Returns a port for each lane. */
export function startTransfers(
  job: Job,
  { repository, description }: OpenedRepository,
  lanes: number,
  threadName?: string,
): MessagePort[] {
  const channels = Array.from({ length: lanes }, () => new MessageChannel());
  const served = channels.map(({ port1 }) => port1);
  const threads = transferThreadsFor(lanes);
  if (!repository.gate.isOpen) {
    // These lanes may lack the key, so they must not write even if the repository is opened later.
    const readOnly = guardedStorage(repository.storage, () => false);
    job.defer(serveStorage(served, readOnly));
  } else if (threads === 0 || description === null) {
    job.defer(serveStorage(served, repository.storage));
  } else {
    for (let thread = 0; thread < threads; thread++) {
      const ports = served.filter((_, lane) => lane % threads === thread);
      const setup: TransferSetup = { description: { ...description, reached: true }, ports, threadName };
      const worker = startThread(job, 'transfer-thread', setup, ports);
      worker.on('message', ({ warning }: TransferMessage) => job.warn(warning));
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
