import { onTestFinished } from 'vitest';
import { openStorage, type StorageDescription } from '../../src/storage/open.js';
import type { Storage } from '../../src/storage/storage.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { s3Bucket } from '../support/s3.js';

export const MIB = 1024 * 1024;
export const ANY_SIZE = { maxBytes: 64 * MIB };

export async function open(description: StorageDescription, warnings: string[] = []) {
  const storage = await openStorage(description, { onWarning: (warning) => warnings.push(warning) });
  onTestFinished(() => storage.close());
  return storage;
}

/** A storage behind a fault proxy, which has not been sent anything yet. */
export async function proxied(settings: Partial<StorageDescription> = {}) {
  const proxy = await startFaultProxy(await s3Bucket());
  const warnings: string[] = [];
  return { proxy, warnings, storage: await open({ url: proxy.url, retryDelayMs: 5, ...settings }, warnings) };
}

export async function namesIn(storage: Storage, prefix = '', signal?: AbortSignal) {
  const names = [];
  for await (const { name } of storage.list(prefix, { signal })) names.push(name);
  return names.sort();
}
