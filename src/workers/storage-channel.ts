import { setMaxListeners } from 'node:events';
import type { MessagePort } from 'node:worker_threads';
import pLimit from 'p-limit';
import type { MasterKey } from '../codec/cipher.js';
import type { Storage } from '../storage/storage.js';
import { fromWire, toWire, type WireError } from './protocol.js';

/** Enough to ask for every layer of a span at once. Large transfers are bounded by the worker's buffers. */
const CALLS_PER_WORKER = 12;

// A worker reaches storage through a port. The bytes stay where they are, in shared memory.
interface Request {
  readonly id: number;
  readonly call: 'put' | 'readInto';
  readonly name: string;
  readonly offset: number;
  readonly data: Uint8Array;
  readonly exclusive?: boolean;
}

interface Reply {
  readonly id: number;
  readonly error?: WireError;
}

/** The part of Storage that workers use. Buffers must be shared memory. */
export type WorkerStorage = Pick<Storage, 'put' | 'readInto'> & { readonly key: MasterKey | null };

/** The worker's end. */
export function connectStorage(port: MessagePort, key: MasterKey | null): WorkerStorage {
  const waiting = new Map<number, (reply: Reply) => void>();
  let nextId = 0;
  port.on('message', (reply: Reply) => {
    waiting.get(reply.id)?.(reply);
    waiting.delete(reply.id);
  });
  const send = (request: Omit<Request, 'id'>): Promise<void> =>
    new Promise((resolve, reject) => {
      waiting.set(nextId, ({ error }) => (error ? reject(fromWire(error)) : resolve()));
      port.postMessage({ ...request, id: nextId++ } satisfies Request);
    });
  return {
    key,
    put: (name, data, { exclusive = false } = {}) => send({ call: 'put', name, offset: 0, data, exclusive }),
    readInto: (name, offset, data) => send({ call: 'readInto', name, offset, data }),
  };
}

/** The storage's end. The function returned stops serving, and resolves when the calls under way have settled. */
export function serveStorage(ports: readonly MessagePort[], storage: Storage): () => Promise<void> {
  const limit = pLimit(ports.length * CALLS_PER_WORKER);
  const stopping = new AbortController();
  const { signal } = stopping;
  setMaxListeners(0, signal);
  const underWay = new Set<Promise<void>>();
  const answer = async ({ id, call, name, offset, data, exclusive = false }: Request): Promise<Reply> => {
    try {
      signal.throwIfAborted();
      await (call === 'put'
        ? storage.put(name, data, { signal, exclusive })
        : storage.readInto(name, offset, data, { signal }));
      return { id };
    } catch (error) {
      return { id, error: toWire(error) };
    }
  };
  for (const port of ports) {
    port.on('message', (request: Request) => {
      const call = limit(answer, request).then((reply) => {
        underWay.delete(call);
        port.postMessage(reply);
      });
      underWay.add(call);
    });
  }
  return async () => {
    stopping.abort();
    for (const port of ports) port.close();
    await Promise.all(underWay);
  };
}
